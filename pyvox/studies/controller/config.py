"""The study's settings and presets."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pyvox.config import require_positive
from pyvox.data.datasets import GeneratedRooms
from pyvox.data.manifest import Manifest
from pyvox.errors import InputError
from pyvox.stream.controller import ControllerConfig
from pyvox.studies.streaming import LAPTOP, SMOKE, StreamProtocol
from pyvox.train.cache import CachedDataset
from pyvox.train.controller import REGRESSION, ControllerRecipe
from pyvox.train.data import Data
from pyvox.train.loop import Optimization
from pyvox.train.unrolled import UnrolledRecipe

MAIN, RESIDUAL, COLOUR, WIDER = "main", "residual-readout", "colour-only", "second-size"
LONGER, SCANS = "longer-episodes", "scans"


@dataclass(frozen=True)
class Config(StreamProtocol):
    controller: ControllerRecipe = field(default_factory=ControllerRecipe)
    regression: Optimization = REGRESSION
    budget: float = 0.5  # of the key comparison: a share of writing both sites at every step
    other_budgets: tuple[float, ...] = (0.125, 0.25, 0.75)
    search_evaluations: int = 128
    grid_steps: int = 150  # of direct grid optimisation when no budget holds it
    second_width: int = 16
    longer_stream: int = 32
    scans: Literal["replace", "repeat"] = (
        "replace"  # Whether --data replaces the rooms, or is one more test set.
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "search_evaluations", "grid_steps")
        require_positive(self.regression, "steps")
        if not all(0 < share <= 1 for share in (self.budget, *self.other_budgets)):
            raise InputError("budget and other_budgets must lie above 0, up to 1")
        if self.longer_stream <= self.data.episode.stream:
            raise InputError("longer_stream must exceed data.episode.stream")
        if self.network.readout != "fixed" or self.controller.network.inputs != "feedback":
            raise InputError("the study varies network.readout and controller.network.inputs; leave both out")
        self.recipes()

    def recipes(self) -> dict[str, UnrolledRecipe]:
        return {
            MAIN: self.recipe(),
            RESIDUAL: self.recipe(readout="residual"),
            COLOUR: self.recipe(colour_only=True),
            WIDER: self.recipe(carrier=replace(self.network.carrier, width=self.second_width)),
        }

    def pupils(self, setting: str) -> dict[str, ControllerConfig]:
        """The controllers trained for a model. The first is the method."""
        full = self.controller.network
        ablations = {
            "one-step": replace(full, horizon=1),
            "state": replace(full, inputs="state"),
            "frame": replace(full, inputs="frame"),
        }
        return {"controller": full} | (ablations if setting == MAIN else {})

    def open(self, path: Path | None) -> Data:
        if self.scans == "repeat" and path is None:
            raise InputError('scans = "repeat" needs --data')
        return super().open(path if self.scans == "replace" else None)

    def further_tests(self, data: Data, path: Path | None) -> dict[str, Data]:
        """Test sets for the main model that it was not trained for. Scans too short for one are left out."""
        longer, source = replace(self.data.episode, stream=self.longer_stream), data.dataset
        if path is None or self.scans == "repeat":
            rooms = GeneratedRooms(
                len(source), size=self.data.size, frames=longer.span, sensor=self.data.sensor
            )
            source = CachedDataset(rooms)
        sets = {LONGER: (source.subset(data.manifest.scenes("test")), longer)}
        if path is not None and self.scans == "repeat":
            sets[SCANS] = CachedDataset(self.data.reader.open(path, self.data.size)), self.data.episode
        tests = {}
        for name, (dataset, shape) in sets.items():
            usable = dataset.subset(scene for scene in dataset if dataset.length(scene) >= shape.span)
            if len(usable):
                per_scene = 8 if name == SCANS else self.data.episodes_per_scene
                tests[name] = Data(usable, Manifest.build({"test": usable}, shape, per_scene=per_scene))
            elif name == SCANS:
                raise InputError(f"no scan in {path} has the {shape.span} frames that an episode needs")
        return tests

    def manifest(self, path: Path | None) -> dict[str, Any]:
        data = self.open(path)
        further = {name: each.manifest.to_json() for name, each in self.further_tests(data, path).items()}
        return data.manifest.to_json() | {"further_tests": further}


PRESETS = {
    "smoke": Config(
        **SMOKE,
        controller=ControllerRecipe(ControllerConfig(horizon=2, width=8), branches=2),
        regression=Optimization(5, 1e-2),
        other_budgets=(),
        search_evaluations=6,
        grid_steps=2,
        second_width=6,
        longer_stream=4,
    ),
    "laptop": Config(
        **LAPTOP,
        controller=ControllerRecipe(branches=3),
        other_budgets=(0.25,),
        search_evaluations=32,
        grid_steps=150,
        second_width=12,
        longer_stream=16,
    ),
    "full": Config(),
}
