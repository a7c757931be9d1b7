"""The rules that turn per-scene AbsRel into answers. They are fixed before any run."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyvox.errors import InputError
from pyvox.evaluate.regions import REGIONS
from pyvox.evaluate.states import CONTROLS
from pyvox.evaluate.statistics import Gain, Verdict
from pyvox.model.readouts import READOUTS
from pyvox.studies.rgbd_evidence import config as names
from pyvox.studies.static import SceneScores, compare, lies_above_zero, verdict_of
from pyvox.studies.static_references import OPTIMAL_CONSTANT, REPROJECTION

# Name, baseline and method. Each step changes one thing.
EXTENSION_STEPS = (
    ("measured bounds against prior bounds", names.DEPTH, names.MEASURED),
    ("the bypass, given measured bounds", names.MEASURED_NO_DEPTH, names.MEASURED),
    ("the fine grid, given measured bounds", names.MEASURED, names.FINE),
    ("the fine grid against the optimal constant", OPTIMAL_CONSTANT, names.FINE),
    ("the fine grid against reproject + fill", REPROJECTION, names.FINE),
)


@dataclass(frozen=True)
class AgainstConstant:
    variant: str
    constant: str
    readout: str
    gain: Gain | None
    label: str  # ABOVE (better), BELOW or NOT_DISTINGUISHABLE


@dataclass(frozen=True)
class Findings:
    """A gain is the baseline's AbsRel minus the method's; None where no scene defines it."""

    branch: str
    depth_status: Verdict  # Q1
    depth_gain: Gain
    opaque_gain: Gain | None
    opacity_check: bool
    no_failures: bool
    scene_specificity_status: Verdict  # Q2
    static_status: Verdict
    damage: dict[str, dict[str, Gain | None]]  # by variant and control
    region_gains: dict[str, Gain | None]  # Q3
    constant_status: str  # Q4: the depth variant's RAW readout against the optimal constant
    constant_gain: Gain | None
    constants: list[AgainstConstant]
    surface_status: Verdict  # Q5
    surface_gain: Gain | None
    extension: dict[str, Gain | None]


def judge(scores: Mapping[str, SceneScores]) -> Findings:
    """`scores` is by variant or reference, then by figure."""
    baseline, method = scores[names.NO_DEPTH], scores[names.DEPTH]
    gain = compare(baseline["absrel"], method["absrel"])
    if gain is None:
        raise InputError("no test scene has a query with valid depth and a prediction")
    damage = {
        name: {control: compare(figures[control], figures["absrel"]) for control in CONTROLS}
        for name, figures in scores.items()
        if CONTROLS[0] in figures
    }
    specific = all(lies_above_zero(damage[names.DEPTH][control]) for control in ("wrong scene", "shuffle"))
    opaque_gain = compare(method["opaque_baseline"], method["opaque"])
    opacity_check = opaque_gain is not None and opaque_gain.mean > 0
    no_failures = not any((scores[name]["failure_rate"] > 0).any() for name in names.PRIMARY)
    depth_status = gain.verdict(controls_pass=specific and opacity_check and no_failures)
    constants = [
        _against_constant(scores, variant, constant, readout)
        for variant in names.PRIMARY
        for constant in names.CONSTANTS
        for readout in READOUTS
    ]
    main = _against_constant(scores, names.DEPTH, OPTIMAL_CONSTANT, "RAW")
    if depth_status is Verdict.SUPPORTED and specific and main.label == "ABOVE":
        branch = "A"
    else:
        branch = "B" if gain.above_zero or specific or main.label == "ABOVE" else "C"
    surface_gain = compare(scores[names.NO_SURFACE]["absrel"], method["absrel"])
    return Findings(
        branch=branch,
        depth_status=depth_status,
        depth_gain=gain,
        opaque_gain=opaque_gain,
        opacity_check=opacity_check,
        no_failures=no_failures,
        scene_specificity_status=Verdict.SUPPORTED if specific else Verdict.NOT_ESTABLISHED,
        static_status=verdict_of(damage[names.DEPTH]["anchor"]),
        damage=damage,
        region_gains={region: compare(baseline[region], method[region]) for region in REGIONS},
        constant_status=main.label,
        constant_gain=main.gain,
        constants=constants,
        surface_status=verdict_of(surface_gain),
        surface_gain=surface_gain,
        extension={
            step: compare(scores[before]["absrel"], scores[after]["absrel"])
            for step, before, after in EXTENSION_STEPS
            if after in scores
        },
    )


def _against_constant(
    scores: Mapping[str, SceneScores], variant: str, constant: str, readout: str
) -> AgainstConstant:
    gain = compare(scores[constant][readout], scores[variant][readout])
    label = (
        "ABOVE" if lies_above_zero(gain) else "BELOW" if gain and gain.below_zero else "NOT_DISTINGUISHABLE"
    )
    return AgainstConstant(variant, constant, readout, gain, label)
