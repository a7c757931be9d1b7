"""The registered claim: keeping the Butterfly dose recovers most of what substitution loses."""

from dataclasses import dataclass
from typing import NamedTuple

MIN_RECOVERY = 0.5
MIN_JS_GAIN = 0.05
MAX_NLL_COST = 0.015


class Scores(NamedTuple):
    nll: float
    js: float


@dataclass(frozen=True)
class Verdict:
    substitution_loss: float  # NLL of S − A
    recovery: float | None  # None when S lost nothing
    js_gain: float  # JS of BB − BI
    nll_cost: float  # NLL of BI − BB
    passed: dict[str, bool]
    outcome: str


def judge(
    baseline: Scores,
    substitution: Scores,
    butterfly_replay: Scores,
    identity_replay: Scores,
    *,
    shuffle_hurts: bool,
    structure_hurts: bool,
) -> Verdict:
    """Apply the five registered gates to arms A, S, BB and BI. An undefined recovery does not pass."""
    lost = substitution.nll - baseline.nll
    recovery = (substitution.nll - identity_replay.nll) / lost if lost > 0 else None
    js_gain = butterfly_replay.js - identity_replay.js
    nll_cost = identity_replay.nll - butterfly_replay.nll
    passed = {
        "recovery": recovery is not None and recovery >= MIN_RECOVERY,
        "js_gain": js_gain >= MIN_JS_GAIN,
        "nll_cost": nll_cost <= MAX_NLL_COST,
        "shuffle": shuffle_hurts,
        "structure": structure_hurts,
    }
    return Verdict(
        lost, recovery, js_gain, nll_cost, passed, "supported" if all(passed.values()) else "not supported"
    )


def describe_recovery(recovery: float | None) -> str:
    return "undefined: S lost nothing" if recovery is None else f"{recovery:.1%}"
