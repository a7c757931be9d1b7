"""The study's report."""

from collections.abc import Mapping
from typing import Any

import torch

from pyvox.evaluate.statistics import Verdict
from pyvox.model.carrier import SITES
from pyvox.report import Picture, Report, Section, plots
from pyvox.studies.static import few_scenes_notice, plot_validation
from pyvox.studies.streaming import TrainedModel
from pyvox.studies.trajectories.config import NO_WRITES, RESIDUAL, TRACKS
from pyvox.studies.trajectories.diagnostics import CONTINUATION, FIRST, SEARCHES, SECOND
from pyvox.studies.trajectories.verdict import CHOSEN, COST_AIM, GAIN_AIM, OrderFinding, WritesFinding

QUESTION = "Do fast-weight writes improve held-out depth, and does it matter which are made in what order?"
ANSWERS = {
    Verdict.SUPPORTED: "Residual writes improve held-out depth.",
    Verdict.PARTIAL: "Residual writes improve held-out depth on average, but fail the gate or a control.",
    Verdict.HARMFUL: "Residual writes make held-out depth worse.",
    Verdict.NOT_ESTABLISHED: "Residual writes are not shown to improve held-out depth.",
}
FIGURES = {
    "absrel": "AbsRel",
    "rmse": "RMSE",
    "normal_error": "Normals (°)",
    "f_score": "F-score",
    "psnr": "PSNR",
}
FIGURES |= {"opacity": "Opacity", "out_of_bounds": "Out of bounds", "failure_rate": "Failures"}


def write_report(
    results: Mapping[str, Any], trained: Mapping[str, list[TrainedModel]], pictures: Mapping[str, list[Any]]
) -> Report:
    first: WritesFinding = next(iter(results["writes"].values()))
    answer = [ANSWERS[first.verdict], _aims(first)]
    for name, what in (
        ("opportunity", "Switching actions beats a fixed one"),
        ("history", "History changes the best action"),
    ):
        if results["order"]:
            verdicts = ", ".join(f"{getattr(each, name)} for {arm}" for arm, each in results["order"].items())
            answer.append(f"{what}: {verdicts}.")
    notices = [few_scenes_notice(len(results["test_scenes"]))]
    if unfinished := [name for name, each in results["training"].items() if each["still_improving"]]:
        notices.append(f"Still improving when training stopped: {', '.join(unfinished)}.")
    interval = f"Gain in AbsRel over OFF: {first.rules[RESIDUAL].against_off:.4f}"
    report = Report(
        "Trajectories", QUESTION, " ".join(answer), interval, first.verdict, " ".join(notices).strip()
    )
    for track, finding in results["writes"].items():
        _writes(report.section(f"Writes: {TRACKS[track]}"), track, finding, results)
    _pictures(report.section("Held-out views"), results["test_scenes"], pictures)
    for arm, order in results["order"].items():
        _searches(report.section(f"Schedules and searches: {arm}"), order, results["search_cost"][arm])
        _order(report.section(f"Order and history: {arm}"), order)
    _agreement(report.section("Agreement between two streams"), results["summary"])
    section = report.section("Training")
    plot_validation(
        section,
        {name: [each.unrolled for each in runs] for name, runs in trained.items()},
        "Validation error",
    )
    access = results["label_access"]
    section.table(
        ["Track", *next(iter(access.values()))],
        [[track, *stages.values()] for track, stages in access.items()],
        "What each stage reads. Nothing is pretrained; the architecture was designed with depth scores in view.",
    )
    return report


def _aims(finding: WritesFinding) -> str:
    cost = f"{finding.cost_share:.0%} of their work (aim: {COST_AIM:.0%})"
    if finding.gain_share is None:
        return f"Gradient steps show no gain to compare with; residual writes take {cost}."
    return (
        f"They reach {finding.gain_share:.0%} of the gain of gradient steps (aim: {GAIN_AIM:.0%}) at {cost}."
    )


def _writes(section: Section, track: str, finding: WritesFinding, results: Mapping[str, Any]) -> None:
    section.text(f"{ANSWERS[finding.verdict]} {_aims(finding)}")
    gains = {f"{rule} over its own OFF": each.against_off for rule, each in finding.rules.items()}
    gains |= {
        f"{rule} over a carrier trained without writes": each.against_no_writes
        for rule, each in finding.rules.items()
        if each.against_no_writes != each.against_off
    }
    section.gains(
        gains,
        "Gain in AbsRel",
        "Each rule writes at every step, with the action chosen on validation scenes.",
    )
    section.table(
        ["Rule", "Chosen, by seed", "Work of a write", "Work of a step without one", "Verdict"],
        [
            [
                rule,
                _choices(results["selection"][f"{track}-{rule}"]),
                each.write_work,
                each.step_work,
                each.verdict,
            ]
            for rule, each in finding.rules.items()
        ],
        "Work units. A write includes reading the scene again; a backward pass counts as twice its forward pass.",
    )
    section.gains(
        {
            f"{rule} at {site}": gain
            for rule, each in finding.rules.items()
            for site, gain in each.by_site.items()
        },
        "Gain in AbsRel over the same model's OFF",
        "Each site written alone. Gradient steps keep the size that was chosen for their best action.",
    )
    section.table(
        ["Rule", "Schedule", *FIGURES.values(), "Wrong scene's AbsRel"],
        [
            [
                rule,
                name,
                figures["absrel"],
                *(_mean(figures.get(key)) for key in [*FIGURES, "wrong scene"][1:]),
            ]
            for rule in (NO_WRITES, *finding.rules)
            for name, figures in results["summary"][f"{track}-{rule}"].items()
        ],
    )


