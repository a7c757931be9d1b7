from dataclasses import replace

import numpy as np
import pytest
import torch

from pyvox.data.frames import Frames
from pyvox.data.rooms import generate_scan
from pyvox.errors import InputError
from pyvox.evaluate.controls import DepthPrior
from pyvox.studies.representation import STUDY
from pyvox.studies.representation import config as names
from pyvox.studies.representation.capacity import restricted_logits
from pyvox.studies.representation.config import COLOR_INPUT, DEPTH_INPUT, RGB_ONLY, method_name
from pyvox.studies.representation.predictors import make_predictor
from pyvox.studies.representation.scoring import moved_to, overlap_classes
from pyvox.studies.representation.training import TrackTrainer
from pyvox.studies.representation.verdict import judge
from pyvox.studies.runner import run_study
from pyvox.train.examples import Examples
from pyvox.train.loop import fit, seeded

SMOKE = names.PRESETS["smoke"]
TRACKS = SMOKE.tracks(DepthPrior(0.5, 6.0, 2.0, 1.7))
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def data():
    return SMOKE.open(None)


def trained(make_job):
    with seeded(0):
        job = make_job()
    history = fit(job.model, job.loss, SMOKE.optimization, evaluate=job.validate)
    return job.model.state_dict(), history.evaluations


def test_smoke(tmp_path):
    results = run_study(STUDY, "smoke", tmp_path, device="cpu")
    assert {track["state_status"] for track in results["tracks"].values()} == {"NOT_ESTABLISHED"}
    assert results["training"]["color-input.fixed"]["parameters"] == 5125
    work = {kind: results["training"][f"depth-input.{kind}"]["work"]["query"] for kind in names.KINDS}
    assert work["residual"] > work["fixed"] == work["mean"] > 0

    fixed, mean, anchor = (results["per_scene"][f"color-input.{k}"] for k in ("fixed", "mean", "anchor-only"))
    gains = np.subtract(mean["absrel"], fixed["absrel"])
    assert results["tracks"][COLOR_INPUT]["gains"]["mean"]["values"] == pytest.approx(gains)
    assert fixed["colour shuffled/absrel"] == pytest.approx(fixed["absrel"])
    assert fixed["density shuffled/absrel"] != fixed["absrel"] != fixed["first 1/absrel"]
    assert anchor["first 1/absrel"] == anchor["absrel"]
    assert mean["first 1/change"] == [0, 0] and min(fixed["wrong scene/change"]) > 0
    assert sum(results["contexts"][name]["mean"] for name in ("ample", "limited", "complementary")) == 1
    assert (
        results["summary"]["query"]["absrel"]["mean"] < results["summary"]["context-color"]["absrel"]["mean"]
    )
    assert "Label-access ledger" in (tmp_path / "report.html").read_text()
    assert run_study(STUDY, "smoke", tmp_path, device="cpu") == results


def test_every_predictor_trains_on_the_same_tuples(data, monkeypatch):
    drawn, draw, lists = [], Examples.draw, []

    def recording(self, both):
        example = draw(self, both)
        drawn.append(
            (example.episode, example.contexts[0].frames.color.sum().item(), example.pixels.tolist())
        )
        return example

    monkeypatch.setattr(Examples, "draw", recording)
    for track in (TRACKS[DEPTH_INPUT], TRACKS[RGB_ONLY]):
        trainer = TrackTrainer(track, SMOKE, data, CPU)
        for job in (trainer.pretraining_job(), *map(trainer.job, track.kinds)):
            fit(job.model, job.loss, SMOKE.optimization)
            lists.append(drawn.copy())
            drawn.clear()
    assert len(lists[0]) == SMOKE.optimization.steps and all(each == lists[0] for each in lists)


def test_depth_cannot_reach_the_rgb_only_track_or_latent_pretraining(data, monkeypatch):
    def train_all():
        rgb, color = (TrackTrainer(TRACKS[name], SMOKE, data, CPU) for name in (RGB_ONLY, COLOR_INPUT))
        return [
            trained(job)
            for job in (lambda: rgb.job("fixed"), color.pretraining_job, lambda: color.job("fixed"))
        ]

    def corrupted(load):
        def changed(*args):
            frames = load(*args)
            return Frames(
                frames.color, 3 * frames.depth * (frames.depth > 2), frames.cameras, depth_kind="ray"
            )

        return changed

    before = train_all()
    for name in ("load", "truth"):
        monkeypatch.setattr(data.dataset, name, corrupted(getattr(data.dataset, name)))
    after = train_all()
    torch.testing.assert_close(after[:2], before[:2], rtol=0, atol=0)
    assert after[2][1] != before[2][1]


