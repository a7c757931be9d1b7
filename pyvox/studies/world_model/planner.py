"""The one random-shooting planner that every forward model shares."""

from dataclasses import dataclass

import numpy as np

from pyvox.config import require_positive
from pyvox.studies.world_model.hovercraft import ACTION_SIZE, Hovercraft, path_cost
from pyvox.studies.world_model.lifted import Rollout


@dataclass(frozen=True)
class Shooting:
    candidates: int = 36
    horizon: int = 12

    def __post_init__(self) -> None:
        require_positive(self, "candidates", "horizon")

    def draw(self, generator: np.random.Generator, *batch: int) -> np.ndarray:
        return generator.uniform(-1, 1, (*batch, self.candidates, self.horizon, ACTION_SIZE))


def imagination(rollout: Rollout, craft: Hovercraft) -> Rollout:
    """From a forward model of states to one of their cost vectors."""
    readout = craft.cost_readout
    return lambda states, plans: rollout(states, plans) @ readout


def best_plan(imagine: Rollout, states: np.ndarray, plans: np.ndarray) -> np.ndarray:
    """The index of the plan with the best imagined return, among `plans` [...,candidates,horizon,2]."""
    return path_cost(imagine(states, plans)).argmin(-1)


def fly(
    rollout: Rollout,
    craft: Hovercraft,
    shooting: Shooting,
    episodes: int,
    steps: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """Each episode's return. The real craft gets only the first action of each best plan.

    Generators in the same state give every model the same starts and the same candidates.
    """
    imagine = imagination(rollout, craft)
    states, returns = craft.start(episodes, generator), np.zeros(episodes)
    for _ in range(steps):
        plans = shooting.draw(generator, episodes)
        best = best_plan(imagine, states[:, None], plans)
        states = craft.step(states, plans[np.arange(episodes), best, 0])
        returns += craft.reward(states)
    return returns
