"""What the streaming studies share: their protocol, the training of their models, and the timetables."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from pyvox.data.episodes import Episode, EpisodeConfig
from pyvox.errors import InputError
from pyvox.evaluate.rollout import Inputs
from pyvox.evaluate.sealing import Vault
from pyvox.model.carrier import CarrierConfig
from pyvox.model.losses import LossWeights
from pyvox.model.streaming import StreamModel, StreamModelConfig
from pyvox.studies.runner import Run
from pyvox.studies.static import Protocol, Trained, train_models
from pyvox.train.data import Data, DataConfig
from pyvox.train.job import Job
from pyvox.train.loop import Optimization
from pyvox.train.unrolled import UnrolledRecipe

SCENES = {"train": 96, "validation": 16, "test": 32}


@dataclass(frozen=True)
class StreamProtocol(Protocol):
    """Each model trains without writes under `optimization`, then through them under `unrolled`."""

    data: DataConfig = field(default_factory=lambda: DataConfig(SCENES, (128, 160), episodes_per_scene=2))
    optimization: Optimization = field(default_factory=lambda: Optimization(6000, 1e-2, "cosine", 50))
    unrolled: Optimization = field(default_factory=lambda: Optimization(3000, 5e-3, "cosine", 50))
    checkpoints: tuple[int, ...] = (500, 1000, 2000, 2500, 4000, 5000)
    network: StreamModelConfig = field(default_factory=lambda: StreamModelConfig(CarrierConfig(32)))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data.episode.stream < 2 or self.unrolled.steps < 1:
            raise InputError("a streaming study needs data.episode.stream ≥ 2 and unrolled.steps ≥ 1")

    def recipe(self, colour_only: bool = False, **changes: Any) -> UnrolledRecipe:
        """The protocol's model, with `changes` to its config. `colour_only` removes depth from its inputs."""
        network = replace(self.network, **changes)
        if colour_only:
            network = replace(network, carrier=replace(network.carrier, depth_input=False, bounds="prior"))
        return UnrolledRecipe(network, LossWeights(), self.rays)


# For `Config(**SMOKE)` and `Config(**LAPTOP)`; the defaults are the full protocol.
SMOKE: dict[str, Any] = {
    "data": DataConfig({"train": 2, "validation": 1, "test": 2}, (12, 16), 9, episode=EpisodeConfig(2, 3, 2)),
    "optimization": Optimization(4, 1e-2),
    "unrolled": Optimization(3, 1e-2),
    "checkpoints": (),
    "rays": 64,
    "seeds": (0,),
    "network": StreamModelConfig(CarrierConfig(grid=6, width=4, samples=12)),
}
LAPTOP: dict[str, Any] = {
    "data": DataConfig({"train": 64, "validation": 8, "test": 24}, (24, 32), episodes_per_scene=1),
    "optimization": Optimization(1500, 1e-2, "cosine", 50),
    "unrolled": Optimization(500, 5e-3, "cosine", 20),
    "checkpoints": (400, 1200),
    "rays": 512,
    "seeds": (0,),
    "network": StreamModelConfig(CarrierConfig(grid=12, samples=32)),
}


class TrainedModel(NamedTuple):
    model: StreamModel  # frozen
    static: Trained  # the record of each stage; see `train_models`
    unrolled: Trained


def train_stream_models(
    run: Run[Any], data: Data, recipes: Mapping[str, UnrolledRecipe]
) -> dict[str, list[TrainedModel]]:
    """[name][seed]. Recipes that differ only in their write rule share the first stage."""
    protocol: StreamProtocol = run.config

    def start_of(recipe: UnrolledRecipe) -> UnrolledRecipe:
        return replace(recipe, network=replace(recipe.network, writes=protocol.network.writes), writes=False)

    def resumed(recipe: UnrolledRecipe, static: Trained) -> Job:
        model = recipe.build(data)
        shared = {key: value for key, value in static["weights"].items() if not key.startswith("writes.")}
        model.load_state_dict(model.state_dict() | shared)
        return recipe.job(model, data, run.device)

    owners = {start_of(recipe): f"{name}-static" for name, recipe in reversed(list(recipes.items()))}
    first = train_models(
        run, {name: partial(start.prepare, data, run.device) for start, name in owners.items()}
    )
    trained: dict[str, list[TrainedModel]] = {name: [] for name in recipes}
    for index, seed in enumerate(protocol.seeds):
        static = {name: first[owners[start_of(recipe)]][index] for name, recipe in recipes.items()}
        jobs = {name: partial(resumed, recipe, static[name]) for name, recipe in recipes.items()}
        second = train_models(run, jobs, replace(protocol, optimization=protocol.unrolled, seeds=(seed,)))
        for name, recipe in recipes.items():
            model = recipe.build(data)
            model.load_state_dict(second[name][0]["weights"])
            model.to(run.device).eval().requires_grad_(False)
            trained[name].append(TrainedModel(model, static[name], second[name][0]))
    return trained


def sealed_inputs(vault: Vault, episode: Episode) -> Inputs:
    return Inputs(vault.inputs(episode, episode.warmup), vault.inputs(episode, episode.stream))


def candidate_schedules(steps: int) -> dict[str, tuple[str, ...]]:
    """Periodic and two-stage timetables, by name, from which validation scenes pick."""
    pairs = [("fuse", "complete"), ("all", "complete"), ("all", "off"), ("fuse", "off"), ("complete", "off")]
    schedules = {}
    for first, second in [*pairs, *(pair[::-1] for pair in pairs)]:
        schedules[f"{first}, {second} in turn"] = ((first, second) * steps)[:steps]
        schedules[f"{first}, then {second}"] = (first,) * (steps // 2) + (second,) * (steps - steps // 2)
    return schedules
