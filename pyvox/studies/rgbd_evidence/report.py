"""The study's report."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyvox.evaluate.regions import REGIONS
from pyvox.evaluate.states import CONTROLS
from pyvox.evaluate.statistics import Verdict
from pyvox.report import Report, Section, plots
from pyvox.studies.rgbd_evidence import config as names
from pyvox.studies.rgbd_evidence.config import LABELS
from pyvox.studies.rgbd_evidence.verdict import Findings
from pyvox.studies.static import Trained, few_scenes_notice, plot_validation
from pyvox.studies.static_references import REPROJECTION
from pyvox.studies.static_report import (
    AGREEMENT,
    GAIN,
    METRICS,
    Views,
    mean_of,
    show_depths,
    show_gains,
    show_means,
)

QUESTION = (
    "Does measured depth let the carrier build geometry that belongs to the scene, and beats a constant?"
)
OPENINGS = {"A": "Yes.", "B": "In part.", "C": "Not shown."}
DEPTH_WORDS = {
    Verdict.SUPPORTED: "Depth input lowers the error on new scenes",
    Verdict.PARTIAL: "Depth input lowers the mean error, but fails the gate or a control",
    Verdict.HARMFUL: "Depth input raises the error",
    Verdict.NOT_ESTABLISHED: "Depth input makes no clear difference",
}
CONSTANT_WORDS = {"ABOVE": "beats", "BELOW": "loses to", "NOT_DISTINGUISHABLE": "cannot be told from"}


def write_report(
    found: Findings, details: Mapping[str, Any], trained: Mapping[str, Sequence[Trained]], views: Views
) -> Report:
    specific = "is" if found.scene_specificity_status is Verdict.SUPPORTED else "is not shown to be"
    answer = (
        f"{OPENINGS[found.branch]} {DEPTH_WORDS[found.depth_status]}. The state {specific} specific to its "
        f"scene, and it {CONSTANT_WORDS[found.constant_status]} the best constant depth. "
        f"This is branch {found.branch}."
    )
    interval = (
        f"Gain in AbsRel from depth input: {found.depth_gain:.3f}, over {found.depth_gain.count} test scenes."
    )
    report = Report("RGB-D evidence", QUESTION, answer, interval, found.depth_status, _notice(found, details))
    _answers(report.section("The five questions"), found, details)
    _accuracy(report.section("Accuracy"), details, views)
    _controls(report.section("Controls"), found)
    _regions(report.section("Where the gain lies"), found, details)
    _constants(report.section("Against a constant"), found, details)
    _training(report.section("Training"), details, trained)
    if found.extension:
        _extension(report.section("Extension: measured bounds and a finer grid"), found, details, views)
    return report


def _notice(found: Findings, details: Mapping[str, Any]) -> str:
    notices = [few_scenes_notice(found.depth_gain.count)]
    if unfinished := [LABELS[name] for name, row in details["training"].items() if row["still_improving"]]:
        notices.append(f"Still improving at the last step, so perhaps undertrained: {'; '.join(unfinished)}.")
    if not found.no_failures:
        notices.append("Some predictions were not finite. Errors cover the rest, so no gain is SUPPORTED.")
    return " ".join(filter(None, notices))


def _answers(section: Section, found: Findings, details: Mapping[str, Any]) -> None:
    damage, regions = found.damage[names.DEPTH], found.region_gains
    rows: list[list[object]] = [
        ["Q1 Does depth input help?", "C0 − C1", found.depth_gain, found.depth_status],
        [
            "",
            "the same, where both are opaque",
            found.opaque_gain,
            "passes" if found.opacity_check else "fails",
        ],
        [
            "Q2 Is the state the scene's own?",
            "wrong scene − C1",
            damage["wrong scene"],
            found.scene_specificity_status,
        ],
        ["", "shuffle − C1", damage["shuffle"], ""],
        ["Do three views beat one?", "anchor − C1", damage["anchor"], found.static_status],
        ["Q3 Does it help where views saw?", "C0 − C1, seen once", regions["OBS1"], "descriptive"],
        ["", "C0 − C1, seen twice or more", regions["OBS2PLUS"], "descriptive"],
        ["Q4 Does it beat a constant?", "optimal constant − C1", found.constant_gain, found.constant_status],
        ["Q5 Does the surface loss help?", "C2 − C1", found.surface_gain, found.surface_status],
    ]
    section.table(["Question", "Difference", "AbsRel [95% interval]", "Status"], rows, "Above 0 favours C1.")
    section.text(
        "C0 reads colour and cameras. C1 also reads the context's measured depth, through a bypass that "
        "starts at zero. C2 is C1 without the surface loss. All share initial weights and training rays.",
        "Branch A needs Q1 and Q2 SUPPORTED and Q4 ABOVE. Branch B needs one of: Q1's interval above 0, "
        "Q2 SUPPORTED, Q4 ABOVE. Anything else is branch C.",
    )
    gains = {
        "depth input": found.depth_gain,
        "three views": damage["anchor"],
        "surface loss": found.surface_gain,
    }
    show_gains(section, gains, "Each dot is a test scene.")


def _accuracy(section: Section, details: Mapping[str, Any], views: Views) -> None:
    shown = (*names.PRIMARY, *names.CONSTANTS)
    section.plot(
        plots.intervals({LABELS[name]: details["summary"][name]["absrel"] for name in shown}, "AbsRel")
    )
    show_means(
        section,
        details["summary"],
        _labelled(shown),
        METRICS,
        "Means over test scenes, on every pixel with a true depth.",
    )
    show_depths(section, views, _labelled(names.PRIMARY))
    caption = "Dis is how far two contexts' depths differ where both saw; Err is how wrong they are there."
    show_means(section, details["summary"], _labelled(names.PRIMARY), AGREEMENT, caption)


def _controls(section: Section, found: Findings) -> None:
    section.text(
        "Damage is a control's AbsRel minus the true state's. The anchor state sees the first frame only; "
        "wrong scene is the next scene's state; shuffle permutes the voxels; zero is an even fog."
    )
    rows = [[LABELS[name], *found.damage[name].values()] for name in names.PRIMARY]
    section.table(["Variant", *CONTROLS], rows)


def _regions(section: Section, found: Findings, details: Mapping[str, Any]) -> None:
    section.text(
        "OBS0, OBS1 and OBS2PLUS count the context views that see a pixel's true point. "
        "NEAR is within 8 pixels of a reprojected context point; FAR is the rest."
    )
    show_gains(section, found.region_gains, "C0 − C1, over the scenes that have the region.")
    shares = [[mean_of(details["region_shares"][region]) for region in REGIONS]]
    section.table(REGIONS, shares, "Share of the pixels.")


def _constants(section: Section, found: Findings, details: Mapping[str, Any]) -> None:
    prior = details["depth_prior"]
    section.text(
        f"Both constants are fitted to the training queries: {prior['absrel_optimal']:.2f} m has the least "
        f"AbsRel, and {prior['median']:.2f} m is the median. ABOVE means better than the constant. "
        "MEDIAN_SCALED gives both sides the true scale, so it judges shape alone."
    )
    rows = [
        [LABELS[row.variant], LABELS[row.constant], row.readout, row.gain, row.label]
        for row in found.constants
    ]
    section.table(["Variant", "Constant", "Readout", GAIN, "Label"], rows)


def _training(section: Section, details: Mapping[str, Any], trained: Mapping[str, Sequence[Trained]]) -> None:
    plot_validation(section, {LABELS[name]: runs for name, runs in trained.items()}, "Validation AbsRel")
    header = ["Variant", "Parameters", "Best steps", "Test AbsRel by seed", "Training AbsRel, last 100 steps"]
    header += [
        "Cue width (voxels)",
        "Cue width (m)",
        "Correlation, same scene",
        "Correlation, different scenes",
    ]
    rows = [
        [
            LABELS[name],
            row["parameters"],
            ", ".join(map(str, row["best_steps"])),
            ", ".join(f"{value:.3f}" for value in details["absrel_by_seed"][name]),
            *(row[key] for key in ("final_training_absrel", "cue_width_voxels", "cue_width_metres")),
            *row["correlation"].values(),
        ]
        for name, row in details["training"].items()
    ]
    caption = (
        "Correlations are of density logits. Near 1 between different scenes, the state is only a prior."
    )
    section.table(header, rows, caption)


def _extension(section: Section, found: Findings, details: Mapping[str, Any], views: Views) -> None:
    section.text(
        "This part is outside the protocol above, and changes none of its verdicts. Measured bounds fit "
        "the box to the context's depth, so even the variant without the bypass gets the room's extent."
    )
    show_gains(section, found.extension)
    shown = (names.DEPTH, names.MEASURED_NO_DEPTH, names.MEASURED, names.FINE, REPROJECTION)
    show_means(section, details["summary"], _labelled(shown), METRICS)
    show_means(
        section,
        details["summary"],
        _labelled(shown),
        {region: region for region in REGIONS},
        "AbsRel by region.",
    )
    show_depths(section, views, _labelled(shown[2:]))


def _labelled(shown: Iterable[str]) -> dict[str, str]:
    return {name: LABELS[name] for name in shown}
