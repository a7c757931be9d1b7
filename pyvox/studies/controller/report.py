"""The study's page."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyvox.evaluate.statistics import Verdict
from pyvox.model.streaming import ACTIONS
from pyvox.report import Picture, Report, Section, plots
from pyvox.studies.controller.config import LONGER, MAIN, RESIDUAL
from pyvox.studies.controller.diagnostics import INTERVENTIONS, ORDERINGS
from pyvox.studies.controller.outside import CONSTANT, GRID_UNLIMITED
from pyvox.studies.static import few_scenes_notice, plot_validation, still_improving
from pyvox.studies.streaming import TrainedModel

LABELS = {
    "off": "B0 no writes",
    **{action: f"B1 always {action}" for action in ACTIONS[1:]},
    "timetable": "B2 best timetable",
    "fixed": "best fixed policy",
    "frame": "B3 sees the frame",
    "state": "B4 sees the state too",
    "feedback withheld": "B4 charged for feedback",
    "one-step": "B5 feedback, one step",
    "controller": "B6 feedback, long horizon",
    "colour-greedy": "RGB-greedy",
}
ANSWERS = {
    Verdict.SUPPORTED: "Yes. The controller has a lower depth error than the best fixed policy.",
    Verdict.PARTIAL: "Partly. The controller is better on average, but the gain does not pass the gate.",
    Verdict.HARMFUL: "No. The controller is worse than the best fixed policy.",
    Verdict.NOT_ESTABLISHED: "That is not shown. The controller and the best fixed policy cannot be told apart.",
}
FIGURES = {
    "absrel": "AbsRel",
    "rmse": "RMSE",
    "normal_error": "Normal error",
    "chamfer": "Chamfer",
    "f_score": "F-score",
    "psnr": "PSNR",
    "opacity": "Opacity",
    "failure_rate": "Failures",
    "work": "Work units",
    "seconds": "Seconds",
}
GAIN = "Gain in AbsRel"
Results = Mapping[str, Any]


def write_report(
    results: Results, trained: Mapping[str, Sequence[TrainedModel]], views: Mapping[str, Mapping[str, Any]]
) -> Report:
    gain, found = results["controller_against"]["fixed"], results["verdict"]
    notices = [few_scenes_notice(len(results["test_scenes"][MAIN]))]
    if rushed := [name for name, runs in trained.items() if still_improving([run.unrolled for run in runs])]:
        notices.append(f"These models may need longer training: {', '.join(rushed)}.")
    report = Report(
        "A learned controller of fast-weight writes",
        "Does choosing each frame's write from feedback beat the best fixed policy, at the same budget?",
        ANSWERS[found],
        "" if gain is None else f"{GAIN}: {gain:.4f}",
        found,
        " ".join(filter(None, notices)),
    )
    decisions = report.section("Decisions")
    decisions.table(
        ["Goal", "Question", "Verdict", "What follows"],
        [[goal, *each.values()] for goal, each in results["decisions"].items()],
        "A1 and A2 belong to the representation study, and B2 to the trajectories study.",
    )
    _policies(report.section("Policies at equal budgets"), results)
    _outside(report.section("Outside baselines"), results, views)
    _hindsight(report.section("Diagnostics that read the labels"), results)
    _behaviour(report.section("What the policies do"), results)
    _matrix(report.section("Readout × writes"), results)
    _repeats(report.section("Repeats"), results)
    _training(report.section("Training and selection"), results, trained)
    return report


def _label(method: str) -> str:
    return LABELS.get(method, method)


def _gains(section: Section, gains: Mapping[str, Any], caption: str) -> None:
    if defined := {name: gain for name, gain in gains.items() if gain is not None}:
        section.gains(defined, GAIN, caption)


def _figures(section: Section, table: Mapping[str, Any], methods: Sequence[str], caption: str) -> None:
    rows = [[_label(m), *(getattr(table[m].get(name), "mean", None) for name in FIGURES)] for m in methods]
    section.table(["Method", *FIGURES.values()], rows, caption)


def _policies(section: Section, results: Results) -> None:
    tables = {label: table for label, table in results["summary"][MAIN].items() if label != RESIDUAL}
    section.text(
        "Every policy in a table has the same cap on its total work, and pays for its own feedback. A budget "
        "of 50% leaves B6 half of what writing both sites at every step would cost. A policy that does not "
        "fit is left out. The best fixed policy is the fixed action or timetable that did best on validation.",
        f"{tables[results['budget']]['off']['out_of_bounds'].mean:.0%} of the true points lie outside the box "
        "that the warm-up fixed. They stay in every error.",
    )
    gains = {f"against {_label(name)}": gain for name, gain in results["controller_against"].items()}
    _gains(
        section, gains, f"B6's gain at the {results['budget']} budget; against RGB-greedy, at the ample one."
    )
    for label, table in tables.items():
        caption = f"Budget {label}: {results['budgets'][label]:,} work units."
        _figures(section, table, [method for method in LABELS if method in table], caption)
    points = {}
    for method in ("off", "all", "fixed", "frame", "state", "one-step", "controller", "colour-greedy"):
        rows = [table[method] for table in tables.values() if method in table]
        points[_label(method)] = (
            [row["work"].mean / 1e6 for row in rows],
            [row["absrel"].mean for row in rows],
        )
    section.plot(
        plots.scatter(points, "Work spent (million units)", "AbsRel"), "Quality against cost, by budget."
    )


def _outside(section: Section, results: Results, views: Mapping[str, Mapping[str, Any]]) -> None:
    section.text(
        "These get all of an episode's frames at once and answer only at its end, so no warm-up box limits "
        "them. Work units of different ops take different times. Saved predictions have no measured cost."
    )
    for name, table in results["outside"].items():
        table = table | {"controller": results["summary"][name][results["budget"]]["controller"]}
        _figures(section, table, list(table), f"Test set: {name}.")
    gains = results["controller_against_outside"][MAIN]
    _gains(section, {f"against {name}": gain for name, gain in gains.items()}, "B6's gain.")
    grid = {}
    for name, view in views.items():
        depths = {
            _label(k): Picture.depth(v)
            for k, v in view.items()
            if k not in ("color", CONSTANT, GRID_UNLIMITED)
        }
        grid[name] = {"colour": Picture.color(view["color"])} | depths
    section.pictures(grid, "The first test episodes' first query.")


def _hindsight(section: Section, results: Results) -> None:
    figures, hindsight = results["diagnostics"], results["hindsight"]
    section.text("None of these can be deployed. The search has B6's allowance for writes, and is finite.")
    rows = [
        ["D0 best fixed action per scene: AbsRel", hindsight["best action per scene"]],
        ["D1 best trajectory found: AbsRel", hindsight["search"]],
        ["D1's gain over the best fixed policy", results["search_against_fixed"]],
        ["Search-to-policy gap (B6 − D1)", results["search_to_policy_gap"]],
        ["B6's branch regret", figures["regret"]],
        ["Branch regret of a random feasible action", figures["regret at random"]],
    ]
    section.table(["Figure", "Mean and interval"], rows)
    section.table(
        ["Actions ranked by", "Rank correlation with held-out depth"],
        [[name, figures[name]] for name in ORDERINGS],
        "Do colour and geometry rank the four actions alike? Spearman's correlation at each of B6's states.",
    )
    section.table(
        ["Controller", *INTERVENTIONS],
        [
            [_label(n), *(figures[f"{n}: {kind}"] for kind in INTERVENTIONS)]
            for n in ("frame", "state", "controller")
        ],
        "The share of choices that change when the past is replaced. B3's row and the sham must be 0.",
    )


def _behaviour(section: Section, results: Results) -> None:
    table, limits = results["summary"][MAIN][results["budget"]], results["cost_of_switch_limits"]
    columns = ["switches", *(f"share {action}" for action in ACTIONS)]
    section.table(
        ["Policy", *columns, "AbsRel above B6's"],
        [
            [_label(method), *(figures[name].mean for name in columns), limits.get(method)]
            for method, figures in table.items()
            if method not in (*ACTIONS, "common")
        ],
    )
    plotted = {
        "before": ("AbsRel before the update", "Each new frame, predicted from the old state."),
        "forgetting": (
            "Rise in AbsRel",
            "Forgetting: each frame's error at the end, minus just after its step.",
        ),
    }
    for figure, (axis, caption) in plotted.items():
        series = {}
        for policy, curves in results["curves"].items():
            defined = {step: each for step, each in enumerate(curves[figure], 1) if each is not None}
            series[_label(policy)] = list(defined), list(defined.values())
        section.plot(plots.curves(series, "Step", axis), caption)


def _matrix(section: Section, results: Results) -> None:
    section.text(
        "Each row has its own carrier and controller. The residual readout adds parameters and work, so its "
        "budget for the same share of writes is larger. The interaction is the fixed readout's dynamic gain "
        "minus the residual readout's, both over one common schedule."
    )
    for name, matrix in results["matrix"].items():
        section.table(
            ["Readout", "No writes", "Common schedule", "Own best fixed policy", "Controller"],
            [[row, *(cell.mean for cell in cells.values())] for row, cells in matrix["cells"].items()],
            f"AbsRel at an {name}.",
        )
        rows = [["Fixed against residual readout, no writes", matrix["readout_without_writes"]]]
        rows += [
            [f"Schedule against no writes, {row}", each] for row, each in matrix["writes_against_off"].items()
        ]
        rows += [
            [f"Controller against schedule, {k}", each]
            for k, each in matrix["controller_against_common"].items()
        ]
        section.table(["Comparison", GAIN], [*rows, ["Interaction", matrix["interaction"]]])


def _repeats(section: Section, results: Results) -> None:
    if LONGER not in results["repeats"]:
        section.text("No test scan is long enough for the longer episodes, so that repeat did not run.")
    rows = []
    for name, gains in results["repeats"].items():
        table = results["summary"][name][results["budget"]]
        errors = [table[method]["absrel"] for method in ("off", "fixed", "controller")]
        rows.append([name, errors[0].count, *(each.mean for each in errors), *gains.values()])
    header = [
        "Setting",
        "Scenes",
        "No writes",
        "Best fixed",
        "B6",
        "Fixed against no writes",
        "B6 against fixed",
    ]
    section.table(
        header, rows, "AbsRel, and gains. Longer episodes and scans reuse the main model and its choices."
    )
    section.table(
        ["Budget", *header[-2:]], [[label, *gains.values()] for label, gains in results["by_budget"].items()]
    )


def _training(section: Section, results: Results, trained: Mapping[str, Sequence[TrainedModel]]) -> None:
    plot_validation(
        section,
        {name: [run.static for run in runs] for name, runs in trained.items()},
        "AbsRel, before unrolling",
    )
    plot_validation(
        section, {name: [run.unrolled for run in runs] for name, runs in trained.items()}, "AbsRel, unrolled"
    )
    section.table(
        ["Model / seed", "Controller", "Labelled states", "Scored branch steps", "Unexplained on validation"],
        [
            [key, _label(name), each["labelled states"], each["scored branch steps"], share]
            for key, each in results["teaching"].items()
            for name, share in each["unexplained"].items()
        ],
        "Offline cost, apart from every budget. An unexplained share of 1 is no better than valuing all alike.",
    )
    section.table(
        ["Model / budget / seed", "Best fixed policy", "Best timetable", "Common schedule"],
        [[key, *map(each.get, ("fixed", "timetable", "common"))] for key, each in results["chosen"].items()],
    )
