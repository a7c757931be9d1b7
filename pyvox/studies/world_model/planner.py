"""The one random-shooting planner that every forward model shares."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pyvox.config import require_positive
from pyvox.studies.world_model.hovercraft import ACTION_SIZE, Hovercraft

# (states [...,6], actions [...,k,2]) -> the states after each action [...,k,6]
Rollout = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Shooting:
    candidates: int = 36
    horizon: int = 12

    def __post_init__(self) -> None:
        require_positive(self, "candidates", "horizon")

    def draw(self, generator: np.random.Generator, *batch: int) -> np.ndarray:
        return generator.uniform(-1, 1, (*batch, self.candidates, self.horizon, ACTION_SIZE))


def best_plan(rollout: Rollout, craft: Hovercraft, states: np.ndarray, plans: np.ndarray) -> np.ndarray:
    """The index of the plan with the best imagined return, among `plans` [...,candidates,horizon,2]."""
    return craft.reward(rollout(states, plans)).sum(axis=-1).argmax(axis=-1)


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
    states, returns = craft.start(episodes, generator), np.zeros(episodes)
    for _ in range(steps):
        plans = shooting.draw(generator, episodes)
        best = best_plan(rollout, craft, states[:, None], plans)
        states = craft.step(states, plans[np.arange(episodes), best, 0])
        returns += craft.reward(states)
    return returns
