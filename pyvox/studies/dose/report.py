"""The study's report."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from pyvox.evaluate.statistics import MIN_UNITS, Interval, bootstrap
from pyvox.report import Report, Section, plots
from pyvox.studies.dose.arms import BASELINE, butterfly_replay, identity_replay, registered_arms, substitution
from pyvox.studies.dose.config import Config
from pyvox.studies.dose.training import Record
from pyvox.studies.dose.verdict import MAX_NLL_COST, MIN_JS_GAIN, MIN_RECOVERY, Verdict, describe_recovery

Seeds = Mapping[int, Mapping[str, Record]]

_GATES = {
    "recovery": ("Recovery", f"≥ {MIN_RECOVERY:.0%}"),
    "js_gain": ("JS of BB − BI", f"≥ {MIN_JS_GAIN}"),
    "nll_cost": ("NLL of BI − BB", f"≤ {MAX_NLL_COST}"),
    "shuffle": ("Shuffled source hurts", "in all four arms"),
    "structure": ("Adjacent wiring hurts", "in all four arms"),
}
_AXES = {"nll": "Native NLL", "js": "Cross-view JS"}


def build_report(
    config: Config, corpus: Mapping[str, Any], seeds: Seeds, gates: Verdict, by_seed: Mapping[int, Verdict]
) -> Report:
    failed = [_GATES[name][0] for name, passed in gates.passed.items() if not passed]
    reason = f"Gates not passed: {'; '.join(failed)}." if failed else "All five gates pass."
    agreeing = sum(verdict.outcome == gates.outcome for verdict in by_seed.values())
    report = Report(
        "Ratio or dose",
        question="If Identity tokens are added to training, not swapped in, does the model read both views "
        "alike and recover most of the native quality that swapping loses?",
        answer=f"The registered claim is {gates.outcome}. {reason} "
        f"Judged alone, {agreeing} of {len(seeds)} seeds give this verdict.",
        interval=f"Recovery: {describe_recovery(gates.recovery)}. "
        f"JS of BB − BI: {_spread([verdict.js_gain for verdict in by_seed.values()])}. "
        f"NLL of BI − BB: {_spread([verdict.nll_cost for verdict in by_seed.values()])}.",
        verdict=gates.outcome.upper(),
        notice=_caveats(corpus, seeds, gates, by_seed),
    )
    _gates(report.section("Registered gates"), gates, by_seed)
    _arms(report.section("Arms"), config, seeds)
    _dose_curve(report.section("Dose curve"), config, seeds)
    _training(report.section("Training"), config, corpus, seeds)
    _translations(report.section("Sample translations"), config, corpus, seeds)
    return report


def _spread(values: list[float]) -> str:
    """A mean over seeds: with an interval if they are enough for one, and otherwise with their range."""
    if len(values) >= MIN_UNITS or len(values) == 1:
        return str(bootstrap(values))
    return f"{fmean(values):.3g} (from {min(values):.3g} to {max(values):.3g} over seeds)"


def _caveats(corpus: Mapping[str, Any], seeds: Seeds, gates: Verdict, by_seed: Mapping[int, Verdict]) -> str:
    caveats = []
    unharmed = sum(verdict.recovery is None for verdict in by_seed.values())
    if gates.recovery is not None and unharmed:
        caveats.append(
            f"S lost nothing in {unharmed} of {len(seeds)} seeds, so recovery may be a ratio of noise."
        )
    if _mean(seeds, BASELINE.label, "nll") < MAX_NLL_COST:
        caveats.append(
            f"Arm A's whole NLL is below the {MAX_NLL_COST} allowed as a cost, so that gate is easy."
        )
    if _mean(seeds, BASELINE.label, "nll") >= corpus["unigram_nll"]:
        caveats.append("Arm A predicts the test set no better than word frequencies do.")
    if _mean(seeds, BASELINE.label, "nll") > _mean(seeds, "base", "nll"):
        caveats.append("Arm A scores worse than its base checkpoint, so more training may be overfitting.")
    return " ".join(caveats)


def _values(seeds: Seeds, label: str, name: str) -> list[float]:
    return [records[label][name] for records in seeds.values()]


def _mean(seeds: Seeds, label: str, name: str) -> float:
    return fmean(_values(seeds, label, name))


def _gates(section: Section, gates: Verdict, by_seed: Mapping[int, Verdict]) -> None:
    def column(verdict: Verdict) -> list[object]:
        figures = [describe_recovery(verdict.recovery), verdict.js_gain, verdict.nll_cost]
        return [*figures, verdict.passed["shuffle"], verdict.passed["structure"], verdict.outcome]

    names, thresholds = zip(*_GATES.values(), ("Verdict", "all five"), strict=True)
    passes = [*gates.passed.values(), all(gates.passed.values())]
    section.table(
        ["Gate", "Needs", "Passes", "All seeds", *(f"Seed {seed}" for seed in by_seed)],
        zip(names, thresholds, passes, *map(column, [gates, *by_seed.values()]), strict=True),
        f"Recovery is the NLL of (S − BI) ÷ (S − A). Over all seeds, S − A is {gates.substitution_loss:.2g}.",
    )


def _arms(section: Section, config: Config, seeds: Seeds) -> None:
    section.text(
        "Every arm continues its seed's base checkpoint on the same batches. A uses Butterfly alone. S swaps "
        "a share of each batch to the Identity view. BB replays that share through Butterfly, and BI through "
        "Identity. The number in a label is the share in per cent."
    )
    counts = ("steps", "butterfly_tokens", "identity_tokens")
    section.table(
        ["Arm", "Steps", "Butterfly tokens", "Identity tokens", *_AXES.values(), "Identity NLL", "Exact"],
        [
            [
                label,
                *(round(_mean(seeds, label, name)) for name in counts),
                *(_mean(seeds, label, name) for name in ("nll", "js", "identity_nll")),
                f"{_mean(seeds, label, 'exact'):.2%}",
            ]
            for label in ("base", *(arm.label for arm in config.arms))
        ],
        "Means over seeds, on the test set, in nats per token. Exact: wholly right translations.",
    )
    section.table(
        ["Arm", "Seed", "Shuffled source", "Adjacent wiring"],
        [
            [
                arm.label,
                str(seed),
                *(Interval(**records[arm.label][name]) for name in ("shuffle", "structure")),
            ]
            for arm in registered_arms(config.dose)
            for seed, records in seeds.items()
        ],
        "The rise in native NLL, with its 95% interval over test sentences.",
    )


def _dose_curve(section: Section, config: Config, seeds: Seeds) -> None:
    percents = [0, *(100 * dose for dose in config.doses)]
    families = {"Identity replay (BI)": identity_replay, "Butterfly replay (BB)": butterfly_replay}
    for name, axis in _AXES.items():
        series = {
            family: (
                percents,
                [bootstrap(_values(seeds, arm.label, name)) for arm in (BASELINE, *map(make, config.doses))],
            )
            for family, make in families.items()
        }
        caption = f"{axis} by added dose. Bands are bootstrap intervals over seeds, and too narrow with few."
        section.plot(plots.curves(series, "Added dose (%)", axis), caption)
    section.plot(
        _pareto(config, seeds), "Means over seeds. The line joins the arms that no other beats on both."
    )
    swapped, added = (_mean(seeds, arm(config.dose).label, "js") for arm in (substitution, identity_replay))
    section.text(
        f"S and BI see the same Identity tokens at different ratios. JS: {swapped:.3g} and {added:.3g}."
    )


def pareto_front(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The points that no other matches or beats on both axes, lower being better, from left to right."""
    front: list[tuple[float, float]] = []
    for point in sorted(points):
        if not front or point[1] < front[-1][1]:
            front.append(point)
    return front


