"""Which scenes and frames the study uses."""

from pathlib import Path
from typing import NamedTuple

import torch

from pyvox.data.datasets import Dataset, GeneratedRooms
from pyvox.data.manifest import Manifest
from pyvox.errors import InputError
from pyvox.evaluate.metrics import true_depth
from pyvox.studies.planning.config import PlanningConfig


class Scenes(NamedTuple):
    dataset: Dataset
    manifest: Manifest
    left_out: dict[str, str]  # The reason, by scene.


def open_scenes(config: PlanningConfig, data: Path | None) -> Scenes:
    """One window of each scene. Protected scenes and duplicates are refused."""
    dataset: Dataset
    if data is None:
        span = config.episode.span
        dataset = GeneratedRooms(
            config.rooms, first=config.first_room, frames=span, size=config.size, speed=config.speed
        )
    else:
        dataset = config.reader.open(data, config.size)
    if protected := sorted(set(dataset.names) & set(config.protected)):
        raise InputError(f"the scene {protected[0]} is protected; take it out of the data")
    left_out = {name: why for name in dataset if data and (why := _why_unusable(dataset, name, config))}
    if len(left_out) == len(dataset):
        raise InputError(
            "no scan can be used: " + "; ".join(f"{name} {why}" for name, why in left_out.items())
        )
    dataset = dataset.subset(name for name in dataset if name not in left_out)
    return Scenes(
        dataset, Manifest.build({"test": dataset}, config.episode, seed=config.episode_seed), left_out
    )


def fit_constant(config: PlanningConfig) -> float:
    """The median depth of the training rooms."""
    rooms = GeneratedRooms(config.training_rooms, size=config.size)
    depth = torch.cat([true_depth(rooms.truth(name))[:, ::4, ::4] for name in rooms])
    return float(depth[depth > 0].median())


def _why_unusable(dataset: Dataset, name: str, config: PlanningConfig) -> str:
    try:
        length = dataset.length(name)
    except InputError as error:
        return f"cannot be read: {error}"
    if length < config.episode.span:
        return f"has {length} frames, and an episode needs {config.episode.span}"
    return "" if dataset.load(name, [0]).has_depth else "has no depth"
