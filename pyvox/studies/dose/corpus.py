"""Parallel text: reading it, splitting it and turning it into padded token tensors."""

import functools
import random
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from pyvox.errors import InputError

PAD, START, END, UNKNOWN = range(4)
MAX_FILE_BYTES = 256 * 2**20
MIN_SOURCES = 100
_HEADER = (("source",), ("target",))

Sentence = tuple[str, ...]
Pair = tuple[Sentence, Sentence]


@functools.cache
def _spaced(character: str) -> str:
    if character == '"':  # Spreadsheets add and double these, so no file may depend on them.
        return " "
    stands_alone = unicodedata.category(character)[0] in "PS" or unicodedata.name(character, "").startswith(
        ("CJK", "HIRAGANA", "KATAKANA", "THAI")
    )
    return f" {character} " if stands_alone else character


def tokenize(text: str) -> Sentence:
    """Lower-case words. Punctuation, and each character of Chinese, Japanese or Thai, is its own token."""
    return tuple("".join(map(_spaced, unicodedata.normalize("NFKC", text).lower())).split())


def read_pairs(path: Path) -> list[Pair]:
    """Read a UTF-8 file with a source sentence, a tab and its translation on each line.

    A header row that names `source` and `target` picks those columns out of any number.
    """
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB; pass a sample of its lines")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    pairs: list[Pair] = []
    columns: list[int] = []
    width = 0
    for number, line in enumerate(text.split("\n"), 1):
        cells = [tokenize(cell) for cell in line.split("\t")]
        if not any(cells):
            continue
        if not pairs and all(name in cells for name in _HEADER):
            columns, width = [cells.index(name) for name in _HEADER], len(cells)
            continue
        if columns:
            if any(cells[width:]):
                raise InputError(f"{path}, line {number}: more columns than the header has")
            cells = [cells[column] for column in columns if column < len(cells)]
        sentences = list(filter(None, cells))
        if len(sentences) != 2:
            advice = "; a header row can name the columns 'source' and 'target'" * (len(sentences) > 2)
            raise InputError(
                f"{path}, line {number}: expected a sentence, a tab and its translation, "
                f"but found {len(sentences)} filled column(s) in {line[:60]!r}{advice}"
            )
        pairs.append((sentences[0], sentences[1]))
    return pairs


class Vocabulary:
    """The commonest words of some sentences, after the four special tokens."""

    def __init__(self, sentences: Iterable[Sentence], size: int) -> None:
        counts = Counter(word for sentence in sentences for word in sentence)
        self.words = [
            "<pad>",
            "<start>",
            "<end>",
            "<unknown>",
            *(word for word, _ in counts.most_common(size)),
        ]
        self._index = {word: index for index, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, sentences: Iterable[Sentence], length: int, end: bool = False) -> Tensor:
        rows = ([self._index.get(word, UNKNOWN) for word in sentence] + [END] * end for sentence in sentences)
        return torch.tensor([row + [PAD] * (length - len(row)) for row in rows])

    def decode(self, tokens: Tensor) -> str:
        return " ".join(self.words[token] for token in tokens.tolist() if token not in (PAD, END))


@dataclass(frozen=True)
class Split:
    source: Tensor  # [N,2^depth]
    target: Tensor  # [N,T], each row closed by END

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Tensor | slice) -> "Split":
        return Split(self.source[rows], self.target[rows])

    def to(self, device: torch.device) -> "Split":
        return Split(self.source.to(device), self.target.to(device))

    def view(self, identity: bool) -> Tensor:
        """The model's `identity` argument that gives every row the same view."""
        return self.source.new_full((len(self),), identity, dtype=torch.bool)

    @property
    def tokens(self) -> Tensor:
        """The number of scored tokens in each row."""
        return (self.target != PAD).sum(1)


@dataclass(frozen=True)
class Corpus:
    train: Split
    validation: Split
    test: Split
    source_words: Vocabulary
    target_words: Vocabulary
    depth: int
    too_long: int  # Distinct pairs left out for their length.


def build_corpus(pairs: Sequence[Pair], max_tokens: int, words: int, held_out: int) -> Corpus:
    """Split distinct pairs by source sentence, so that no held-out source is ever trained on.

    Validation and test each get `held_out` sources, or a tenth of them if that is fewer.
    """
    distinct = set(pairs)
    kept = sorted(pair for pair in distinct if max(map(len, pair)) <= max_tokens)
    sources = sorted({source for source, _ in kept})
    if len(sources) < MIN_SOURCES:
        raise InputError(
            f"the corpus has {len(sources)} distinct sources in pairs of at most {max_tokens} tokens "
            f"a side (max_tokens); the study needs {MIN_SOURCES}"
        )
    shuffler = random.Random(0)
    shuffler.shuffle(sources)
    shuffler.shuffle(kept)
    held_out = min(held_out, len(sources) // 10)
    place = {source: min(rank // held_out, 2) for rank, source in enumerate(sources)}
    test, validation, train = ([pair for pair in kept if place[pair[0]] == part] for part in range(3))

    source_words = Vocabulary((source for source, _ in train), words)
    target_words = Vocabulary((target for _, target in train), words)
    depth = max(1, (max(map(len, sources)) - 1).bit_length())
    target_length = max(len(target) for _, target in kept) + 1

    def encode(part: list[Pair]) -> Split:
        return Split(
            source_words.encode((source for source, _ in part), 2**depth),
            target_words.encode((target for _, target in part), target_length, end=True),
        )

    too_long = len(distinct) - len(kept)
    return Corpus(
        encode(train), encode(validation), encode(test), source_words, target_words, depth, too_long
    )