def test_the_probe_stage_trains_the_head_alone(data):
    trainer = TrackTrainer(TRACKS[COLOR_INPUT], replace(SMOKE, probe_share=1.0), data, CPU)
    pretrained, _ = trained(trainer.pretraining_job)
    tuned, _ = trained(lambda: trainer.job("latent", pretrained))
    changed = {key.split(".")[0] for key in tuned if not tuned[key].equal(pretrained[f"student.{key}"])}
    assert changed == {"head"}


@pytest.mark.parametrize("kind", ["fixed", "residual", "direct"])
def test_moving_the_world_changes_no_prediction(kind):
    frames = generate_scan(seed=0, size=(12, 16))[:4]
    moved = moved_to(frames, generate_scan(seed=1, size=(12, 16)).cameras.cam_to_world[0])
    assert not torch.allclose(moved.cameras.centers, frames.cameras.centers)
    with seeded(0):
        model = make_predictor(kind, TRACKS[DEPTH_INPUT], SMOKE)
    here, there = (model(each[:3]).render(each[3].cameras).depth for each in (frames, moved))
    torch.testing.assert_close(here, there, rtol=0.01, atol=0)


def test_restricted_density_cannot_empty_a_confident_voxel():
    logits = restricted_logits(torch.tensor([[0.0], [1.0]]), torch.tensor([-99.0, 99.0]))
    torch.testing.assert_close(logits, torch.tensor([[-6, 2], [1.6, 2.4]]))


def test_overlap_classes():
    first = torch.tensor([[1, 1, 1, 0], [1, 0, 0, 0], [1, 1, 0, 0]]).bool()[:, None]
    second = torch.tensor([[1, 1, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0]]).bool()[:, None]
    classes = overlap_classes(first, second, torch.ones_like(first))
    assert torch.stack(list(classes.values())).equal(torch.eye(3).bool())


@pytest.mark.parametrize(
    ("changes", "state", "readout", "consistency"),
    [
        ({}, "SUPPORTED", "SUPPORTED", "SUPPORTED"),
        ({("direct", "absrel"): 0.2}, "SUPPORTED", "HARMFUL", "SUPPORTED"),
        ({("latent", "absrel"): 0.2}, "SUPPORTED", "SUPPORTED", "SUPPORTED"),  # Validation chose direct.
        ({("direct", "common_error"): 0.2}, "SUPPORTED", "SUPPORTED", "PARTIAL"),
        ({("anchor-only", "absrel"): 0.3}, "PARTIAL", "PARTIAL", "PARTIAL"),
        ({("fixed", "wrong scene/absrel"): 0.3}, "PARTIAL", "PARTIAL", "PARTIAL"),
        ({("direct", "failure_rate"): 0.1}, "PARTIAL", "PARTIAL", "PARTIAL"),
        ({("mean", "absrel"): 0.3}, "NOT_ESTABLISHED", "PARTIAL", "PARTIAL"),
    ],
)
def test_the_verdicts_follow_from_the_numbers(changes, state, readout, consistency):
    scores = {"optimal-constant": {"absrel": np.full(8, 0.5)}}
    for kind in names.KINDS:
        figures = dict.fromkeys(("absrel", "disagreement", "common_error"), 0.3 if kind == "fixed" else 0.4)
        figures |= {
            "failure_rate": 0,
            "absrel_inside": 0.3,
            "wrong scene/absrel": 0.6,
            "uniform readout/absrel": 0.6,
        }
        scores[method_name(COLOR_INPUT, kind)] = {
            key: np.full(8, changes.get((kind, key), value)) for key, value in figures.items()
        }
    found = judge(COLOR_INPUT, scores, {name: float("direct" not in name) for name in scores})
    assert (found.state_status, found.readout_status, found.consistency_status) == (
        state,
        readout,
        consistency,
    )


@pytest.mark.parametrize("change", [{"rgb_only_span": (3.0, 1.0)}, {"probe_share": 2.0}, {"fit_steps": 0}])
def test_bad_settings_are_refused(change):
    with pytest.raises(InputError):
        replace(SMOKE, **change)
