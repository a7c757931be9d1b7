"""A planar hovercraft that chases an orbiting beacon through a wind that depends on position.

A state is (position, velocity, beacon position), two coordinates each. An action is thrust in [-1, 1]².
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from pyvox.config import require_positive

STATE_SIZE, ACTION_SIZE = 6, 2
_ones = cache(np.ones)  # A product with ones sums short rows faster than `sum` does.


class Episodes(NamedTuple):
    states: np.ndarray  # [episodes, steps + 1, 6]
    actions: np.ndarray  # [episodes, steps, 2]

    def transitions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows of state, action and next state."""
        before, after = self.states[:, :-1], self.states[:, 1:]
        return (
            before.reshape(-1, STATE_SIZE),
            self.actions.reshape(-1, ACTION_SIZE),
            after.reshape(-1, STATE_SIZE),
        )

    def windows(self, steps: int) -> "Episodes":
        """Every stretch of `steps` steps that lies inside one episode."""
        index = np.arange(self.actions.shape[1] - steps + 1)[:, None] + np.arange(steps + 1)
        return Episodes(np.concatenate(self.states[:, index]), np.concatenate(self.actions[:, index[:, :-1]]))


def path_cost(vectors: np.ndarray) -> np.ndarray:
    """The summed lengths of a path's cost vectors: float64 [...,steps,4] -> [...]."""
    # As complex numbers, each length is one `abs`; a norm over an axis of two would dominate a plan.
    lengths = np.abs(vectors.view(np.complex128)).reshape((*vectors.shape[:-2], -1))
    return lengths.dot(_ones(lengths.shape[-1]))


@dataclass(frozen=True)
class Hovercraft:
    dt: float = 0.1  # s
    thrust: float = 2.0  # m/s² at full action
    drag: float = 0.3  # 1/s
    wind: float = 0.6  # m/s²
    wind_frequency: float = 1.5  # rad/m
    beacon_radius: float = 1.5  # m
    beacon_rate: float = 0.4  # rad/s
    speed_penalty: float = 0.1  # s
    random_share: float = 0.35  # Of recorded actions; the rest are noisy PD.
    position_gain: float = 1.0
    velocity_gain: float = 0.8
    action_noise: float = 0.3

    def __post_init__(self) -> None:
        require_positive(self, "dt", "thrust")
        if not 0 <= self.random_share <= 1:
            raise ValueError(f"random_share must lie in 0..1, not {self.random_share}")

    def start(self, count: int, generator: np.random.Generator) -> np.ndarray:
        angle = generator.uniform(0, 2 * np.pi, count)
        beacon = self.beacon_radius * np.stack([np.cos(angle), np.sin(angle)], axis=-1)
        return np.hstack([generator.uniform(-2, 2, (count, 2)), generator.normal(0, 0.3, (count, 2)), beacon])

    def step(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        position, velocity, beacon = np.split(states, 3, axis=-1)
        phase = self.wind_frequency * position
        wind = self.wind * np.stack([np.sin(phase[..., 1]), np.cos(phase[..., 0])], axis=-1)
        velocity = velocity + self.dt * (self.thrust * actions.clip(-1, 1) - self.drag * velocity + wind)
        cos, sin = np.cos(self.beacon_rate * self.dt), np.sin(self.beacon_rate * self.dt)
        beacon = beacon @ np.array([[cos, sin], [-sin, cos]])
        return np.concatenate([position + self.dt * velocity, velocity, beacon], axis=-1)

    def rollout(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The true dynamics as a forward model: the planner's ceiling."""
        states = np.broadcast_to(states, (*actions.shape[:-2], STATE_SIZE))
        path = []
        for step in range(actions.shape[-2]):
            states = self.step(states, actions[..., step, :])
            path.append(states)
        return np.stack(path, axis=-2)

    @property
    def cost_readout(self) -> np.ndarray:
        """[6,4]: from a state to two vectors whose lengths are its cost, for distance and for speed."""
        return np.kron([[1, 0], [0, self.speed_penalty], [-1, 0]], np.eye(2))

    def reward(self, states: np.ndarray) -> np.ndarray:
        """Minus the distance to the beacon, minus a penalty on speed."""
        return -path_cost((states @ self.cost_readout)[..., None, :])

    def steer(self, states: np.ndarray) -> np.ndarray:
        """A PD controller towards the beacon."""
        position, velocity, beacon = np.split(states, 3, axis=-1)
        return (self.position_gain * (beacon - position) - self.velocity_gain * velocity).clip(-1, 1)

    def record(self, episodes: int, steps: int, generator: np.random.Generator) -> Episodes:
        states, actions = [self.start(episodes, generator)], []
        for _ in range(steps):
            noise = self.action_noise * generator.normal(size=(episodes, ACTION_SIZE))
            steered = (self.steer(states[-1]) + noise).clip(-1, 1)
            at_random = generator.random((episodes, 1)) < self.random_share
            actions.append(np.where(at_random, generator.uniform(-1, 1, steered.shape), steered))
            states.append(self.step(states[-1], actions[-1]))
        return Episodes(np.stack(states, axis=1), np.stack(actions, axis=1))
