"""Bounds on the lifted model's open-loop error, checked against measured errors.

With one-step residuals r, the error obeys e' = Ae + r. So |eₖ| ≤ ε Σᵢ |Aⁱ| for i < k, where ε ≥ |r|.
Putting the spectral radius ρⁱ for |Aⁱ| gives the geometric series ε(1 − ρᵏ)/(1 − ρ), which is a bound
for a normal A but not in general.
"""

import numpy as np

from pyvox.studies.world_model.hovercraft import Episodes
from pyvox.studies.world_model.lifted import LiftedLinearModel, spectral_radius

_ROUNDING = 1 + 1e-9  # At one step, both bounds can equal the error.


def check_bounds(model: LiftedLinearModel, windows: Episodes) -> dict:
    """Each bound per step, as a multiple of ε, and the share of windows that break it.

    ε is each window's own largest residual, the least for which the bound's premise holds.
    """
    truth, steps = model.lift(windows.states), windows.actions.shape[1]
    residuals = truth[:, 1:] - model.advance(truth[:, :-1], windows.actions)
    epsilon = np.linalg.norm(residuals, axis=-1).max(axis=1, keepdims=True)
    lifted, errors = truth[:, 0], np.empty((len(truth), steps))
    for step in range(steps):
        lifted = model.advance(lifted, windows.actions[:, step])
        errors[:, step] = np.linalg.norm(truth[:, step + 1] - lifted, axis=-1)
    radius = spectral_radius(model.transition)
    bounds = {
        "radius": np.cumsum(radius ** np.arange(steps)),
        "norm": np.cumsum(
            [np.linalg.norm(np.linalg.matrix_power(model.transition, i), 2) for i in range(steps)]
        ),
    }
    relative = errors / epsilon
    return {
        "fitted_radius": model.fitted_radius,
        "radius": radius,
        "operator_norm": np.linalg.norm(model.transition, 2),
        "worst_error": relative.max(axis=0),
        "bounds": bounds,
        "share_broken": {
            name: (relative > bound * _ROUNDING).any(axis=1).mean() for name, bound in bounds.items()
        },
    }
