"""The study's report: six plates, the ablations, the error bound and the baselines' training."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pyvox.evaluate.statistics import Verdict, bootstrap
from pyvox.report import Report, Section, plots
from pyvox.studies.world_model.analysis import TRAINED_ERROR_SHARE
from pyvox.studies.world_model.hovercraft import STATE_SIZE
from pyvox.studies.world_model.protocol import ABLATIONS, BASELINES, LIFTED, NETWORKS, TRUE, Config

COMPARED = (LIFTED, *BASELINES)
_OPENINGS = {
    Verdict.SUPPORTED: "Yes.",
    Verdict.PARTIAL: "Only in part.",
    Verdict.NOT_ESTABLISHED: "That is not established.",
    Verdict.HARMFUL: "No.",
}


def write_up(config: Config, results: dict[str, Any], first_trial: dict[str, Any]) -> Report:
    report = _opening(config, results)
    section = report.section("I. The model")
    section.plot(
        _diagram(config), "One decision. The planner sees the real craft only through its current state."
    )
    _prediction(report.section("II. Prediction"), config, results)
    _planning(report.section("III. Planning"), config, results)
    report.section("IV. Imagined paths").plot(
        _paths(first_trial["paths"]),
        f"Seed {config.seeds[0]}: every model gets the same start (the dot) and the same "
        f"{len(first_trial['paths'][TRUE]) - 1} PD actions, with no correction on the way.",
    )
    report.section("V. Cost").plot(
        plots.bars(results["plan_milliseconds"], "Milliseconds per plan on the CPU"),
        "Imagining and scoring all candidates: the fastest of 30 calls, then the median over seeds. "
        "The networks run in torch and the others in NumPy; at this size, call overhead counts for much.",
    )
    steps = sorted(config.horizons)[len(config.horizons) // 2]
    report.section("VI. Error beside return").plot(_error_beside_return(results, steps), "One dot per seed.")
    _ablations(report.section("Ablations"), config, results)
    _bound(report.section("The error bound"), config, results, first_trial["bound"])
    _training(report.section("Baseline training"), config, results)
    return report


def _opening(config: Config, results: dict[str, Any]) -> Report:
    def standing(task: str) -> str:
        gains = {name: results["gains"][name][task] for name in BASELINES}
        groups = {
            "beats": [name for name, gain in gains.items() if gain.above_zero],
            "loses to": [name for name, gain in gains.items() if gain.below_zero],
            "cannot be told from": [
                name for name, gain in gains.items() if not (gain.above_zero or gain.below_zero)
            ],
        }
        return ", but ".join(f"{verb} {' and '.join(names)}" for verb, names in groups.items() if names)

    longest = max(config.horizons)
    rival = max(BASELINES, key=lambda name: results["return"][name].mean)
    ratio = results["mse"][LIFTED][longest].mean / results["mse"][rival][longest].mean
    return Report(
        "A gated, lifted linear world model",
        "Does a linear model in lifted coordinates, with its spectral radius clipped, predict and plan "
        "better than constant velocity, an MLP and a GRU?",
        f"{_OPENINGS[results['verdict']]} Predicting {longest} steps ahead, it {standing('prediction')}. "
        f"In planning, it {standing('planning')}.",
        f"Over {len(config.seeds)} seeds, its return minus that of the best baseline ({rival}) is "
        f"{results['gains'][rival]['planning']:.1f}. "
        f"Its mean {longest}-step error is {ratio:,.1f} times that baseline's.",
        results["verdict"],
        " ".join(
            _control_notice(name, check)
            for name, check in results["control"].items()
            if check["failing_seeds"]
        ),
    )


def _control_notice(name: str, check: dict[str, Any]) -> str:
    cause = (
        "It fits its training data, so the cause is generalisation."
        if check["worst_training_share"] <= TRAINED_ERROR_SHARE
        else f"It is undertrained: raise {name.lower()}.steps."
    )
    seeds = ", ".join(map(str, check["failing_seeds"]))
    return f"The {name} misses its accuracy control on seed {seeds}, which favours the lifted model. {cause}"


def _prediction(section: Section, config: Config, results: dict[str, Any]) -> None:
    seeds, steps = results["per_seed"].values(), range(1, max(config.horizons) + 1)
    series = {
        name: (steps, [bootstrap([s[name]["mse"][k - 1] for s in seeds]) for k in steps]) for name in COMPARED
    }
    section.plot(
        plots.curves(series, "Open-loop steps", "State MSE", log_y=True),
        "From every start in the test episodes. Bands and brackets are 95% intervals over seeds.",
    )
    section.table(
        ["Model", *(f"MSE at {k}" for k in sorted(config.horizons))],
        [[name, *results["mse"][name].values()] for name in COMPARED],
    )
    section.gains(
        {f"lifted against {name}": results["gains"][name]["prediction"] for name in BASELINES},
        f"Gain in log₁₀ MSE at {steps[-1]} steps",
        "Right of the line, the lifted model is better; one unit is a factor of ten. One dot per seed.",
    )


def _planning(section: Section, config: Config, results: dict[str, Any]) -> None:
    section.text(
        f"The return sums minus the distance to the beacon and a speed penalty over "
        f"{config.episode_steps} steps. All models share the planner, the starts and the candidates. "
        "Constant velocity ignores actions, so it flies at random. "
        "The true dynamics show what a perfect model gives this planner."
    )
    returns = {name: results["return"][name] for name in (*COMPARED, TRUE)}
    section.plot(plots.intervals(returns, "Return (higher is better)", reference=returns[TRUE].mean))
    section.table(
        ["Model", "Return", "Short of the true dynamics by"],
        [[name, value, results["gap_to_ceiling"].get(name)] for name, value in returns.items()],
    )
    section.gains(
        {f"lifted against {name}": results["gains"][name]["planning"] for name in BASELINES}, "Gain in return"
    )


def _ablations(section: Section, config: Config, results: dict[str, Any]) -> None:
    longest = max(config.horizons)
    section.text(
        "A positive gain means that the full model beats the ablated one, so the removed part helps."
    )
    section.table(
        ["Model", f"MSE at {longest}", "Return", "Full model in prediction", "Full model in planning"],
        [
            [name, results["mse"][name][longest], results["return"][name]]
            + [results["verdicts"].get(name, {}).get(task) for task in ("prediction", "planning")]
            for name in (LIFTED, *ABLATIONS)
        ],
    )
    for task, label in (
        ("prediction", f"Gain in log₁₀ MSE at {longest} steps"),
        ("planning", "Gain in return"),
    ):
        section.plot(plots.differences({name: results["gains"][name][task] for name in ABLATIONS}, label))
    section.table(
        ["Unclipped model against", f"Gain in log₁₀ MSE at {longest} steps", "Gain in return"],
        [[name, *gains.values()] for name, gains in results["unclipped_gains"].items()],
        "Exploratory: these comparisons are no part of the verdict.",
    )


def _bound(section: Section, config: Config, results: dict[str, Any], first: dict[str, Any]) -> None:
    section.text(
        "If every one-step residual in lifted coordinates is at most ε, the error after k steps is at most "
        "ε Σ ‖Aⁱ‖, summed over i < k. The geometric series ε (1 − ρᵏ) / (1 − ρ) puts the spectral radius "
        "ρ for the norm, and is not guaranteed when the norm is larger. "
        "Here ε is each test window's largest residual."
    )
    bound, steps = results["bound"], range(1, max(config.horizons) + 1)
    section.table(
        ["Figure", "Mean over seeds"],
        [
            ["Spectral radius as fitted", bound["fitted_radius"]],
            ["Spectral radius after clipping", bound["radius"]],
            ["Operator norm after clipping", bound["operator_norm"]],
            ["Share of windows above the geometric series", bound["share_broken"]["radius"]],
            ["Share of windows above the sum of norms", bound["share_broken"]["norm"]],
        ],
    )
    series = {
        "largest measured error": (steps, first["worst_error"]),
        "geometric series": (steps, first["bounds"]["radius"]),
        "sum of norms": (steps, first["bounds"]["norm"]),
    }
    section.plot(
        plots.curves(series, "Open-loop steps", "Lifted error ÷ ε", log_y=True), f"Seed {config.seeds[0]}."
    )


def _training(section: Section, config: Config, results: dict[str, Any]) -> None:
    series = {
        name: (
            runs[0]["steps"],
            [bootstrap(row) for row in np.transpose([run["validation_mse"] for run in runs])],
        )
        for name, runs in results["training"].items()
    }
    section.plot(plots.curves(series, "Optimiser steps", "Open-loop validation MSE", log_y=True))
    section.table(
        ["Network", "On the test set", "On the training set"],
        [[name, c["worst_test_share"], c["worst_training_share"]] for name, c in results["control"].items()],
        "One-step MSE as a share of constant velocity's, on the worst seed. "
        f"The control asks for at most {TRAINED_ERROR_SHARE} on the test set.",
    )
    runs = {"as set": results["per_seed"][config.seeds[0]], "doubled": results["trained_twice_as_long"]}
    section.table(
        ["Network", "Training steps", f"MSE at {max(config.horizons)}", "Return"],
        [
            [name, length, scores[name]["mse"][-1], scores[name]["return"]]
            for name in NETWORKS
            for length, scores in runs.items()
        ],
        f"Seed {config.seeds[0]}. A falling learning rate flattens any curve, "
        "so a longer run is the test of convergence.",
    )


def _diagram(config: Config) -> Figure:
    shooting = config.shooting
    boxes = {
        (0, 1): f"Observe\n{STATE_SIZE} coordinates",
        (1, 1): f"Lift\n{STATE_SIZE} + {config.features} gated features",
        (2, 1): f"ψ′ = Aψ + Ba + c\nradius at most {config.max_radius}",
        (2, 0): f"Imagine\n{shooting.candidates} plans × {shooting.horizon} steps",
        (1, 0): "Choose\nthe best imagined return",
        (0, 0): "Act\nthe first step only",
    }
    figure, axes = plots.figure(size=(7.5, 2.2))
    axes.set(xlim=(-0.45, 2.45), ylim=(-0.4, 1.4))
    axes.set_axis_off()
    style = {"boxstyle": "round,pad=0.6", "facecolor": "#f3f7fb", "edgecolor": plots.PALETTE[0]}
    places = np.array(list(boxes), dtype=float)
    for place, following, text in zip(places, np.roll(places, -1, axis=0), boxes.values(), strict=True):
        axes.text(*place, text, ha="center", va="center", bbox=style)
        tail, head = (place + share * (following - place) for share in (0.42, 0.6))
        axes.annotate("", head, tail, arrowprops={"arrowstyle": "-|>"})
    return figure


def _paths(paths: dict[str, np.ndarray]) -> Figure:
    figure, axes = plots.figure(size=(7.5, 4.2))
    axes.plot(*paths[TRUE].T, color="#c8cbd0", linewidth=6, label=TRUE)
    for name, color, dashes in zip(COMPARED, plots.PALETTE, ("--", "--", "-.", ":"), strict=False):
        axes.plot(*paths[name].T, linestyle=dashes, color=color, label=name)
    axes.plot(*paths[TRUE][0], "o", color="#222222")
    axes.set(xlabel="x (m)", ylabel="y (m)")
    axes.set_aspect("equal", adjustable="datalim")
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _error_beside_return(results: dict[str, Any], steps: int) -> Figure:
    seeds = results["per_seed"].values()
    points = {
        name: ([seed[name]["mse"][steps - 1] for seed in seeds], [seed[name]["return"] for seed in seeds])
        for name in COMPARED
    }
    figure = plots.scatter(
        points, f"State MSE at {steps} steps (lower is better)", "Return (higher is better)"
    )
    figure.axes[0].set_xscale("log")
    return figure
