"""What a policy may know when a frame arrives: the past, the frame itself and the budget."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pyvox.data.frames import Frames
from pyvox.model.carrier import Evidence, Reading
from pyvox.model.state import Prediction
from pyvox.model.streaming import ACTIONS, StreamModel
from pyvox.stream.ledger import Ledger


class History(NamedTuple):
    """A summary of the steps so far, of fixed size."""

    pose: Tensor  # [4,4] of the latest frame
    change: Tensor  # [] mean absolute change of the density logits in the latest step
    counts: tuple[int, ...] = (0,) * len(ACTIONS)  # of each action
    last: str | None = None
    switches: int = 0

    @property
    def steps(self) -> int:
        return sum(self.counts)

    def after(self, action: str, pose: Tensor, change: Tensor) -> "History":
        counts = tuple(count + (name == action) for name, count in zip(ACTIONS, self.counts, strict=True))
        return History(pose, change, counts, action, self.switches + (self.last not in (None, action)))


class Feedback(NamedTuple):
    """The new frame minus its prediction from the old state, at the feedback's size. No pixel is masked."""

    prediction: Prediction
    color: Tensor  # [3,H,W]
    features: Tensor  # [width,H,W] of the frozen encoder
    depth: Tensor  # [H,W] relative to the measurement; 0 where there is none
    measured: Tensor  # [H,W] all False if the carrier takes no depth

    def errors(self) -> dict[str, float]:
        errors = {"color": float(self.color.abs().mean())}
        if self.measured.any():
            errors["absrel"] = float(self.depth.abs().sum() / self.measured.sum())
        return errors


@dataclass(frozen=True, eq=False)
class Situation:
    """Feedback is computed, and charged, only if the policy reads it."""

    model: StreamModel
    frame: Frames  # the new one
    evidence: Evidence  # without it
    reading: Reading  # of that evidence
    history: History
    ledger: Ledger | None  # None without a budget

    @property
    def feasible(self) -> list[str]:
        return list(ACTIONS) if self.ledger is None else self.ledger.feasible()

    @cached_property
    def thumbnail(self) -> Frames:
        return self.model.thumbnail(self.frame)

    @cached_property
    def feedback(self) -> Feedback:
        frame = self.thumbnail
        prediction = self.model.render(self.reading.state, frame.cameras)
        assert prediction.color is not None
        seen, predicted = self.model.carrier.encode(torch.cat([frame.color, prediction.color]))
        depth = torch.zeros_like(prediction.depth[0]) if frame.depth is None else frame.depth[0]
        relative = torch.where(depth > 0, 1 - prediction.depth[0] / depth, 0)
        return Feedback(
            prediction, (frame.color - prediction.color)[0], seen - predicted, relative, depth > 0
        )

    @cached_property
    def upcoming(self) -> tuple[Evidence, Reading]:
        """The evidence with the new frame, and its reading under the old offsets. Every step needs both."""
        evidence = self.model.carrier.observe(self.frame, self.evidence)
        return evidence, self.model.carrier.read(evidence, self.reading.offsets)

    def formed_feedback(self) -> Feedback | None:
        return self.__dict__.get("feedback")
