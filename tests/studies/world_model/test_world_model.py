import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import typer
from typer.testing import CliRunner

from pyvox.cli.study import study
from pyvox.studies.world_model import analysis
from pyvox.studies.world_model.baselines import ConstantVelocity
from pyvox.studies.world_model.hovercraft import Hovercraft
from pyvox.studies.world_model.planner import Shooting, fly
from pyvox.studies.world_model.protocol import (
    ABLATIONS,
    CONSTANT,
    GRU,
    LIFTED,
    MLP,
    PRESETS,
    TRUE,
    Config,
    Trial,
)


def test_one_step_and_its_reward_by_hand():
    craft, state = Hovercraft(), np.array([0, 0, 3, 4, 1.5, 0])
    expected = [0.311, 0.394, 3.11, 3.94, 1.5 * np.cos(0.04), 1.5 * np.sin(0.04)]
    np.testing.assert_allclose(craft.step(state, np.array([7.0, 0])), expected)
    assert craft.reward(state) == pytest.approx(-2)


def test_the_data_has_its_stated_size_and_mix():
    craft = Hovercraft(action_noise=0.0)
    trial = Trial(Config(craft=craft), 0)
    states, actions, after = trial.training.transitions()
    assert len(states) == 3200
    np.testing.assert_allclose(craft.step(states, actions), after)
    assert np.mean((actions != craft.steer(states)).any(axis=1)) == pytest.approx(0.35, abs=0.03)
    assert len(np.unique(trial.test.transitions()[0], axis=0)) == 700
    np.testing.assert_allclose(
        craft.rollout(trial.test.states[:, 0], trial.test.actions), trial.test.states[:, 1:]
    )
    for seen in (trial.training, trial.validation):
        assert not np.isin(trial.test.states, seen.states).any()


def test_constant_velocity_coasts():
    path = ConstantVelocity(0.5).rollout(np.array([0.0, 1, 2, 4, 7, 7]), np.ones((2, 2)))
    assert path.tolist() == [[1, 3, 2, 4, 7, 7], [2, 5, 2, 4, 7, 7]]


def test_the_planner_does_as_well_as_its_model():
    craft = Hovercraft()
    true, blind, reversed_thrust = (
        fly(rollout, craft, Shooting(), 4, 60, np.random.default_rng(0)).mean()
        for rollout in (craft.rollout, ConstantVelocity(craft.dt).rollout, lambda s, a: craft.rollout(s, -a))
    )
    assert reversed_thrust < blind < 2 * true


@pytest.mark.parametrize("name", [MLP, GRU])
def test_a_network_learns_without_the_test_episodes(name):
    config = PRESETS["smoke"]
    brief = replace(config.mlp, steps=100)
    trial = Trial(replace(config, mlp=brief, gru=brief), 0)
    test, trial.test = trial.test, None
    network = trial.network(name, trial.train(name, torch.device("cpu"), None)["weights"])
    trial.lifted()
    trial.test = test
    assert trial.score(network.rollout)["mse"][0] < 0.2 * trial.score(ConstantVelocity(0.1).rollout)["mse"][0]

    # Fed its own predictions as one sequence, as in training, it repeats them.
    path = network.rollout(test.states[:, 0], test.actions)
    inputs = np.concatenate([test.states[:, :1], path[:, :-1]], axis=1)
    forced, _ = network(torch.tensor(inputs).float(), torch.tensor(test.actions).float())
    np.testing.assert_allclose(forced.detach(), path, atol=1e-5)


@pytest.mark.parametrize(
    ("gru", "verdict"),
    [
        ({}, "SUPPORTED"),
        ({"mse": np.full(16, 0.5)}, "PARTIAL"),  # It wins, but against an undertrained network.
        ({"mse": np.full(16, 1e-3)}, "NOT_ESTABLISHED"),
        ({"return": -10.0}, "HARMFUL"),
    ],
)
def test_the_verdict_is_the_weakest_comparison(gru, verdict):
    scores = {name: {"mse": np.full(16, 1e-2), "return": -90.0} for name in (MLP, GRU, TRUE, *ABLATIONS)}
    scores[CONSTANT] = {"mse": np.ones(16), "return": -90.0}
    scores[LIFTED] = {"mse": np.full(16, 1e-3), "return": -50.0}
    scores[GRU] |= gru
    bound = {"fitted_radius": 1, "radius": 1, "operator_norm": 1, "share_broken": {"radius": 0, "norm": 0}}
    fit = {CONSTANT: 1.0, MLP: 0.01, GRU: 0.01}
    trials = [{"scores": scores, "training_mse": fit, "bound": bound, "plan_milliseconds": {}}] * 10
    assert analysis.analyse(Config(), trials)["verdict"] == verdict


def test_the_smoke_preset_runs_from_the_command_line(tmp_path):
    app = typer.Typer()
    app.command()(study)
    arguments = ["world-model", "--preset", "smoke", "--out", str(tmp_path)]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    results = json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))
    assert results["verdict"] == "NOT_ESTABLISHED"  # Two seeds establish nothing.
    assert set(results["return"]) == {LIFTED, CONSTANT, MLP, GRU, TRUE, *ABLATIONS}
    assert len({value["mean"] for value in results["gap_to_ceiling"].values()}) > 4
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(f"<h2>{plate}. " in html for plate in ("I", "II", "III", "IV", "V", "VI"))