def _choices(by_seed: list[dict[str, Any]]) -> str:
    keys = ("action", "rate", "steps", "timetable")
    return " / ".join("; ".join(f"{key} {each[key]}" for key in keys if key in each) for each in by_seed)


def _mean(interval: Any) -> float | None:
    return interval and interval.mean


def _pictures(section: Section, scenes: list[str], pictures: Mapping[str, list[Any]]) -> None:
    rows = {}
    for index, shown in enumerate(pictures[NO_WRITES]):
        truth = shown["truth"]
        depths = {rule: each[index]["depths"][CHOSEN] for rule, each in pictures.items() if rule != NO_WRITES}
        row = {"Colour": Picture.color(shown["color"]), "Truth": Picture.depth(truth)}
        for name, depth in ({"no writes": shown["depths"]["off"]} | depths).items():
            error = torch.where(truth > 0, (depth - truth).abs() / truth, torch.nan).nanmean()
            row[name] = Picture.depth(depth, f"AbsRel {error:.3f}")
        rows[f"test episode {index + 1}"] = row
    section.pictures(
        rows, f"The first query of the first episodes, from {scenes[0]} on, under the first seed."
    )


def _searches(section: Section, finding: OrderFinding, cost: Mapping[str, int]) -> None:
    figures = finding.figures
    section.text(
        f"A timetable chosen on validation scenes beats the chosen fixed action: {finding.timetable}. "
        f"Switching per scene beats a fixed action per scene, on a query that had no say: {finding.opportunity}. "
        f"An effect counts from {finding.margin:.4f} AbsRel.",
        "The searches read the test labels and keep the fixed actions, so they cannot lose to them. They show what "
        "was reached: not a deployable method, and not an upper bound. "
        f"They made {cost['evaluations']:,} evaluations; shared prefixes took {cost['replayed_steps']:,} steps.",
    )
    section.gains(finding.gains, "Gain in AbsRel")
    section.table(
        ["Search", "AbsRel", "Switches in the winner"],
        [
            ["OFF", figures["off"], None],
            *([name, figures[name], figures[f"{name} switches"].mean] for name in SEARCHES),
            ["best of all", figures["best found"], None],
        ],
        "The three searches with switches have the same number of evaluations, or as many as their family allows.",
    )


def _order(section: Section, finding: OrderFinding) -> None:
    figures = finding.figures
    schedules = {"preset": f"{FIRST}, then {SECOND}", "winner": "each scene's winner (selected for success)"}
    section.table(
        ["Schedule", "Order", "Rise in AbsRel", "Its size"],
        [
            [label, order, figures[f"{key} {order}"], figures[f"size of {key} {order}"].mean]
            for key, label in schedules.items()
            for order in ("reversed", "permuted")
        ],
        "The same frames and actions, with every write computed again. Frames also meet other actions.",
    )
    section.table(
        ["Site", "Cosine with a gradient step"],
        [[site, figures[f"alignment {site}"]] for site in SITES],
        "The rule's increment for the middle frame, after no writes.",
    )
    contrasts = {
        "packet": f"One seen frame: {FIRST} then {SECOND}, against the reverse",
        "prefix": f"A history of {FIRST} against one of {SECOND}, both followed by {CONTINUATION}",
    }
    section.table(
        ["Contrast", "Fast weights differ by", "Depth differs by", "Difference in AbsRel", "Its size"],
        [
            [
                label,
                *(figures[f"{key} {each}"] for each in ("weights", "depth", "error")),
                figures[f"size of {key} error"].mean,
            ]
            for key, label in contrasts.items()
        ],
        "The first two are relative differences.",
    )
    section.text(
        f"History changes the advantage of {FIRST} over {SECOND} by more than {finding.margin:.4f}: {finding.history}. "
        f"It changes which is better in {figures['gamma flips'].mean:.0%} of episodes. "
        f"The sham, swap and replay {'close' if finding.interventions_close else 'DO NOT close'} as they must."
    )
    meanings = {
        "natural": "Γ of the two histories",
        "sham": "their own weights copied back: must equal Γ",
        "swap": "each given the other's weights: must equal −Γ",
        f"reset {FIRST}": "that site set to 0 in both",
        f"reset {SECOND}": "that site set to 0 in both",
        "replay": "a reset history minus a replay without writes: must be 0",
    }
    sizes = {name: figures[f"size of gamma {name}"] for name in meanings}
    section.plot(plots.intervals(sizes, "|Γ| in AbsRel", reference=finding.margin), "The line is the margin.")
    section.table(
        ["Intervention", "Meaning", "Γ", "|Γ|"],
        [[name, meaning, figures[f"gamma {name}"], sizes[name]] for name, meaning in meanings.items()],
    )


def _agreement(section: Section, summary: Mapping[str, Any]) -> None:
    section.text(
        "Two streams share the first frame alone, which places their box. Dis is their disagreement and Err their "
        "error, where both see the surface. Low Dis with high Err means that both are wrong alike."
    )
    keys = ("disagreement", "common_error", "common_share", "absrel")
    for pairing in ("interleaved", "early and late"):
        section.table(
            ["Arm", "Schedule", "Dis", "Err", "Share seen by both", "AbsRel, all pixels"],
            [
                [arm, name, *(_mean(figures[f"{pairing} {key}"]) for key in keys)]
                for arm, by_schedule in summary.items()
                for name, figures in by_schedule.items()
                if f"{pairing} absrel" in figures
            ],
            f"Frames shared out as {pairing}.",
        )
