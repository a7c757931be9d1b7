"""Summaries and verdicts from the per-seed measurements. The seed is the unit."""

from typing import Any

import numpy as np

from pyvox.evaluate.statistics import Gain, Verdict, bootstrap, paired_gain
from pyvox.studies.world_model.protocol import ABLATIONS, BASELINES, CONSTANT, LIFTED, NETWORKS, TRUE, Config

# The control: on every seed, a network's one-step test error is at most this share of constant velocity's.
TRAINED_ERROR_SHARE = 0.1
UNCLIPPED_RIVALS = (*NETWORKS, "no gate, no clip", "no features, no clip")
_WEAKEST_FIRST = (Verdict.HARMFUL, Verdict.NOT_ESTABLISHED, Verdict.PARTIAL, Verdict.SUPPORTED)


def analyse(config: Config, trials: list[dict[str, Any]]) -> dict[str, Any]:
    """The claim is that the lifted model beats every baseline in prediction and in planning.

    So the verdict is the weakest of those six, and cannot be SUPPORTED if a network fails the control.
    """
    names = list(trials[0]["scores"])
    errors = {name: np.stack([trial["scores"][name]["mse"] for trial in trials]) for name in names}
    returns = {name: np.array([trial["scores"][name]["return"] for trial in trials]) for name in names}

    def gains_over(name: str, model: str = LIFTED) -> dict[str, Gain]:
        # Errors span orders of magnitude, so a prediction gain is a difference of logarithms.
        logarithms = (np.log10(errors[method][:, -1]) for method in (name, model))
        planning = paired_gain(returns[name], returns[model], higher_is_better=True)
        return {"prediction": paired_gain(*logarithms), "planning": planning}

    gains = {name: gains_over(name) for name in (*BASELINES, *ABLATIONS)}
    shares = {name: errors[name][:, 0] / errors[CONSTANT][:, 0] for name in NETWORKS}
    control = {
        name: {
            "failing_seeds": np.compress(shares[name] > TRAINED_ERROR_SHARE, config.seeds).tolist(),
            "worst_test_share": shares[name].max(),
            "worst_training_share": max(
                t["training_mse"][name] / t["training_mse"][CONSTANT] for t in trials
            ),
        }
        for name in NETWORKS
    }
    trained = not any(check["failing_seeds"] for check in control.values())
    verdicts = {
        name: {task: gain.verdict(trained or name not in NETWORKS) for task, gain in tasks.items()}
        for name, tasks in gains.items()
    }
    claimed = (verdict for name in BASELINES for verdict in verdicts[name].values())
    return {
        "verdict": min(claimed, key=_WEAKEST_FIRST.index),
        "verdicts": verdicts,
        "gains": gains,
        "unclipped_gains": {name: gains_over(name, "no clip") for name in UNCLIPPED_RIVALS},
        "control": control,
        "mse": {
            name: {steps: bootstrap(errors[name][:, steps - 1]) for steps in sorted(config.horizons)}
            for name in names
            if name != TRUE
        },
        "return": {name: bootstrap(returns[name]) for name in names},
        "gap_to_ceiling": {name: bootstrap(returns[TRUE] - returns[name]) for name in names if name != TRUE},
        "plan_milliseconds": {
            name: np.median([trial["plan_milliseconds"][name] for trial in trials])
            for name in trials[0]["plan_milliseconds"]
        },
        "bound": _summarise_bounds([trial["bound"] for trial in trials]),
        "per_seed": {seed: trial["scores"] for seed, trial in zip(config.seeds, trials, strict=True)},
    }


def _summarise_bounds(checks: list[dict[str, Any]]) -> dict[str, Any]:
    figures = ("fitted_radius", "radius", "operator_norm")
    return {
        **{name: bootstrap([check[name] for check in checks]) for name in figures},
        "share_broken": {
            name: bootstrap([check["share_broken"][name] for check in checks]) for name in ("radius", "norm")
        },
    }
