"""The manifest: a file that fixes a study's splits and episodes, with hashes of their frames."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pyvox.data.datasets import Dataset
from pyvox.data.episodes import Episode, EpisodeConfig, make_episodes
from pyvox.errors import InputError
from pyvox.files import write_json

FORMAT = "pyvox-manifest"
VERSION = 1


@dataclass(frozen=True)
class Manifest:
    """Make one with `Manifest.build`."""

    source: dict[str, Any]
    config: EpisodeConfig
    seed: int
    episodes: dict[str, list[Episode]]  # by split
    hashes: dict[str, str]  # by scene, over the frames that its episodes use

    @classmethod
    def build(
        cls,
        splits: Mapping[str, Dataset],
        config: EpisodeConfig | None = None,
        *,
        per_scene: int = 1,
        seed: int = 0,
    ) -> "Manifest":
        """Fix the episodes of `splits`, as `dataset.split()` gives them."""
        config = config or EpisodeConfig()
        episodes, hashes = {}, {}
        owners: dict[str, str] = {}
        for split, dataset in splits.items():
            episodes[split] = make_episodes(dataset, config, per_scene=per_scene, seed=seed)
            for name, frames in _frames_by_scene(episodes[split]).items():
                if name in hashes:
                    raise InputError(f"scene {name} is in two splits")
                hashes[name] = dataset.digest(name, frames)
                if (twin := owners.setdefault(hashes[name], name)) != name:
                    raise InputError(f"scenes {twin} and {name} hold the same frames; remove one")
        source = {split: dataset.describe() for split, dataset in splits.items()}
        return cls(source, config, seed, episodes, hashes)

    def scenes(self, split: str) -> list[str]:
        return list(_frames_by_scene(self._split(split)))

    @property
    def digest(self) -> str:
        """SHA-256 of everything in the manifest."""
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()

    def verify(self, dataset: Dataset, split: str | None = None) -> None:
        """Raise unless `dataset` still holds the frames that were fixed, for one split or all."""
        for episodes in self.episodes.values() if split is None else [self._split(split)]:
            for name, frames in _frames_by_scene(episodes).items():
                if name not in dataset.names:
                    raise InputError(f"scene {name} is in the manifest but not in the data set")
                if frames[-1] >= dataset.length(name) or dataset.digest(name, frames) != self.hashes[name]:
                    raise InputError(f"scene {name} has changed since the manifest was written")

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "version": VERSION, "sha256": self.digest, **asdict(self)}

    def save(self, path: str | os.PathLike[str]) -> None:
        write_json(path, self.to_json())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Manifest":
        try:
            stored = json.loads(Path(path).read_bytes())
            if stored["format"] != FORMAT or stored["version"] != VERSION:
                raise ValueError(f"it is {stored['format']} {stored['version']!r}, not {FORMAT} {VERSION}")
            episodes = {
                split: [_episode(**roles) for roles in listed] for split, listed in stored["episodes"].items()
            }
            config = EpisodeConfig(**stored["config"])
            manifest = cls(stored["source"], config, stored["seed"], episodes, stored["hashes"])
            if manifest.digest != stored["sha256"]:
                raise ValueError("it was changed after it was written (its hash differs)")
        except KeyError as error:
            raise InputError(f"cannot use the manifest {path}: it lacks {error}") from error
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise InputError(f"cannot use the manifest {path}: {error}") from error
        return manifest

    def _split(self, name: str) -> list[Episode]:
        if name not in self.episodes:
            raise InputError(f"the manifest has no split named {name!r}, only {', '.join(self.episodes)}")
        return self.episodes[name]


def _episode(scene: str, **roles: list[int]) -> Episode:
    return Episode(scene, **{role: tuple(frames) for role, frames in roles.items()})


def _frames_by_scene(episodes: list[Episode]) -> dict[str, list[int]]:
    frames: dict[str, set[int]] = {}
    for episode in episodes:
        frames.setdefault(episode.scene, set()).update(episode.frames)
    return {name: sorted(used) for name, used in frames.items()}
