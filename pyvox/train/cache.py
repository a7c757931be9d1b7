"""Keeps decoded or generated frames in memory between steps."""

from collections.abc import Callable, Sequence
from typing import Any

from pyvox.data.datasets import Dataset
from pyvox.data.frames import Frames

CACHE_BYTES = 1 << 30


class CachedDataset(Dataset):
    """A data set that remembers what it loads until `limit` bytes are held, and loads the rest each time.

    Nothing is evicted: training draws uniformly, so no entry is worth more than another.
    """

    def __init__(self, dataset: Dataset, limit: int = CACHE_BYTES) -> None:
        self.names, self._dataset, self._room = dataset.names, dataset, [limit]  # Subsets share the list.
        self._frames: dict[object, Frames] = {}

    def length(self, name: str) -> int:
        return self._dataset.length(name)

    def describe(self) -> dict[str, Any]:
        return self._dataset.describe()

    def digest(self, name: str, indices: Sequence[int]) -> str:
        return self._dataset.digest(name, indices)

    def load(self, name: str, indices: Sequence[int] | None = None) -> Frames:
        return self._get(self._dataset.load, name, indices)

    def truth(self, name: str, indices: Sequence[int] | None = None) -> Frames:
        return self._get(self._dataset.truth, name, indices)

    def _get(self, load: Callable[..., Frames], name: str, indices: Sequence[int] | None) -> Frames:
        key = (load.__name__, name, None if indices is None else tuple(indices))
        if key in self._frames:
            return self._frames[key]
        frames = load(name, indices)
        size = 16 * len(frames) * frames.size[0] * frames.size[1]  # four floats a pixel
        if size <= self._room[0]:
            self._room[0] -= size
            self._frames[key] = frames
        return frames
