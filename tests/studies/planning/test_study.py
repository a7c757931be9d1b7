import dataclasses
import hashlib
import shutil

import numpy as np
import pytest
import torch

from pyvox.data.datasets import GeneratedRooms
from pyvox.data.episodes import make_episode
from pyvox.errors import InputError
from pyvox.planning import RULES, Pool, Teacher
from pyvox.studies.planning import make_study
from pyvox.studies.planning.analysis import judge
from pyvox.studies.planning.config import PRESETS, PlanningConfig
from pyvox.studies.planning.scenes import open_scenes
from pyvox.studies.planning.tables import scene_tables
from pyvox.studies.planning.utility import analyse_utility
from pyvox.studies.runner import run_study
from pyvox.studies.storage import load_unit

SMOKE = PRESETS["smoke"]


def earliest(env):
    for candidate in range(env.budget):
        env.request_depth(candidate)


STUDY = make_study(RULES | {"earliest": earliest}, lambda _, cameras: torch.ones(len(cameras), *cameras.size))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("planning")
    return out, run_study(STUDY, "smoke", out)


def test_the_oracles_bound_every_method(finished):
    cohorts = finished[1]["cohorts"]
    assert list(cohorts) == ["main", "gap", "far"]
    for cohort in cohorts.values():
        curves = {method: np.array(curve["all"]) for method, curve in cohort["curves"].items()}
        assert len(curves) == 16
        for method, curve in curves.items():
            assert (curves["oracle"] <= curve + 1e-9).all()
            # With a subset for each query, the cross-query oracle can be worse than any one subset.
            assert (curve <= curves["worst"] + 1e-9).all() or method == "cross_query_oracle"
            assert curve[0] == pytest.approx(curves["oracle"][0])
    assert len(cohorts["main"]["curves"]["oracle"]["learned_all"]) == 10
    assert finished[1]["answer"].startswith("No verdict")


def test_results_follow_from_the_hashed_tables(finished):
    out, results = finished
    path = out / "tables" / "main.safetensors"
    assert hashlib.sha256(path.read_bytes()).hexdigest() == results["table_sha256"]["main"]
    scores = np.stack([table["scores"] for table in load_unit(path)])
    assert scores.shape[:3] == (4, 512, 2)
    curve = results["cohorts"]["main"]["curves"]["earliest"]
    assert curve["all"][2] == pytest.approx(scores[:, 0b11, :, 0].mean())
    assert curve["coverage_all"][1] == pytest.approx(scores[:, 0b1, :, 3].mean())


def test_the_analysis_reruns_byte_for_byte_and_refuses_a_changed_table(finished, tmp_path):
    out = shutil.copytree(finished[0], tmp_path / "copy")
    (out / "results.json").unlink()
    run_study(STUDY, "smoke", out)
    assert (out / "results.json").read_bytes() == (finished[0] / "results.json").read_bytes()
    shutil.copy(out / "tables" / "far.safetensors", out / "tables" / "main.safetensors")
    with pytest.raises(InputError, match="has changed"):
        run_study(STUDY, "smoke", out)


def test_the_gap_cohort_is_the_study_of_the_smaller_pool():
    rooms = GeneratedRooms(1, size=SMOKE.size)
    episode = make_episode(name := rooms.names[0], 16)
    table = scene_tables(rooms, episode, SMOKE, 2.0, {"earliest": earliest}, None)["gap"][0]
    kept = [frame for frame in episode.candidates if frame <= 10]
    pool = Pool(rooms.load(name, episode.context_a), rooms.load(name, kept))
    teacher = Teacher(pool, rooms.truth(name, episode.queries), 2.0)
    np.testing.assert_allclose(table["scores"], teacher.score_subsets(), rtol=1e-5)
    assert table["nearest"] == teacher.nearest_to_queries()


@pytest.mark.parametrize(
    "oracle, cross_query, headroom",
    [(0.2, 0.25, True), (0.28, 0.29, False), (0.2, 0.31, False)],
    ids=["both hold", "too small a share", "does not transfer"],
)
def test_headroom_needs_the_gate_and_the_share(oracle, cross_query, headroom):
    levels = {"poor": 0.4, "good": 0.3, "oracle": oracle, "cross_query_oracle": cross_query}
    rng = np.random.default_rng(0)
    errors = {name: level + rng.normal(0, 0.001, 20) for name, level in levels.items()}
    result = judge(errors, np.full(20, 0.5), ["poor", "good"], SMOKE)
    assert result.best_rule == "good" and result.headroom == headroom
    assert result.headroom_shares["good"] == pytest.approx((0.3 - oracle) / (0.5 - oracle), abs=0.01)


def test_utility_on_a_worked_table():
    worth = np.array([0.1, 0.3, 0.2])
    errors = 1 - (np.arange(8)[:, None] >> np.arange(3) & 1) @ worth
    features = {"uncovered": -worth, "flat": np.ones(3), "exact": worth}
    table = {
        "scores": np.tile(errors[:, None, None], (1, 2, 8)),
        "nearest": [0, 1, 2],
        "choices": {"features": features},
    }
    utility = analyse_utility([table])
    assert utility.marginal == pytest.approx([0.2] * 3) and utility.best_positions == [0, 1, 0]
    assert (utility.uncovered_but_useless, utility.covered_but_useful, utility.scene_dependent) == (
        1,
        1,
        False,
    )
    assert dataclasses.astuple(utility.predictors["exact"]) == pytest.approx((1, 1, 1, 1, "STRONG"))
    assert utility.predictors["uncovered"].mean_spearman == pytest.approx(-1)
    assert utility.predictors["flat"].strength == "UNDEFINED"


def test_protected_and_training_scenes_are_refused():
    with pytest.raises(InputError, match="protected"):
        open_scenes(dataclasses.replace(SMOKE, protected=(f"room-{SMOKE.first_room + 1}",)), None)
    with pytest.raises(InputError, match="no test room"):
        PlanningConfig(first_room=4)


def test_duplicate_scans_are_refused_and_short_ones_reported(sample_data, tmp_path):
    for name in ("hololens_sofa", "princeton_bin"):
        (tmp_path / name).symlink_to(sample_data / name)
    assert open_scenes(SMOKE, tmp_path).left_out == {"princeton_bin": "has 5 frames, and an episode needs 26"}
    (tmp_path / "twin").symlink_to(sample_data / "hololens_sofa")
    with pytest.raises(InputError, match="same frames"):
        open_scenes(SMOKE, tmp_path)
