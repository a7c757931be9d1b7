"""A world model that is linear in lifted coordinates: ψ' = Aψ + Ba + c."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from pyvox.errors import InputError

# (states [...,n], actions [...,k,m]) -> what follows each action [...,k,outputs]
Rollout = Callable[[np.ndarray, np.ndarray], np.ndarray]

_LONGEST_CLOSED_FORM = 64  # Its matrix grows as steps², so longer horizons are stepped.


class LiftedLinearModel:
    """Fit dynamics to rows of (state, action, next state) by least squares.

        model = LiftedLinearModel(states, actions, next_states)     # [N,n], [N,m], [N,n]
        model.predict(states, actions)                              # [N,n]
        model.rollout(state, plans)                                 # [n], [P,k,m] -> [P,k,n]

    ψ is the standardised state, followed by random Fourier features of it, each times a random sigmoid
    gate of the state. Results are float64 arrays in the units of the data.

    Args:
        features: how many Fourier features; 0 gives a plain linear model.
        frequency: the standard deviation of the features' phases over the standardised data.
        gated: whether the features are gated.
        max_radius: if A's spectral radius is larger, all of A is scaled down to it. That biases every
            prediction of a system that does not itself decay, so the default, None, leaves A as fitted.
        ridge: the penalty on the squared weights, against the mean squared error.
        seed: of the random features and gates.

    Attributes:
        transition, control, offset: A [d,d], B [d,m] and c [d].
        fitted_radius: the spectral radius of A before any clipping.
    """

    def __init__(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        next_states: ArrayLike,
        *,
        features: int = 32,
        frequency: float = 1.0,
        gated: bool = True,
        max_radius: float | None = None,
        ridge: float = 1e-8,
        seed: int = 0,
    ) -> None:
        before, applied, after = (
            _rows(states, "states"),
            _rows(actions, "actions"),
            _rows(next_states, "next_states"),
        )
        if before.shape != after.shape or len(applied) != len(before):
            shapes = ", ".join(str(list(rows.shape)) for rows in (before, applied, after))
            raise InputError(f"states, actions and next_states must be [N,n], [N,m] and [N,n], not {shapes}")
        if features < 0 or not ridge >= 0 or not frequency > 0 or not (max_radius is None or max_radius > 0):
            raise InputError("features and ridge must be at least 0, and frequency and max_radius above 0")
        self.state_size, self.action_size = before.shape[1], applied.shape[1]
        unknowns = self.state_size + features + self.action_size + 1
        if len(before) < unknowns:
            raise InputError(
                f"{len(before)} rows cannot fix {unknowns} weights; add rows or lower `features`"
            )

        self._mean, self._spread = before.mean(axis=0), _spread(before)
        generator = np.random.default_rng(seed)
        waves, gates = generator.normal(size=(2, self.state_size, features)) / np.sqrt(self.state_size)
        phases = generator.uniform(0, 2 * np.pi, features)
        # One affine map gives the standardised state, the features' phases, a 1 and the gates' logits.
        columns = [np.eye(self.state_size), frequency * waves, np.zeros((self.state_size, 1)), gates]
        self._weights = np.hstack(columns) / self._spread[:, None]
        self._bias = np.pad([*phases, 1], (self.state_size, features)) - self._mean @ self._weights
        self._size, self._gated = self.state_size + features, gated
        cuts = (self.state_size, self._size), (self._size + 1, None), (0, self._size + 1)
        self._waves, self._gates, self._with_one = ((..., slice(*cut)) for cut in cuts)

        self._fit(self.lift(before), applied, self.lift(after), ridge)
        self.fitted_radius = spectral_radius(self.transition)
        if max_radius is not None and self.fitted_radius > max_radius:
            self.transition *= max_radius / self.fitted_radius
        self._closed_forms: dict[int, Rollout] = {}

    def lift(self, states: ArrayLike) -> np.ndarray:
        """[...,n] -> ψ [...,d]."""
        return self._lift_with_one(np.asarray(states))[..., :-1]

    def advance(self, lifted: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """One step in lifted coordinates."""
        return lifted @ self.transition.T + actions @ self.control.T + self.offset

    def predict(self, states: ArrayLike, actions: ArrayLike) -> np.ndarray:
        """The next state: [...,n], [...,m] -> [...,n]."""
        return self.rollout(states, np.asarray(actions)[..., None, :])[..., 0, :]

    def rollout(self, states: ArrayLike, actions: ArrayLike) -> np.ndarray:
        """The states after each of k actions, in closed form: [...,n], [...,k,m] -> [...,k,n].

        The leading axes broadcast, so one state serves any number of plans, at one matrix product for all.
        """
        states, actions = self._checked(states, actions)
        steps = actions.shape[-2]
        if steps > _LONGEST_CLOSED_FORM:
            return self.rollout_by_steps(states, actions)
        if steps not in self._closed_forms:
            self._closed_forms[steps] = self.closed_form(steps, np.eye(self.state_size))
        return self._closed_forms[steps](states, actions)

    def closed_form(self, steps: int, readout: np.ndarray) -> Rollout:
        """A function equal to `rollout(states, actions) @ readout` for one horizon, for a planner's loop.

        ψₖ = Aᵏψ₀ + Σᵢ Aᵏ⁻¹⁻ⁱ(Baᵢ + c), with the powers of A and `readout` [n,r] multiplied out beforehand.
        """
        decoded = [readout.T * self._spread @ np.eye(self.state_size, self._size)]
        for _ in range(steps):
            decoded.append(decoded[-1] @ self.transition)
        powers = np.stack(decoded)  # [k + 1, r, d]
        impulses = (powers[:-1] @ self.control).transpose(2, 0, 1)
        blocks = np.zeros((steps, self.action_size, steps, readout.shape[1]))
        for step in range(steps):
            blocks[step, :, step:] = impulses[:, : steps - step]
        constant = (np.cumsum(powers[:-1] @ self.offset, axis=0) + self._mean @ readout).ravel()
        to_start = np.vstack([np.concatenate(powers[1:]).T, constant])
        to_actions = blocks.reshape(-1, constant.size)
        inputs, flat_path, path_shape = len(to_actions), (constant.size,), (steps, readout.shape[1])

        def rollout(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
            unforced = self._lift_with_one(states).dot(to_start)
            plans = actions.shape[:-2]
            forced = actions.reshape(math.prod(plans), inputs).dot(to_actions)
            if unforced.ndim == 1:
                forced += unforced
                return forced.reshape(plans + path_shape)
            path = forced.reshape(plans + flat_path) + unforced
            return path.reshape(path.shape[:-1] + path_shape)

        return rollout

    def rollout_by_steps(self, states: ArrayLike, actions: ArrayLike) -> np.ndarray:
        """`rollout`, a step at a time."""
        states, actions = self._checked(states, actions)
        lifted, path = self.lift(states), []
        for step in range(actions.shape[-2]):
            lifted = self.advance(lifted, actions[..., step, :])
            path.append(lifted[..., : self.state_size])
        return np.stack(path, axis=-2) * self._spread + self._mean

    def _lift_with_one(self, states: np.ndarray) -> np.ndarray:
        """ψ followed by a 1. A plan takes microseconds, so every NumPy call counts."""
        mapped = states.dot(self._weights)
        mapped += self._bias
        features = mapped[self._waves]
        np.cos(features, features)
        if self._gated:
            features *= expit(mapped[self._gates])
        return mapped[self._with_one]

    def _fit(self, lifted: np.ndarray, actions: np.ndarray, targets: np.ndarray, ridge: float) -> None:
        action_spread = _spread(actions)
        inputs = np.hstack([lifted, actions / action_spread])
        centre, target_centre = inputs.mean(axis=0), targets.mean(axis=0)
        penalty = np.sqrt(ridge * len(inputs)) * np.eye(inputs.shape[1])
        padded = np.pad(targets - target_centre, ((0, len(penalty)), (0, 0)))
        weights = np.linalg.lstsq(np.vstack([inputs - centre, penalty]), padded, rcond=None)[0]
        self.transition = weights[: lifted.shape[1]].T
        self.control = weights[lifted.shape[1] :].T / action_spread
        self.offset = target_centre - centre @ weights

    def _checked(self, states: ArrayLike, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        states, actions = np.asarray(states), np.asarray(actions)
        if states.shape[-1:] != (self.state_size,):
            raise InputError(f"states must be [...,{self.state_size}], not {list(states.shape)}")
        if actions.ndim < 2 or actions.shape[-1] != self.action_size or not actions.shape[-2]:
            raise InputError(f"actions must be [...,steps,{self.action_size}], not {list(actions.shape)}")
        return states, actions


def spectral_radius(matrix: np.ndarray) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())


def _spread(rows: np.ndarray) -> np.ndarray:
    return np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), 1.0)


def _rows(values: ArrayLike, name: str) -> np.ndarray:
    rows = np.asarray(values, dtype=np.float64)
    if rows.ndim != 2:
        raise InputError(
            f"{name} must have a row per step and a column per coordinate, not {list(rows.shape)}"
        )
    if not np.isfinite(rows).all():
        raise InputError(f"row {np.argwhere(~np.isfinite(rows))[0, 0]} of {name} is not finite")
    return rows
