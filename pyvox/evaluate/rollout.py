"""Offline replays of one episode under any sequence of actions. They read labels, so nothing here is deployable."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch

from pyvox.data.datasets import Dataset
from pyvox.data.episodes import Episode
from pyvox.data.frames import Frames
from pyvox.evaluate import metrics
from pyvox.model.losses import color_loss
from pyvox.model.state import Prediction
from pyvox.model.streaming import StreamModel
from pyvox.stream.stream import Stream

Trajectory = tuple[str, ...]  # an action for each step so far
KEPT_BYTES = 1 << 28


class Inputs(NamedTuple):
    """All that a method may see of an episode."""

    warmup: Frames
    stream: Frames


def load_inputs(dataset: Dataset, episode: Episode) -> Inputs:
    frames = dataset.load(episode.scene, episode.observed)
    return Inputs(frames[: len(episode.warmup)], frames[len(episode.warmup) :])


def query_error(prediction: Prediction, queries: Frames, figure: str = "absrel") -> float:
    """The mean over the queries. A failed pixel makes it infinite: no branch may win by leaving pixels out."""
    if figure == "color":
        assert prediction.color is not None
        return float(color_loss(prediction.color, queries.color))
    truth = metrics.true_depth(queries)
    if (metrics.failure_rate(prediction.depth, truth) > 0).any():
        return math.inf
    return float(metrics.absrel(prediction.depth, truth).nanmean())


class Rollout:
    """Trajectories that share a prefix share its work. Each result equals a replay from the start.

    Set `root.ledger` (with `root.limit`) before the first replay to hold every trajectory to a budget.
    """

    def __init__(
        self,
        model: StreamModel,
        inputs: Inputs,
        queries: Frames,
        figure: Literal["absrel", "color"] | str = "absrel",
    ) -> None:
        self.frames, self.queries, self.figure = list(inputs.stream), queries.to(model.device), figure
        self.root = Stream(model, inputs.warmup)
        self.errors: dict[Trajectory, float] = {}  # of every trajectory scored so far
        self.steps_taken = 0
        self._streams: dict[Trajectory, Stream] = {}
        carrier = model.config.carrier
        self._capacity = max(
            len(self.frames), KEPT_BYTES // (4 * carrier.grid**3 * (10 * carrier.width + 20))
        )

    def stream(self, actions: Sequence[str]) -> Stream:
        """The stream after `actions`. It is shared: fork it before stepping."""
        actions = tuple(actions)
        if not actions:
            return self.root
        known = next((n for n in range(len(actions), 0, -1) if actions[:n] in self._streams), 0)
        stream = self._streams.get(actions[:known], self.root)
        for step in range(known, len(actions)):
            stream = stream.fork()
            stream.step(self.frames[step], actions[step])
            self.steps_taken += 1
            if len(self._streams) >= self._capacity:
                del self._streams[next(iter(self._streams))]
            self._streams[actions[: step + 1]] = stream
        return stream

    @torch.no_grad()
    def error(self, actions: Sequence[str]) -> float:
        """The error on the queries after `actions`."""
        actions = tuple(actions)
        if actions not in self.errors:
            prediction = self.stream(actions).view(self.queries.cameras)
            self.errors[actions] = query_error(prediction, self.queries, self.figure)
        return self.errors[actions]
