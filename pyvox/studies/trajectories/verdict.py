"""The study's decision rules."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyvox.evaluate.statistics import Gain, Interval, Verdict, bootstrap, gate
from pyvox.model.carrier import SITES
from pyvox.studies.static import SceneScores
from pyvox.studies.trajectories.config import GRADIENT, NO_WRITES, RESIDUAL

CHOSEN, TIMETABLE = "chosen action", "timetable"
GAIN_AIM, COST_AIM = 0.5, 0.2  # of the gradient steps'
MEANINGFUL = 0.01  # of the error without writes: a smaller effect decides nothing
CLOSURE = 1e-5  # AbsRel: how exactly an intervention must reproduce what it stands in for


class ArmScores(NamedTuple):
    by_schedule: dict[str, SceneScores]
    step_work: float  # of a step that writes nothing
    write_work: float  # what the chosen action adds to it

    def absrel(self, schedule: str) -> np.ndarray:
        return self.by_schedule[schedule]["absrel"]


@dataclass(frozen=True)
class RuleFinding:
    against_off: Gain  # the same weights, with no write
    against_no_writes: Gain  # a carrier that was trained as long, and never wrote
    by_site: dict[str, Gain]  # of writing that site alone, against OFF
    write_work: float
    step_work: float
    verdict: Verdict


@dataclass(frozen=True)
class WritesFinding:
    rules: dict[str, RuleFinding]
    gain_share: float | None  # residual ÷ gradient; None unless the gradient steps' interval is above 0
    cost_share: float  # of the work that a write adds
    reaches_gain: bool | None
    reaches_cost: bool
    verdict: Verdict  # of the residual rule


@dataclass(frozen=True)
class OrderFinding:
    margin: float
    gains: dict[str, Gain]
    figures: dict[str, Interval]
    interventions_close: bool
    timetable: Verdict
    opportunity: Verdict
    history: Verdict


def judge_writes(arms: Mapping[str, ArmScores]) -> WritesFinding:
    """A rule that beats only its own OFF may merely have learned to be bad without writes."""
    rules = {}
    for rule, arm in arms.items():
        if rule != NO_WRITES:
            own = gate(arm.absrel("off") - arm.absrel(CHOSEN))
            outside = gate(arms[NO_WRITES].absrel("off") - arm.absrel(CHOSEN))
            sound = outside.above_zero and not arm.by_schedule[CHOSEN]["failure_rate"].any()
            by_site = {site: gate(arm.absrel("off") - arm.absrel(site)) for site in SITES}
            rules[rule] = RuleFinding(
                own, outside, by_site, arm.write_work, arm.step_work, own.verdict(sound)
            )
    residual, gradient = rules[RESIDUAL], rules[GRADIENT]
    # The smaller gain: against another carrier, luck in training counts too; against its own OFF, a crutch does.
    gain = min(residual.against_off.mean, residual.against_no_writes.mean)
    share = gain / gradient.against_off.mean if gradient.against_off.above_zero else None
    cost = residual.write_work / gradient.write_work
    reaches_gain = None if share is None else share >= GAIN_AIM
    return WritesFinding(rules, share, cost, reaches_gain, cost <= COST_AIM, residual.verdict)


def judge_order(figures: SceneScores, arm: ArmScores) -> OrderFinding:
    margin = MEANINGFUL * float(figures["off"].mean())
    gains = {
        "timetable over the chosen action": gate(arm.absrel(CHOSEN) - arm.absrel(TIMETABLE)),
        "best fixed per scene over the chosen action": gate(arm.absrel(CHOSEN) - figures["no switch"]),
        "one switch over none": gate(figures["no switch"] - figures["one switch"]),
        "any switches over none": gate(figures["no switch"] - figures["any switches"]),
        "random search over none": gate(figures["no switch"] - figures["random"]),
        "one switch over random search": gate(figures["random"] - figures["one switch"]),
        "any switches over random search": gate(figures["random"] - figures["any switches"]),
        "switching, chosen on another query": gate(
            figures["fixed across queries"] - figures["random across queries"]
        ),
    }
    gamma = figures["gamma natural"]
    gaps = [figures["gamma sham"] - gamma, figures["gamma swap"] + gamma, figures["gamma replay"]]
    closes = bool(np.abs(gaps).max() <= CLOSURE)
    summaries = {name: bootstrap(values) for name, values in figures.items()}
    summaries |= {
        f"size of {name}": bootstrap(np.abs(values))
        for name, values in figures.items()
        if name.startswith(("gamma", "preset", "winner")) or name.endswith(" error")
    }
    timetable, transfer = (
        gains["timetable over the chosen action"],
        gains["switching, chosen on another query"],
    )
    # |Γ| is above 0 under any noise at all, so it is the excess over the margin that must pass.
    excess = gate(np.abs(gamma) - margin)
    return OrderFinding(
        margin,
        gains,
        summaries,
        closes,
        timetable.verdict(timetable.mean >= margin),
        transfer.verdict(transfer.mean >= margin),
        excess.verdict(closes) if excess.above_zero else Verdict.NOT_ESTABLISHED,
    )
