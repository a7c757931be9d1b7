import numpy as np
import pytest

from pyvox.evaluate.regions import REGIONS
from pyvox.evaluate.states import CONTROLS
from pyvox.model.carrier import Carrier
from pyvox.model.readouts import READOUTS
from pyvox.studies.rgbd_evidence import STUDY
from pyvox.studies.rgbd_evidence import config as names
from pyvox.studies.rgbd_evidence.verdict import judge
from pyvox.studies.runner import run_study
from pyvox.studies.static import still_improving
from pyvox.studies.static_references import REPROJECTION


def test_smoke(tmp_path):
    results = run_study(STUDY, "smoke", tmp_path, device="cpu")
    assert (
        results["branch"] == "C" and results["depth_status"] == "NOT_ESTABLISHED"
    )  # Two scenes prove nothing.
    assert [results["training"][name]["parameters"] for name in names.PRIMARY] == [5125, 5150, 5150]
    scenes = results["per_scene"]
    gains = np.subtract(scenes[names.NO_DEPTH]["absrel"], scenes[names.DEPTH]["absrel"])
    assert results["depth_gain"]["values"] == pytest.approx(gains) and gains.all()
    assert len(results["constants"]) == 18 and len(results["extension"]) == 5
    assert (
        results["summary"][REPROJECTION]["absrel"]["mean"] < results["summary"][names.DEPTH]["absrel"]["mean"]
    )
    assert Carrier.load(tmp_path / "models" / "measured-fine-1.safetensors").config.grid == 8
    assert results["answer"] in (tmp_path / "report.html").read_text()

    # The bypass starts at zero, so equal first losses show shared weights and shared rays.
    first = {
        name: (tmp_path / "training" / name / "log.jsonl").read_text().split("\n")[0]
        for name in ("no-depth-0", "depth-0", "depth-1")
    }
    assert first["no-depth-0"] == first["depth-0"] != first["depth-1"]
    assert run_study(STUDY, "smoke", tmp_path, device="cpu") == results


def scores(baseline=0.6, constant=0.5, **changes):
    """Eight scenes in which the depth variant scores 0.3 and passes every control, but for `changes`."""

    def method(error, **extra):
        figures = dict.fromkeys(("absrel", *READOUTS, *REGIONS), error) | {"failure_rate": 0} | extra
        return {name: np.zeros(8) + value for name, value in figures.items()}

    controls = dict.fromkeys(CONTROLS, 0.7)
    depth = controls | {"opaque_baseline": baseline, "opaque": 0.3} | changes
    variants = {names.NO_DEPTH: method(baseline, **controls), names.DEPTH: method(0.3, **depth)}
    return (
        variants
        | {names.NO_SURFACE: method(0.2, **controls)}
        | dict.fromkeys(names.CONSTANTS, method(constant))
    )


@pytest.mark.parametrize(
    ("changes", "branch", "status"),
    [
        ({}, "A", "SUPPORTED"),
        ({"constant": 0.3}, "B", "SUPPORTED"),
        ({"shuffle": 0.3}, "B", "PARTIAL"),
        ({"wrong scene": np.nan}, "B", "PARTIAL"),
        ({"opaque": 0.9}, "B", "PARTIAL"),
        ({"opaque": np.nan}, "B", "PARTIAL"),
        ({"failure_rate": np.eye(8)[0]}, "B", "PARTIAL"),
        ({"baseline": 0.31 + np.eye(8)[0]}, "B", "PARTIAL"),
        ({"baseline": 0.3, "constant": 0.3}, "B", "NOT_ESTABLISHED"),
        ({"baseline": 0.3, "shuffle": 0.3}, "B", "NOT_ESTABLISHED"),
        ({"baseline": 0.2, "constant": 0.2, "shuffle": 0.3}, "C", "HARMFUL"),
    ],
)
def test_the_branch_follows_from_the_numbers(changes, branch, status):
    found = judge(scores(**changes))
    assert (found.branch, found.depth_status) == (branch, status)


def test_the_secondary_statuses_point_the_right_way():
    found = judge(scores(constant=0.2))
    assert (found.static_status, found.surface_status, found.constant_status) == (
        "SUPPORTED",
        "HARMFUL",
        "BELOW",
    )


def test_a_falling_validation_curve_is_flagged():
    curves = [[{"step": i, "score": s} for i, s in enumerate(curve)] for curve in ((1, 0.9), (1, 0.5, 0.499))]
    assert [still_improving([{"evaluations": curve}]) for curve in curves] == [True, False]
