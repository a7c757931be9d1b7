"""What is measured on a trained model. Likelihoods and divergences are in nats per target token."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from pyvox.studies.dose.corpus import PAD, UNKNOWN, Split
from pyvox.studies.dose.model import TreeHeap, Wiring

_ROWS_AT_ONCE = 256


def jensen_shannon(log_p: Tensor, log_q: Tensor) -> Tensor:
    """The divergence of distributions along the last axis, from 0 to ln 2."""
    log_mean = torch.logaddexp(log_p, log_q) - math.log(2)
    return (log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)).sum(-1).clamp(min=0) / 2


def shuffle_words(split: Split, seed: int) -> Split:
    """Permute the words of each source, leaving its padding at the end."""
    ranks = torch.rand(split.source.shape, generator=torch.Generator().manual_seed(seed))
    order = (ranks.to(split.source.device) + (split.source == PAD)).argsort(1)
    return Split(split.source.gather(1, order), split.target)


def _chunks(split: Split) -> Iterator[Split]:
    return (split[start : start + _ROWS_AT_ONCE] for start in range(0, len(split), _ROWS_AT_ONCE))


def _log_probabilities(
    model: TreeHeap, rows: Split, identity: bool = False, wiring: Wiring = "butterfly"
) -> Tensor:
    return model(rows.source, rows.target, rows.view(identity), wiring).log_softmax(1)


def _token_losses(log_probabilities: Tensor, rows: Split) -> Tensor:
    return F.nll_loss(log_probabilities, rows.target[rows.target != PAD], reduction="none")


@torch.no_grad()
def compare_views(model: TreeHeap, split: Split) -> dict[str, float]:
    """NLL through Butterfly (native) and through Identity, and the divergence between the two."""
    totals = torch.zeros(3, dtype=torch.float64)
    for rows in _chunks(split):
        native, identity = (_log_probabilities(model, rows, view) for view in (False, True))
        figures = _token_losses(native, rows), _token_losses(identity, rows), jensen_shannon(native, identity)
        totals += torch.stack(figures).sum(1).cpu()
    return dict(
        zip(("nll", "identity_nll", "js"), (totals / split.tokens.sum().item()).tolist(), strict=True)
    )


@torch.no_grad()
def sentence_losses(model: TreeHeap, split: Split, wiring: Wiring = "butterfly") -> Tensor:
    """Each row's summed native NLL."""
    sums = []
    for rows in _chunks(split):
        losses = _token_losses(_log_probabilities(model, rows, wiring=wiring), rows)
        sums.append(losses.new_zeros(len(rows)).index_add_(0, torch.repeat_interleave(rows.tokens), losses))
    return torch.cat(sums)


def damages(model: TreeHeap, split: Split, seed: int) -> dict[str, Tensor]:
    """The rise in NLL under shuffled sources and under adjacent wiring, by row; its mean is per token."""
    intact = sentence_losses(model, split)
    damaged = {
        "shuffle": sentence_losses(model, shuffle_words(split, seed)),
        "structure": sentence_losses(model, split, "adjacent"),
    }
    return {name: (losses - intact) / split.tokens.float().mean() for name, losses in damaged.items()}


def translate(model: TreeHeap, split: Split, identity: bool = False) -> Tensor:
    length = split.target.shape[1]
    return torch.cat([model.translate(rows.source, rows.view(identity), length) for rows in _chunks(split)])


def exact_share(model: TreeHeap, split: Split) -> float:
    """The share of rows whose greedy native translation is right. An unknown word is never right."""
    right = (translate(model, split) == split.target) & (split.target != UNKNOWN)
    return right.all(1).float().mean().item()


def unigram_nll(train: Split, test: Split, words: int) -> float:
    """The NLL of add-one word frequencies: what a model scores without learning any order or source."""
    counts = train.target[train.target != PAD].bincount(minlength=words) + 1
    return -(counts / counts.sum()).log()[test.target[test.target != PAD]].mean().item()
