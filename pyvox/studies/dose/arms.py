"""The arms: what each adds to, or swaps in, a batch that is otherwise the same for all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from pyvox.studies.dose.corpus import PAD, Split
from pyvox.studies.dose.model import TreeHeap


@dataclass(frozen=True)
class Arm:
    """A share `dose` of each batch is seen in the Identity view or not, in place of itself or as a replay."""

    label: str
    dose: float = 0.0
    identity: bool = False
    replay: bool = False

    def compose(self, batch: Split, step: int) -> tuple[Split, Tensor]:
        """The rows to train on at `step`, and which of them take the Identity view."""
        # Rounding the running total keeps a dose exact when it is not a whole number of rows.
        before, after = (math.floor(done * len(batch) * self.dose + 0.5) for done in (step, step + 1))
        dosed = after - before
        rows = torch.arange(len(batch))
        if self.replay:
            rows = torch.cat([rows[:dosed], rows])
        identity = (torch.arange(len(rows)) < dosed) & self.identity
        return batch[rows], identity.to(batch.source.device)


BASELINE = Arm("A")


def substitution(dose: float) -> Arm:
    return Arm(f"S-{100 * dose:g}", dose, identity=True)


def butterfly_replay(dose: float) -> Arm:
    return Arm(f"BB-{100 * dose:g}", dose, replay=True)


def identity_replay(dose: float) -> Arm:
    return Arm(f"BI-{100 * dose:g}", dose, identity=True, replay=True)


def registered_arms(dose: float) -> list[Arm]:
    return [BASELINE, substitution(dose), butterfly_replay(dose), identity_replay(dose)]


def all_arms(dose: float, curve: Sequence[float]) -> list[Arm]:
    """The four registered arms, then each other dose of the curve with its equal-compute control."""
    replays = [replay(each) for each in sorted(curve) for replay in (butterfly_replay, identity_replay)]
    return list(dict.fromkeys(registered_arms(dose) + replays))


def batch_loss(model: TreeHeap, batch: Split, identity: Tensor) -> dict[str, Tensor]:
    """The mean loss over every token, which weights base and replay rows by their tokens, and the doses."""
    logits = model(batch.source, batch.target, identity)
    tokens = batch.tokens.float()
    return {
        "loss": F.cross_entropy(logits, batch.target[batch.target != PAD]),
        "butterfly_tokens": tokens[~identity].sum(),
        "identity_tokens": tokens[identity].sum(),
    }
