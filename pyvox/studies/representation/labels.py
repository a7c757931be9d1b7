"""Which labels each track may read: the barrier that holds depth back, and the ledger that says so."""

from collections.abc import Sequence

from pyvox.data.datasets import Dataset
from pyvox.data.frames import Frames
from pyvox.studies.representation.config import Track
from pyvox.train.cache import CachedDataset


def without_depth(frames: Frames) -> Frames:
    return Frames(frames.color, None, frames.cameras, depth_kind="ray")


def as_input(frames: Frames, track: Track) -> Frames:
    return frames if track.network.depth_input else without_depth(frames)


class Restricted(CachedDataset):
    """A data set as a track may see it before its states are sealed. Forbidden depth is not there at all."""

    def __init__(self, dataset: Dataset, track: Track) -> None:
        super().__init__(dataset, limit=0)  # `dataset` has the cache.
        self._track = track

    def load(self, name: str, indices: Sequence[int] | None = None) -> Frames:
        return as_input(self._dataset.load(name, indices), self._track)

    def truth(self, name: str, indices: Sequence[int] | None = None) -> Frames:
        frames = self._dataset.truth(name, indices)
        return frames if self._track.loss.uses_depth else without_depth(frames)


def ledger(track: Track) -> dict[str, str]:
    """By stage, what it reads besides cameras."""
    labels = "colour and depth" if track.loss.uses_depth else "colour"
    bounds = "training depth quantiles" if track.loss.uses_depth else "a configured near and far"
    return {
        "Initial weights": "nothing: random, with no pretrained part",
        "Context input": "colour and depth" if track.network.depth_input else "colour",
        "Bounds": "the anchor's depth" if track.network.bounds == "measured" else bounds,
        "Choice of frames and rays": "nothing: seeded draws",
        "Loss and its mask": labels,
        "Checkpoint selection": "depth" if track.loss.uses_depth else "colour",
        "Architecture, step count and rate": "shared by all tracks, and chosen with depth results in view",
        "Test scores, after sealing": "colour and depth",
    }
