import dataclasses
import json

import pytest
import torch

from pyvox.data.frames import Frames
from pyvox.data.rooms import generate_scan
from pyvox.errors import InputError
from pyvox.model.carrier import CarrierConfig, Evidence
from pyvox.model.streaming import ACTIONS, StreamModel, StreamModelConfig
from pyvox.model.writes import RULES, WriteConfig
from pyvox.stream.controller import Controller, ControllerConfig, SwitchLimited
from pyvox.stream.ledger import LedgerError
from pyvox.stream.policies import OFF, Schedule, color_greedy
from pyvox.stream.stream import Stream
from pyvox.stream.summary import WIDTHS, summarize
from pyvox.train.branches import budget_for
from pyvox.train.loop import seeded
from pyvox.train.unrolled import unroll


@pytest.fixture(scope="module")
def frames():
    return generate_scan(3, 8, (12, 16))


def small(rule="residual", **carrier):
    with seeded(0):
        config = CarrierConfig(grid=6, width=4, samples=12, **carrier)
        return StreamModel(StreamModelConfig(config, WriteConfig(rule, tokens=150), feedback_side=8)).eval()


def controller(seed=0, inputs="feedback"):
    with seeded(seed):
        policy = Controller(ControllerConfig(inputs))
        torch.nn.init.normal_(policy.network.last.weight)
        policy.spread.fill_(0.05)
    return policy


@pytest.mark.parametrize("rule", RULES)
def test_training_unrolls_the_stream_that_is_deployed(frames, rule):
    model, actions = small(rule), ["fuse", "off", "off", "all", "complete", "off"]
    stream = Stream(model, frames[:2], Schedule(*actions))
    stream.run(frames[2:])
    (state,) = unroll(model, Evidence(stream.state.volume), frames, actions, {5})
    torch.testing.assert_close(state.density, stream.state.density)
    assert all(offset.any() for offset in stream.offsets.values())
    state.color.sum().backward()
    assert all(parameter.grad.any() for parameter in model.writes.parameters())


def test_without_writes_the_state_is_the_carriers_in_the_warm_up_box(frames):
    model = small()
    stream = Stream(model, frames[:2])
    stream.run(frames[2:])
    expected = model.carrier(frames, model.config.carrier.place(frames[:2]))
    torch.testing.assert_close(stream.state.tensors(), expected.tensors())


def test_a_late_frame_costs_what_an_early_one_does(frames):
    stream, sizes, works = Stream(small(), frames[:2], Schedule("all")), set(), []
    for step in range(40):
        works.append(stream.step(frames[step % 8]).work)
        sizes.add(sum(tensor.untyped_storage().nbytes() for tensor in stream.saved()[0].values()))
    assert len(sizes) == 1 and all(work == works[0] for work in works)
    assert not stream.state.density.requires_grad


@pytest.mark.parametrize("rule", ["statistics", "residual"])
def test_direct_rules_need_no_autograd(frames, rule):
    with torch.inference_mode():
        assert Stream(small(rule), frames[:2]).step(frames[2], "all").applied_norms["fuse"] > 0


def test_only_a_policy_that_reads_feedback_pays_for_it(frames):
    policies = (OFF, controller(inputs="state"), controller())
    plain, blind, seeing = (Stream(small(), frames[:2], each).step(frames[2], "off") for each in policies)
    assert "render" not in plain.work | blind.work and not blind.error_before
    assert seeing.calls["render"] == 1 and seeing.error_before["absrel"] > 0
    assert json.loads(json.dumps(dataclasses.asdict(seeing)))["frame"] == "2"


def test_withheld_inputs_change_no_value(frames):
    summary = summarize(Stream(small(), frames[:2]).situation(frames[2]))[None].detach()
    assert summary.shape == (1, sum(WIDTHS.values())) and summary[0, -WIDTHS["feedback"] :].any()
    changed = summary.clone()
    changed[:, WIDTHS["frame"] :] = -1
    blind, seeing = controller(inputs="frame"), controller()
    assert torch.equal(blind.values_of(summary), blind.values_of(changed))
    assert not torch.equal(seeing.values_of(summary), seeing.values_of(changed))


def test_a_colour_only_stream_ignores_depth(frames):
    model, states = small(depth_input=False, bounds="prior", near=0.3, far=5.0), []
    for given in (frames, Frames(frames.color, None, frames.cameras)):
        stream = Stream(model, given[:2], controller())
        states.append([stream.step(frame, "all").state_after for frame in given[2:4]])
        states[-1].append(summarize(stream.situation(given[4])).tolist())
    assert states[0] == states[1]


@pytest.mark.parametrize("seed", range(6))
def test_budgets_and_switch_limits_hold(frames, seed):
    limit = seed % 3
    stream = Stream(small(), frames[:2], SwitchLimited(controller(seed), limit))
    costs = stream.costs(frames, queries=1)
    budget = budget_for(costs, 6, 0.1 + seed / 8)
    records = stream.limit(budget, 6, costs).run(frames[2:])
    assert (
        records[-1].balance == budget - sum(sum(each.work.values()) for each in records) >= costs.final.total
    )
    assert stream.history.switches <= limit


@pytest.mark.parametrize("policy", [Schedule("all", "fuse"), color_greedy, controller()])
def test_a_saved_stream_and_a_fork_go_on_alike(frames, tmp_path, policy):
    stream = Stream(small(), frames[:2], policy)
    costs = stream.costs(frames)
    stream.limit(budget_for(costs, 5, 0.5), 5, costs).run(frames[2:4])
    stream.save(tmp_path / "stream")
    resumed = Stream.load(tmp_path / "stream", policy=None if isinstance(policy, Schedule) else policy)
    runs = [each.run(frames[4:7]) for each in (stream.fork(), resumed, stream)]
    logs = [
        [(record.step, record.action, record.balance, record.state_after) for record in run] for run in runs
    ]
    assert logs[0] == logs[1] == logs[2]
    if not isinstance(policy, Schedule):
        with pytest.raises(InputError, match="pass it as policy"):
            Stream.load(tmp_path / "stream")


def test_a_failed_step_changes_nothing(frames):
    stream = Stream(small(), frames[:2])
    costs = stream.costs(frames)
    stream.limit(budget_for(costs, 2, 0), 2, costs)
    before = stream.state
    for error, frame, action in [
        (LedgerError, frames[2], "all"),
        (LedgerError, frames[2].resized((6, 8)), "off"),
        (InputError, frames[2], "both"),
        (InputError, frames[2:4], "off"),
        (InputError, Frames(frames.color, None, frames.cameras)[2], "off"),
    ]:
        with pytest.raises(error):
            stream.step(frame, action)
    assert stream.state is before and stream.run(frames[2:4])[-1].balance == 0


def test_greedy_takes_the_action_that_best_fits_the_new_colour(frames):
    model = small("gradient")
    stream = Stream(model, frames[:3], color_greedy)
    frame, errors = model.thumbnail(frames[3]), {}
    for action in ACTIONS:
        fork = stream.fork(OFF)
        fork.step(frames[3], action)
        errors[action] = float((fork.view(frame.cameras).color - frame.color).abs().mean())
    assert stream.step(frames[3]).action == min(errors, key=errors.get) and len(set(errors.values())) == 4
