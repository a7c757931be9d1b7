"""The rules that turn per-scene figures into answers. They are fixed before any run."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyvox.evaluate.statistics import Gain, Verdict
from pyvox.studies.representation import config as names
from pyvox.studies.representation.config import ANCHOR, FIXED, MEAN, RIVALS, method_name
from pyvox.studies.representation.scoring import AUDIT, INSIDE, WRONG_SCENE
from pyvox.studies.static import SceneScores, compare, lies_above_zero, verdict_of
from pyvox.studies.static_references import OPTIMAL_CONSTANT, REPROJECTION

# Name, baseline and method.
CAPACITY_STEPS = (
    ("free against restricted density, fitted to the context", "context-restricted", "context"),
    ("free against restricted density, fitted to the queries", "query-restricted", "query"),
    ("the queries' labels against the context's", "context", "query"),
)


@dataclass(frozen=True)
class TrackFindings:
    """A gain is a baseline's figure minus the fixed predictor's; None where no scene defines it."""

    gains: dict[str, Gain | None]  # in AbsRel, by baseline
    state_status: Verdict  # whether the state holds its scene's geometry
    no_failures: bool
    rival: str | None  # the query-conditioned predictor with the least validation error
    readout_status: Verdict | None  # whether the fixed predictor beats that rival
    agreement: dict[str, dict[str, Gain | None]]  # by rival: the gains in Dis and in Err
    consistency_status: Verdict | None  # whether its two contexts agree more than the rival's, and rightly
    audit_gain: Gain | None  # over the residual predictor's state, read without its head
    inside_gain: Gain | None = None  # over the rival, on the true points in the box; descriptive


def judge(track: str, scores: Mapping[str, SceneScores], validation: Mapping[str, float]) -> TrackFindings:
    """`scores` is by method or reference, then by figure. `validation` is each method's selected score."""
    own = {kind: scores[name] for kind in names.KINDS if (name := method_name(track, kind)) in scores}
    fixed = own[FIXED]
    baselines = {kind: figures["absrel"] for kind, figures in own.items() if kind != FIXED}
    baselines[OPTIMAL_CONSTANT] = scores[OPTIMAL_CONSTANT]["absrel"]
    if track == names.DEPTH_INPUT:
        baselines[REPROJECTION] = scores[REPROJECTION]["absrel"]
    if f"{WRONG_SCENE}/absrel" in fixed:
        baselines[WRONG_SCENE] = fixed[f"{WRONG_SCENE}/absrel"]
    gains = {name: compare(errors, fixed["absrel"]) for name, errors in baselines.items()}

    no_failures = not any((figures["failure_rate"] > 0).any() for figures in own.values())
    needed = (WRONG_SCENE, OPTIMAL_CONSTANT, *([ANCHOR] if ANCHOR in own else []))
    state_status = verdict_of(gains[MEAN], no_failures and all(lies_above_zero(gains.get(n)) for n in needed))
    rivals = [kind for kind in RIVALS if kind in own]
    if not rivals:
        return TrackFindings(gains, state_status, no_failures, None, None, {}, None, None)

    rival = min(rivals, key=lambda kind: validation[method_name(track, kind)])
    useful = state_status is Verdict.SUPPORTED
    agreement = {
        kind: {key: compare(own[kind][key], fixed[key]) for key in ("disagreement", "common_error")}
        for kind in rivals
    }
    # A predictor that ignores its context agrees with itself perfectly, so agreement alone shows nothing.
    closer, error = agreement[rival].values()
    consistency = verdict_of(closer, useful and error is not None and error.mean >= 0)
    audit = compare(own[names.RESIDUAL][f"{AUDIT}/absrel"], fixed["absrel"])
    readout = verdict_of(gains[rival], useful)
    inside = compare(own[rival][INSIDE], fixed[INSIDE])
    return TrackFindings(
        gains, state_status, no_failures, rival, readout, agreement, consistency, audit, inside
    )


def judge_capacity(scores: Mapping[str, SceneScores]) -> dict[str, Gain | None]:
    return {step: compare(scores[a]["absrel"], scores[b]["absrel"]) for step, a, b in CAPACITY_STEPS}
