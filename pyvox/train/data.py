"""The scenes that a training run or a study uses."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pyvox.config import require_positive
from pyvox.data.datasets import Dataset, ReaderOptions, open_dataset
from pyvox.data.episodes import Episode, EpisodeConfig
from pyvox.data.manifest import Manifest
from pyvox.data.rooms import SensorModel
from pyvox.errors import InputError
from pyvox.train.cache import CachedDataset

MAX_SIDE = 4096


@dataclass(frozen=True)
class DataConfig:
    """`scenes` counts the generated rooms of each split. A folder of scans is split in that proportion."""

    scenes: dict[str, int] = field(default_factory=lambda: {"train": 96, "validation": 8})
    size: tuple[int, int] = (64, 80)  # height, width
    frames: int = 16  # in each generated room
    sensor: SensorModel | None = None  # noise on generated rooms; None is exact
    reader: ReaderOptions = field(default_factory=ReaderOptions)  # for scans
    episode: EpisodeConfig = field(default_factory=EpisodeConfig)
    episodes_per_scene: int = 8  # at most: their windows share no frame
    seed: int = 0  # of the split and the frames' roles

    def __post_init__(self) -> None:
        require_positive(self, "frames", "episodes_per_scene")
        if not all(1 <= side <= MAX_SIDE for side in self.size):
            raise InputError(f"size must be 1 to {MAX_SIDE} pixels a side, got {list(self.size)}")
        if self.seed < 0:
            raise InputError(f"seed must be at least 0, got {self.seed}")

    def open(self, path: Path | None, splits: tuple[str, ...]) -> "Data":
        """The scans at `path`, or generated rooms. `scenes` must name exactly the given `splits`."""
        if set(self.scenes) != set(splits) or min(self.scenes.values()) < 1:
            raise InputError(
                f"data.scenes needs a count above 0 for each of {', '.join(splits)}; got {self.scenes}"
            )
        counts: Mapping[str, int] = {split: self.scenes[split] for split in splits}
        rooms = sum(counts.values())
        dataset = CachedDataset(
            open_dataset(
                path, rooms=rooms, size=self.size, reader=self.reader, frames=self.frames, sensor=self.sensor
            )
        )
        parts = dataset.split(seed=self.seed, **counts)
        return Data(
            dataset, Manifest.build(parts, self.episode, per_scene=self.episodes_per_scene, seed=self.seed)
        )


class Data(NamedTuple):
    dataset: Dataset  # every split's scenes
    manifest: Manifest

    def episodes(self, split: str) -> list[Episode]:
        return self.manifest.episodes[split]