def _pareto(config: Config, seeds: Seeds) -> Figure:
    means = {
        arm.label: (_mean(seeds, arm.label, "js"), _mean(seeds, arm.label, "nll")) for arm in config.arms
    }
    figure = plots.scatter(means, _AXES["js"], _AXES["nll"])
    front = zip(*pareto_front(list(means.values())), strict=True)
    figure.axes[0].plot(*front, color=plots.PALETTE[-1], linestyle=":", zorder=1)
    return figure


def _training(section: Section, config: Config, corpus: Mapping[str, Any], seeds: Seeds) -> None:
    def curve(label: str, name: str) -> tuple[list[int], list[float]]:
        points = list(zip(*(records[label]["curve"] for records in seeds.values()), strict=True))
        return [point[0]["step"] for point in points], [fmean(row[name] for row in point) for point in points]

    section.text(
        f"{corpus['train_pairs']:,} pairs for training, {corpus['validation_pairs']:,} for validation and "
        f"{corpus['test_pairs']:,} for the test; {corpus['too_long']:,} were over "
        f"{config.max_tokens} tokens long. {corpus['unknown_share']:.1%} of test tokens are unknown words. "
        f"Word frequencies alone give a test NLL of {corpus['unigram_nll']:.3f}."
    )
    base = plots.curves({"base": curve("base", "nll")}, "Step", _AXES["nll"], log_y=True)
    section.plot(base, "The base model on the validation set, mean over seeds.")
    for name, axis in _AXES.items():
        series = {arm.label: curve(arm.label, name) for arm in config.arms}
        section.plot(
            plots.curves(series, "Step after the base checkpoint", axis), f"{axis} on the validation set."
        )


def _translations(section: Section, config: Config, corpus: Mapping[str, Any], seeds: Seeds) -> None:
    seed = config.seeds[0]
    section.text(f"The first test sentences, translated greedily by the models of seed {seed}.")
    outputs = {arm.label: seeds[seed][arm.label]["translations"] for arm in registered_arms(config.dose)}
    for index, (source, target) in enumerate(
        zip(corpus["sample_sources"], corpus["sample_targets"], strict=True)
    ):
        section.table(
            ["Arm", "Through Butterfly", "Through Identity"],
            [
                [label, views["butterfly"][index], views["identity"][index]]
                for label, views in outputs.items()
            ],
            f"{source} → {target}",
        )
