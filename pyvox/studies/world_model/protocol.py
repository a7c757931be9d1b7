"""The study's settings, and everything that is measured for one seed."""

import timeit
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyvox.config import require_positive
from pyvox.studies.world_model import baselines
from pyvox.studies.world_model.bound import check_bounds
from pyvox.studies.world_model.hovercraft import Hovercraft
from pyvox.studies.world_model.lifted import LiftedLinearModel, Rollout
from pyvox.studies.world_model.planner import Shooting, best_plan, fly, imagination
from pyvox.train.loop import Optimization, derive_seed, seeded

LIFTED, CONSTANT, MLP, GRU, TRUE = "lifted", "constant velocity", "MLP", "GRU", "true dynamics"
NETWORKS = (MLP, GRU)
BASELINES = (CONSTANT, *NETWORKS)
ABLATIONS: dict[str, dict[str, Any]] = {
    "no gate": {"gated": False},
    "no clip": {"max_radius": None},
    "no gate, no clip": {"gated": False, "max_radius": None},
    "no features, no clip": {"features": 0, "max_radius": None},
}


def _optimization(steps: int) -> Optimization:
    return Optimization(steps, learning_rate=1e-2, schedule="cosine", warmup=steps // 50)


@dataclass(frozen=True)
class Config:
    seeds: tuple[int, ...] = tuple(range(10))
    episode_steps: int = 100
    training_episodes: int = 32
    validation_episodes: int = 7
    test_episodes: int = 7
    planning_episodes: int = 10
    horizons: tuple[int, ...] = (1, 4, 8, 16)
    features: int = 32
    frequencies: tuple[float, ...] = (
        0.25,
        0.5,
        1.0,
        2.0,
        4.0,
    )  # Each lifted model takes its best on validation.
    max_radius: float = 0.98
    width: int = 48
    transitions_per_step: int = 256
    craft: Hovercraft = field(default_factory=Hovercraft)
    shooting: Shooting = field(default_factory=Shooting)
    mlp: Optimization = field(default_factory=lambda: _optimization(8000))
    gru: Optimization = field(default_factory=lambda: _optimization(16_000))

    def __post_init__(self) -> None:
        splits = (f"{split}_episodes" for split in ("training", "validation", "test", "planning"))
        require_positive(
            self, *splits, "episode_steps", "features", "max_radius", "width", "transitions_per_step"
        )
        if not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds must be one or more different numbers")
        if not self.horizons or not all(1 <= steps <= self.episode_steps for steps in self.horizons):
            raise ValueError("horizons must be one or more numbers from 1 to episode_steps")
        if not self.frequencies or min(self.frequencies) <= 0:
            raise ValueError("frequencies must be one or more numbers above 0")
        if min(self.mlp.steps, self.gru.steps) < 1:
            raise ValueError("mlp.steps and gru.steps must be at least 1")


PRESETS = {
    "smoke": Config(
        seeds=(0, 1),
        episode_steps=24,
        planning_episodes=2,
        width=16,
        mlp=_optimization(40),
        gru=_optimization(20),
    ),
    "laptop": Config(),
    "full": Config(planning_episodes=50, width=64, mlp=_optimization(40_000), gru=_optimization(80_000)),
}


class Trial:
    """One seed's data and models. Only `score` and `measure` read the test episodes."""

    def __init__(self, config: Config, seed: int) -> None:
        self.config, self.seed = config, seed
        longest = max(config.horizons)
        record = partial(config.craft.record, steps=config.episode_steps)
        self.training = record(config.training_episodes, generator=self._generator("training"))
        self.validation = record(config.validation_episodes, generator=self._generator("validation")).windows(
            longest
        )
        self.test = record(config.test_episodes, generator=self._generator("test")).windows(longest)

    def train(self, name: str, device: torch.device, folder: Path | None, longer: int = 1) -> dict[str, Any]:
        network = self.network(name).to(device)
        base = self.config.gru if name == GRU else self.config.mlp
        optimization = replace(base, steps=base.steps * longer, seed=derive_seed(base.seed, self.seed, name))
        history = baselines.train(
            network, self.training, self.validation, optimization, self.config.transitions_per_step, folder
        )
        return {
            "weights": network.state_dict(),
            "steps": [row["step"] for row in history.evaluations],
            "validation_mse": [row["score"] for row in history.evaluations],
        }

    def network(self, name: str, weights: dict[str, torch.Tensor] | None = None) -> baselines.Network:
        with seeded(derive_seed(self.seed, name)):
            network = baselines.Network(self.config.width, name == GRU, self.training)
        if weights is not None:
            network.load_state_dict(weights)
        return network

    def lifted(self, **changes: Any) -> LiftedLinearModel:
        def validation_error(model: LiftedLinearModel) -> float:
            predicted = model.rollout(self.validation.states[:, 0], self.validation.actions)
            return baselines.open_loop_errors(predicted, self.validation).mean()

        options = {"features": self.config.features, "max_radius": self.config.max_radius, **changes}
        build = partial(LiftedLinearModel, *self.training.transitions(), seed=derive_seed(self.seed, LIFTED))
        return min((build(frequency=f, **options) for f in self.config.frequencies), key=validation_error)

    def score(self, rollout: Rollout) -> dict[str, Any]:
        config = self.config
        errors = baselines.open_loop_errors(rollout(self.test.states[:, 0], self.test.actions), self.test)
        generator = self._generator("planning")
        returns = fly(
            rollout, config.craft, config.shooting, config.planning_episodes, config.episode_steps, generator
        )
        return {"mse": errors, "return": returns.mean()}

    def measure(self, weights: dict[str, dict[str, torch.Tensor]]) -> dict[str, Any]:
        craft, model = self.config.craft, self.lifted()
        compared: dict[str, Rollout] = {
            LIFTED: model.rollout,
            CONSTANT: baselines.ConstantVelocity(craft.dt).rollout,
            **{name: self.network(name, weights[name]).rollout for name in NETWORKS},
            TRUE: craft.rollout,
        }
        ablated = {name: self.lifted(**changes).rollout for name, changes in ABLATIONS.items()}
        return {
            "scores": {name: self.score(rollout) for name, rollout in (compared | ablated).items()},
            "training_mse": {name: self._training_error(compared[name]) for name in BASELINES},
            "bound": check_bounds(model, self.test),
            "paths": self._paths(compared),
            "plan_milliseconds": self._plan_times(model, compared),
        }

    def _training_error(self, rollout: Rollout) -> float:
        """The one-step error on the training set, which tells poor fitting from poor generalisation."""
        steps = self.training.windows(1)
        return baselines.open_loop_errors(rollout(steps.states[:, 0], steps.actions), steps)[0]

    def _paths(self, rollouts: dict[str, Rollout]) -> dict[str, np.ndarray]:
        """The positions that each model imagines under one run of PD actions, twice the longest horizon."""
        craft = replace(self.config.craft, random_share=0.0, action_noise=0.0)
        states, actions = craft.record(1, 2 * max(self.config.horizons), self._generator("paths"))
        start = states[0, 0]
        return {
            name: np.vstack([start, rollout(start, actions[0])])[:, :2] for name, rollout in rollouts.items()
        }

    def _plan_times(self, model: LiftedLinearModel, rollouts: dict[str, Rollout]) -> dict[str, float]:
        craft, shooting = self.config.craft, self.config.shooting
        imagined = {name: imagination(rollout, craft) for name, rollout in rollouts.items()}
        imagined[LIFTED] = model.closed_form(shooting.horizon, craft.cost_readout)
        imagined[f"{LIFTED}, stepped"] = imagination(model.rollout_by_steps, craft)
        state, plans = self.test.states[0, 0], shooting.draw(self._generator("timing"))
        return {
            name: 1000 * min(timeit.repeat(partial(best_plan, imagine, state, plans), number=1, repeat=30))
            for name, imagine in imagined.items()
        }

    def _generator(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, purpose))
