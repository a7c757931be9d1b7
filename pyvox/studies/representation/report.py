"""The study's report."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyvox.evaluate.statistics import Verdict
from pyvox.report import Report, Section, plots
from pyvox.studies.representation import config as names
from pyvox.studies.representation.capacity import FIT_LABELS
from pyvox.studies.representation.config import COLOR_INPUT, DEPTH_INPUT, RGB_ONLY, TRACK_LABELS, method_name
from pyvox.studies.representation.scoring import AUDIT, INSIDE, INTERVENTIONS, OVERLAPS, WRONG_SCENE
from pyvox.studies.representation.verdict import TrackFindings
from pyvox.studies.static import Trained, few_scenes_notice, plot_validation
from pyvox.studies.static_references import OPTIMAL_CONSTANT, REFERENCE_LABELS, REPROJECTION
from pyvox.studies.static_report import (
    AGREEMENT,
    METRICS,
    Views,
    mean_of,
    show_depths,
    show_gains,
    show_means,
)

QUESTION = (
    "Does one shared scene state, read by a fixed renderer, predict new views better than a predictor "
    "that learns from the query?"
)
READOUT_WORDS = {
    Verdict.SUPPORTED: ("Yes.", "beats"),
    Verdict.PARTIAL: ("In part.", "fails the gate or a control, but on average beats"),
    Verdict.HARMFUL: ("No.", "loses to"),
    Verdict.NOT_ESTABLISHED: ("Not shown.", "cannot be told from"),
}
STATE_WORDS = {
    Verdict.SUPPORTED: "holds its scene's geometry",
    Verdict.PARTIAL: "beats a context-free grid, but fails the gate or a control",
    Verdict.HARMFUL: "is worse than a context-free grid",
    Verdict.NOT_ESTABLISHED: "cannot be told from a context-free grid",
}

Details = Mapping[str, Any]


def write_report(
    found: Mapping[str, TrackFindings],
    details: Details,
    trained: Mapping[str, Sequence[Trained]],
    views: Views,
) -> Report:
    main, second = found[COLOR_INPUT], found[DEPTH_INPUT]
    assert main.readout_status and main.rival
    answer = (
        f"{READOUT_WORDS[main.readout_status][0]} From colour, {_sentence(main)} "
        f"In the second arm, with depth input, {_sentence(second)}"
    )
    gain = main.gains[main.rival]
    interval = f"Gain in AbsRel over the {main.rival} predictor, from colour: {gain:.3f}." if gain else ""
    report = Report(
        "Representation", QUESTION, answer, interval, main.readout_status, _notice(found, details)
    )
    _answers(report.section("The answers"), found)
    for track, title in ((COLOR_INPUT, "Colour input"), (DEPTH_INPUT, "Second arm: depth input")):
        _accuracy(report.section(f"{title}: accuracy"), track, found[track], details, views)
        _agreement(report.section(f"{title}: two contexts"), track, found[track], details)
        _counter_examples(report.section(f"{title}: counter-examples"), track, details)
    _capacity(report.section("What the grid can hold"), details)
    _rgb_only(report.section("RGB-only track"), found[RGB_ONLY], details, views)
    _training(report.section("Training and cost"), details, trained)
    return report


def _sentence(found: TrackFindings) -> str:
    assert found.readout_status
    return (
        f"the fixed readout {READOUT_WORDS[found.readout_status][1]} the {found.rival} predictor, "
        f"which validated best, and its state {STATE_WORDS[found.state_status]}."
    )


def _notice(found: Mapping[str, TrackFindings], details: Details) -> str:
    notices = [few_scenes_notice(len(details["test_scenes"]))]
    if unfinished := [name for name, row in details["training"].items() if row["still_improving"]]:
        notices.append(
            f"Validation error fell over 2% at the end, so may fall further: {', '.join(unfinished)}."
        )
    if not all(each.no_failures for each in found.values()):
        notices.append("Some predictions were not finite, so their track has no SUPPORTED verdict.")
    return " ".join(filter(None, notices))


def _answers(section: Section, found: Mapping[str, TrackFindings]) -> None:
    rows: list[list[object]] = []
    for track, each in found.items():
        question = "Does the state hold its scene's geometry?"
        rows.append(
            [TRACK_LABELS[track], question, "AbsRel, mean − fixed", each.gains[names.MEAN], each.state_status]
        )
        if rival := each.rival:
            closer = each.agreement[rival]["disagreement"]
            rows += [
                [
                    "",
                    "Does it beat the rival?",
                    f"AbsRel, {rival} − fixed",
                    each.gains[rival],
                    each.readout_status,
                ],
                ["", "Do its contexts agree more?", f"Dis, {rival} − fixed", closer, each.consistency_status],
            ]
    section.table(
        ["Track", "Question", "Difference", "Gain [95% interval]", "Status"], rows, "Above 0 favours fixed."
    )
    section.text(
        "Fixed is the carrier with the parameter-free renderer. Residual adds a learned correction per ray. "
        "Direct has no state: each ray attends over the context's features. Latent is direct, pretrained to "
        "predict a teacher's features. Anchor-only is fixed, trained and tested on the first frame. Mean is "
        "one grid for all scenes. These are whole designs, not equal in size or cost.",
        "The first status also needs intervals above 0 against the wrong scene, the best constant and "
        "anchor-only. The other two need the first, and agreement counts only if Err is no higher. "
        "Validation scenes choose the rival.",
    )


def _accuracy(section: Section, track: str, found: TrackFindings, details: Details, views: Views) -> None:
    summary, methods = details["summary"], _methods(track, details)
    references = (OPTIMAL_CONSTANT, REPROJECTION) if track == DEPTH_INPUT else (OPTIMAL_CONSTANT,)
    shown = methods | {name: REFERENCE_LABELS[name] for name in references}
    columns = METRICS | {INSIDE: "AbsRel inside the box"}
    show_means(section, summary, shown, columns, "Means over test scenes, on every pixel with a true depth.")
    gains = {f"{REFERENCE_LABELS.get(name, name)} − fixed": gain for name, gain in found.gains.items()}
    gains[f"{found.rival} − fixed, inside the box"] = found.inside_gain
    show_gains(section, gains, "Each dot is a test scene.")
    show_depths(section, views, methods)
    if found.audit_gain:
        residual = summary[method_name(track, names.RESIDUAL)]
        section.table(
            [
                "Fixed",
                "Residual, with its head",
                "Residual's state, fixed renderer",
                "The last minus the first",
            ],
            [
                [
                    summary[method_name(track, names.FIXED)]["absrel"],
                    residual["absrel"],
                    residual[f"{AUDIT}/absrel"],
                    found.audit_gain,
                ]
            ],
            "Uniform-readout audit, in AbsRel. The residual predictor was not trained to work without its head.",
        )


def _agreement(section: Section, track: str, found: TrackFindings, details: Details) -> None:
    summary, methods = details["summary"], _methods(track, details)
    columns = {"absrel": "AbsRel, all pixels"} | AGREEMENT | {"color_disagreement": "Colour difference"}
    caption = "Dis is how far two contexts' depths differ where both saw; Err is how wrong they are there."
    show_means(section, summary, methods, columns, caption)
    rows = [[f"{rival} − fixed", *gains.values()] for rival, gains in found.agreement.items()]
    section.table(["Difference", "Dis", "Err"], rows)
    for overlap in OVERLAPS:
        columns = {f"{overlap}/{key}": label for key, label in ({"absrel": "AbsRel"} | AGREEMENT).items()}
        share = details["contexts"][overlap].mean
        show_means(section, summary, methods, columns, f"Overlap {overlap}: {share:.0%} of the queries.")


def _counter_examples(section: Section, track: str, details: Details) -> None:
    summary, methods = details["summary"], _methods(track, details)
    columns = {"absrel": "True AbsRel", "psnr": "True PSNR"}
    for name in (WRONG_SCENE, *INTERVENTIONS):
        columns |= {f"{name}/absrel": f"AbsRel, {name}", f"{name}/psnr": "PSNR"}
    columns[f"{WRONG_SCENE}/change"] = "Depth's relative change, wrong scene"
    caption = "The fixed renderer's depth cannot depend on colour: that is built in, not learned."
    show_means(section, summary, methods, columns, caption)
    counts = [key for key in details["contexts"] if key not in OVERLAPS]
    keys = [f"{count}/absrel" for count in counts[:-1]] + ["absrel"]
    rows = [[label, *(mean_of(summary[name][key]) for key in keys)] for name, label in methods.items()]
    rows.append(["share of pixels seen", *(mean_of(details["contexts"][count]) for count in counts)])
    section.table(["Method", *counts], rows, "AbsRel as context views are added, without retraining.")


def _capacity(section: Section, details: Details) -> None:
    section.text(
        "No network: the carrier's grid, in the colour arm's box, is optimised for each test scene's first "
        "context. The fits to the queries read the answers, so they show what the grid can hold and predict "
        "nothing. Restricted density is 4c − 2 + (1 − 0.9c)·r, with r in ±4 and c the views' agreement on colour."
    )
    section.plot(
        plots.intervals({label: details["summary"][n]["absrel"] for n, label in FIT_LABELS.items()}, "AbsRel")
    )
    show_means(section, details["summary"], FIT_LABELS, METRICS)
    show_gains(section, details["capacity"])


def _rgb_only(section: Section, found: TrackFindings, details: Details, views: Views) -> None:
    section.text(
        "Depth is removed from this track's inputs, training and validation, and read only to score it. "
        "The constant is fitted to training depth, which the track never saw."
    )
    _accuracy(section, RGB_ONLY, found, details, views)
    access = details["label_access"]
    rows = [[stage, *(access[track][stage] for track in TRACK_LABELS)] for stage in access[RGB_ONLY]]
    section.table(
        ["Stage", *TRACK_LABELS.values()], rows, "Label-access ledger: what is read besides cameras."
    )


def _training(section: Section, details: Details, trained: Mapping[str, Sequence[Trained]]) -> None:
    header = ["Track", "Method", "Parameters", "Work per context", "Work per query view", "Best steps"]
    header += ["Test AbsRel by seed", "Pretraining error"]
    rows = []
    for track, title in TRACK_LABELS.items():
        methods = _methods(track, details)
        label = f"{title}: validation {'colour error' if track == RGB_ONLY else 'AbsRel'}"
        plot_validation(section, {kind: trained[name] for name, kind in methods.items()}, label)
        for name, kind in methods.items():
            row = details["training"][name]
            steps = ", ".join(map(str, row["best_steps"]))
            errors = ", ".join(f"{value:.3f}" for value in row["absrel_by_seed"])
            rows.append(
                [
                    title,
                    kind,
                    row["parameters"],
                    *row["work"].values(),
                    steps,
                    errors,
                    row.get("pretraining_error"),
                ]
            )
    caption = (
        "Work is the total of pyvox.count_work. Latent trains for twice the steps, half of them without depth "
        "labels; a pretraining error of 1 would mean that it learned nothing."
    )
    section.table(header, rows, caption)


def _methods(track: str, details: Details) -> dict[str, str]:
    return {name: kind for kind in names.KINDS if (name := method_name(track, kind)) in details["training"]}
