import math

import pytest
import torch

from pyvox.config import from_dict
from pyvox.data.rooms import generate_scan
from pyvox.errors import InputError
from pyvox.evaluate.rollout import Inputs, Rollout, query_error
from pyvox.model.carrier import CarrierConfig
from pyvox.model.streaming import ACTIONS, StreamModel, StreamModelConfig
from pyvox.stream.controller import Controller, ControllerConfig
from pyvox.stream.policies import Schedule
from pyvox.stream.stream import Stream
from pyvox.stream.summary import WIDTHS
from pyvox.train import run
from pyvox.train.branches import Labels, branch, budget_for
from pyvox.train.controller import regress, unexplained
from pyvox.train.loop import Optimization, seeded

NETWORK = {"grid": 6, "width": 4, "samples": 12}


def test_labels_equal_replays_and_include_the_writes_forgone():
    with seeded(0):
        model = StreamModel(StreamModelConfig(CarrierConfig(**NETWORK)))
    frames = generate_scan(3, 6, (12, 16))
    rollout = Rollout(model, Inputs(frames[:2], frames[2:5]), frames[5:])
    costs = rollout.root.costs(frames)
    rollout.root.limit(budget_for(costs, 3, 0.34), 3, costs)  # room for one write of both sites
    labels = branch(rollout, [(), ("all", "off")], Schedule("all"), horizon=2)

    def replayed(*actions):
        stream = Stream(model, frames[:2], Schedule(*actions))
        stream.run(frames[2 : 2 + len(actions)])
        return query_error(stream.view(frames[5:].cameras), frames[5:])

    expected = [[replayed("off"), replayed("off", "all")], [replayed("all"), replayed("all", "off")]]
    assert torch.equal(labels.errors[0, [0, 3]], torch.tensor(expected))
    assert labels.errors[1].isfinite().tolist() == [[True, False]] + [[False, False]] * 3
    assert labels.advantages(2)[0].sum().abs() < 1e-6


def test_regression_finds_a_planted_rule_only_if_it_is_shown_the_cause():
    def planted(count):
        summaries, errors = torch.randn(count, sum(WIDTHS.values())), torch.zeros(count, len(ACTIONS), 1)
        errors[:, 1, 0], errors[::2, 3] = 0.01 * summaries[:, -1], math.nan
        return Labels(summaries, errors + torch.rand(count, 1, 1))

    with seeded(0):
        train, held = planted(1000), planted(200)
    quick = Optimization(100, 1e-2)
    seeing, blind = (
        regress(StreamModel(), ControllerConfig(inputs, 1), train, held, quick)
        for inputs in ("feedback", "state")
    )
    assert unexplained(seeing, train, held) < 0.1 and unexplained(blind, train, held) > 0.9


def test_train_makes_a_model_then_a_controller_in_one_file(tmp_path):
    changes = {
        "data": {
            "scenes": {"train": 2, "validation": 1},
            "size": [12, 16],
            "episodes_per_scene": 1,
            "episode": {"warmup": 2, "stream": 3},
        },
        "optimization": {"steps": 3, "warmup": 0},
        "streaming": {"network": {"carrier": NETWORK}, "rays": 32},
        "controller": {"branches": 1, "network": {"horizon": 2}},
    }
    first, second = (from_dict(changes, run.default_config(name)) for name in ("streaming", "controller"))
    run.train(first, tmp_path / "a")
    model, both = tmp_path / "a" / run.MODEL_FILE, tmp_path / "b" / run.MODEL_FILE
    with pytest.raises(InputError, match="needs --weights"):
        run.train(second, tmp_path / "b")
    with pytest.raises(InputError, match="holds no controller"):
        Controller.load(model)
    run.train(second, tmp_path / "b", weights=model)
    torch.testing.assert_close(StreamModel.load(both).state_dict(), StreamModel.load(model).state_dict())
    assert Controller.load(both).network.last.weight.any()
