import unicodedata

import pytest

from pyvox.errors import InputError
from pyvox.studies.dose import corpus
from pyvox.studies.dose.corpus import build_corpus, read_pairs, tokenize
from pyvox.studies.dose.task import generate_pairs

CLEAN = 'Say "yes".\tSag "ja".\nGreen\tGrün\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Source\tTarget\n" + CLEAN,
        CLEAN.replace("\n", "\t\t\n\t\n"),
        '"Say ""yes""."\t"Sag ""ja""."\n"Green"\t"Grün"',
        'id\ttarget\tsource\n1\tSag "ja".\tSay "yes".\n2\tGrün\tGreen\n',
        unicodedata.normalize("NFD", CLEAN),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "pairs.tsv").write_bytes(text.encode())
    expected = [(("say", "yes", "."), ("sag", "ja", ".")), (("green",), ("grün",))]
    assert read_pairs(tmp_path / "pairs.tsv") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\tb\nno tab\n", "line 2.*1 filled"),
        (b"1\ta\tb\n", "line 1.*3 filled"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"a\tb\n" * 100, "is over"),
        (b"source\ttarget\na\tb\tc\n", "line 2: more columns"),
        (None, "cannot read"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(corpus, "MAX_FILE_BYTES", 200)
    if content:
        (tmp_path / "pairs.tsv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_pairs(tmp_path / "pairs.tsv")


def test_other_scripts_are_tokenized():
    assert tokenize("打开 file。") == ("打", "开", "file", "。")
    assert tokenize("नमस्ते दुनिया") == ("नमस्ते", "दुनिया")


def test_no_source_is_in_two_splits_even_with_two_translations():
    pairs = generate_pairs(600)
    pairs += [(source, target[::-1]) for source, target in pairs]
    built = build_corpus(pairs, max_tokens=7, words=1000, held_out=30)
    splits = built.train, built.validation, built.test
    train, validation, test = ({tuple(row) for row in split.source.tolist()} for split in splits)
    assert len(validation) == len(test) == 30
    assert not (train & test or train & validation or validation & test)
    assert built.too_long == sum(len(source) > 7 for source, _ in set(pairs)) > 0
    assert build_corpus(pairs[::-1], 7, 1000, 30).test.source.equal(built.test.source)


def test_a_tiny_corpus_is_refused():
    with pytest.raises(InputError, match="needs 100"):
        build_corpus(generate_pairs(50), 8, 1000, 30)


def test_the_generated_task_has_one_answer_and_needs_word_order():
    pairs = set(generate_pairs(5000))
    assert len({source for source, _ in pairs}) == len(pairs) == len({target for _, target in pairs})
    assert len({tuple(sorted(source)) for source, _ in pairs}) < len(pairs)
