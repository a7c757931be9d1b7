import json

import numpy as np
import pytest
import torch

from pyvox.cameras import Cameras
from pyvox.errors import InputError
from pyvox.evaluate.statistics import Verdict
from pyvox.studies.controller import STUDY
from pyvox.studies.controller.analysis import weakest
from pyvox.studies.controller.outside import file_name, read_prediction
from pyvox.studies.runner import run_study


def test_smoke_then_saved_predictions(tmp_path):
    results = run_study(STUDY, "smoke", tmp_path, device="cpu")
    assert {each["verdict"] for each in results["decisions"].values()} == {"NOT_ESTABLISHED"}  # two scenes
    errors, tables = results["per_scene_absrel"], results["summary"]["main"]
    gains = np.subtract(errors["fixed"], errors["controller"])
    assert results["controller_against"]["fixed"]["values"] == pytest.approx(gains)
    for label, table in tables.items():
        assert all(figures["work"]["high"] <= results["budgets"][label] for figures in table.values())
    assert {"all", "colour-greedy"} <= set(tables["ample"]) and "colour-greedy" not in tables["50%"]
    assert tables["50%"]["off"]["work"]["mean"] < tables["50%"]["feedback withheld"]["work"]["mean"]
    assert all(np.less_equal(errors["search"], np.add(errors["off"], 1e-6)))
    diagnostics = {name: each and each["mean"] for name, each in results["diagnostics"].items()}
    assert (
        diagnostics["regret"]
        >= 0
        == diagnostics["controller: sham"]
        == diagnostics["frame: no earlier writes"]
    )
    assert len(results["repeats"]) == 5 and "Readout × writes" in (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "steps.jsonl").read_text().splitlines()[0])["step"] == 0

    data, folder = STUDY.presets["smoke"].open(None), tmp_path / "predictions" / "<mine>"
    folder.mkdir(parents=True)
    for index, episode in enumerate(data.episodes("test")):
        with np.load(tmp_path / "episodes" / file_name(index, episode)) as given:
            assert len(given["ray_depth"]) == len(episode.observed)
        queries = data.dataset.truth(episode.scene, episode.queries)
        np.savez(
            folder / file_name(index, episode),
            planar_depth=1.1 * queries.cameras.to_planar_depth(queries.depth).numpy(),
        )
    again = run_study(STUDY, "smoke", tmp_path, device="cpu")
    assert again["per_scene_absrel"]["saved: <mine>"] == pytest.approx([0.1, 0.1], abs=1e-5)
    assert again["controller_against"] == results["controller_against"]
    assert "<mine>" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (None, "missing"),
        ({"depth": np.ones((1, 2, 3))}, "which kind"),
        ({"ray_depth": np.ones((1, 3, 2))}, r"floats \[1, 2, 3\]"),
        ({"ray_depth": np.ones((1, 2, 3), np.uint16)}, "in metres"),
        ({"ray_depth": np.array([None])}, "cannot be read"),
    ],
)
def test_a_bad_prediction_is_named(tmp_path, arrays, message):
    if arrays:
        np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_prediction(tmp_path / "a.npz", Cameras(torch.eye(3), torch.eye(4)[None], (2, 3)))


def test_a_claim_is_as_weak_as_its_weakest_part():
    assert weakest([Verdict.SUPPORTED, Verdict.PARTIAL]) == Verdict.PARTIAL
    assert weakest([Verdict.SUPPORTED, Verdict.HARMFUL, Verdict.NOT_ESTABLISHED]) == Verdict.HARMFUL
