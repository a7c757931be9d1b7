from dataclasses import replace

import numpy as np
import pytest

from pyvox.data.episodes import make_episode
from pyvox.data.rooms import generate_scan
from pyvox.errors import InputError
from pyvox.evaluate.rollout import Inputs, Rollout
from pyvox.evaluate.statistics import Verdict
from pyvox.model.streaming import StreamModel
from pyvox.studies.runner import run_study
from pyvox.studies.trajectories import STUDY
from pyvox.studies.trajectories.diagnostics import Probe, alignment
from pyvox.studies.trajectories.scoring import context_pairs
from pyvox.studies.trajectories.verdict import CHOSEN, TIMETABLE, ArmScores, judge_order, judge_writes
from pyvox.train.loop import seeded

NOISE = np.linspace(-0.001, 0.001, 12)


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    out = tmp_path_factory.mktemp("trajectories")
    return out, run_study(STUDY, "smoke", out, device="cpu")


def test_smoke_covers_every_arm_and_its_interventions_close(smoke):
    out, results = smoke
    assert list(results["writes"]) == ["depth", "colour", "rgb-only"]
    assert list(results["writes"]["depth"]["rules"]) == ["statistics", "residual", "gradient"]
    assert results["verdict"] == "NOT_ESTABLISHED"  # Two scenes decide nothing.
    assert "Order and history: depth-residual" in (out / "report.html").read_text("utf-8")
    for arm, figures in results["diagnostics_per_scene"].items():
        assert results["order"][arm]["interventions_close"]
        assert min(figures["packet weights"]) > 0
        assert np.all(np.array(figures["best found"]) <= figures["no switch"])
        # The replays that read labels and the sealed streams are separate code.
        assert figures["off"] == pytest.approx(results["absrel_per_scene"][arm]["off"], rel=1e-5)
    carrier = StreamModel.load(out / "models" / "rgb-only-residual-0.safetensors").config.carrier
    assert (carrier.depth_input, carrier.near, carrier.far) == (False, 0.3, 6.0)


def test_alignment_is_one_for_gradient_steps_only():
    frames = generate_scan(0, frames=6, size=(12, 16))
    with seeded(0):
        model = StreamModel(STUDY.presets["smoke"].network)
    direct, stepped = (
        list(alignment(Probe(Rollout(each, Inputs(frames[:3], frames[3:5]), frames[5:]))).values())
        for each in (model, StreamModel.around(model.carrier))
    )
    assert stepped == pytest.approx([1, 1], abs=1e-5) and max(direct) < 0.99


def test_context_pairs_share_the_anchor_alone():
    episode = make_episode("scene", 16)
    for first, second in context_pairs(episode).values():
        assert set(first) & set(second) == {episode.anchor}
        assert len(first) == len(second) == 6 and {*first, *second} <= set(episode.observed)


def arm(off, chosen, work=1.0):
    errors = {"off": off + 0 * NOISE, "complete": off + NOISE}
    errors |= dict.fromkeys([CHOSEN, TIMETABLE, "fuse"], chosen + NOISE)
    return ArmScores(
        {name: {"absrel": each, "failure_rate": 0 * each} for name, each in errors.items()}, 1, work
    )


def test_writes_must_also_beat_a_carrier_that_never_wrote():
    others = {"none": arm(0.2, 0.2), "gradient": arm(0.2, 0.16, 10)}
    real = judge_writes(others | {"residual": arm(0.2, 0.17, 2)})
    assert (real.verdict, real.reaches_gain, real.reaches_cost) == (Verdict.SUPPORTED, True, True)
    assert real.gain_share == pytest.approx(0.75)
    assert [gain.mean for gain in real.rules["gradient"].by_site.values()] == pytest.approx([0.04, 0])
    assert judge_writes(others | {"residual": arm(0.17, 0.16)}).gain_share == pytest.approx(0.25)
    crutch = judge_writes(others | {"residual": arm(0.3, 0.2, 3)})
    assert (crutch.verdict, crutch.reaches_gain, crutch.reaches_cost) == (Verdict.PARTIAL, False, False)


@pytest.mark.parametrize(
    ("size", "sham", "expected"),
    [(0.0015, 0, Verdict.NOT_ESTABLISHED), (0.01, 0, Verdict.SUPPORTED), (0.01, 0.001, Verdict.PARTIAL)],
)
def test_history_counts_only_above_the_margin_and_with_its_controls(smoke, size, sham, expected):
    figures = dict.fromkeys(smoke[1]["diagnostics_per_scene"]["depth-residual"], 0.2 + NOISE)
    gamma = (size + NOISE) * (-1) ** np.arange(12)
    figures |= {
        "gamma natural": gamma,
        "gamma swap": -gamma,
        "gamma sham": gamma + sham,
        "gamma replay": 0 * gamma,
    }
    finding = judge_order(figures, arm(0.2, 0.2))
    assert (finding.history, finding.opportunity) == (expected, Verdict.NOT_ESTABLISHED)


@pytest.mark.parametrize("change", [{"tracks": ()}, {"searched_tracks": ("rgb-only",)}, {"evaluations": 4}])
def test_bad_configs_are_refused(change):
    with pytest.raises(InputError):
        replace(STUDY.presets["smoke"], **change)
