"""The protocol's sixteen checks. Each must pass on pyvox, and fail once a leak that it guards against is planted."""

import copy
import tempfile
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import pytest
import torch

import pyvox
from pyvox.data.datasets import GeneratedRooms
from pyvox.data.frames import Frames
from pyvox.evaluate import metrics
from pyvox.evaluate.rollout import query_error
from pyvox.evaluate.sealing import SealError, Vault, fingerprint
from pyvox.model.carrier import SITES, Carrier
from pyvox.model.layers import WritableMLP
from pyvox.model.losses import LossWeights
from pyvox.model.state import Prediction
from pyvox.model.streaming import ACTIONS, StreamModel
from pyvox.model.writes import RULES, WriteConfig, WriteRule
from pyvox.report import Report
from pyvox.stream import stream as stream_module
from pyvox.stream.controller import Controller
from pyvox.stream.policies import Schedule
from pyvox.stream.stream import Stream
from pyvox.studies.runner import run_study
from pyvox.studies.streaming import sealed_inputs
from pyvox.studies.trajectories import STUDY, scoring, study
from pyvox.studies.trajectories.config import Config
from pyvox.train.branches import budget_for
from pyvox.train.data import Data
from pyvox.train.loop import Optimization, fit, seeded
from pyvox.train.unrolled import UnrolledRecipe

CONFIG = STUDY.presets["smoke"]
CHECKS, LEAKS = [], []


def check(function):
    CHECKS.append(function)
    return function


def leak(owner, name):
    """Plant the function in place of `owner.name`, whose original it takes first, against the latest check."""

    def register(function):
        LEAKS.append(pytest.param(CHECKS[-1], owner, name, function, id=function.__name__))

    return register


@cache
def clean_data():
    return CONFIG.open(None)


def scan():
    data = clean_data()
    return data.dataset.load(data.episodes("test")[0].scene)


def new_model(rule="residual", **carrier):
    network = replace(
        CONFIG.network, carrier=replace(CONFIG.network.carrier, **carrier), writes=WriteConfig(rule, 150)
    )
    with seeded(0):
        model = StreamModel(network).eval()
        for parameter in model.writes.parameters():
            torch.nn.init.normal_(parameter, std=0.5)
    return model


def after(model, *actions):
    stream, frames = Stream(model, scan()[:2]), scan()[2:]
    for frame, action in zip(frames, actions, strict=False):
        stream.step(frame, action)
    return stream


def contents(stream):
    """One hash of the evidence, fast weights, activations and state."""
    reading = stream.reading
    parts = [*stream.evidence.features, *reading.offsets.values(), *reading.activations.values()]
    return fingerprint({str(index): part for index, part in enumerate(parts)} | stream.state.tensors())


def spoiled(frames, chosen, depth_only=False):
    """`frames`, with other depth, colour and poses where `chosen` is true."""
    where = torch.tensor(chosen, dtype=torch.float32)
    depth, color, poses = (
        frames.depth * (1 + where[:, None, None]),
        frames.color,
        frames.cameras.cam_to_world.clone(),
    )
    if not depth_only:
        color = (where[:, None, None, None] - color).abs()
        poses[:, 0, 3] += 0.2 * where
    return Frames(color, depth, pyvox.Cameras(frames.cameras.intrinsics, poses, frames.size), "ray")


def altered_data(affects, depth_only=False):
    """The data, with every frame spoiled for which `affects(scene, frame)` holds."""
    data = clean_data()

    class Altered(GeneratedRooms):
        def load(self, name, indices=None):
            chosen = [affects(name, index) for index in indices]
            return spoiled(data.dataset.load(name, indices), chosen, depth_only)

        truth = load

    return Data(Altered(1), data.manifest)


@check
def held_out_frames_change_nothing_before_sealing():
    episode = clean_data().episodes("test")[0]
    with seeded(0):
        controller = Controller()
        torch.nn.init.normal_(controller.network.last.weight)

    def outcome(changed):
        vault = Vault(altered_data(lambda _, frame: frame in changed).dataset, [episode])
        warmup, arriving = sealed_inputs(vault, episode)
        stream = Stream(new_model(), warmup, controller)
        costs = stream.costs(arriving, len(episode.queries))
        records = stream.limit(budget_for(costs, len(arriving), 0.5), len(arriving), costs).run(arriving)
        return contents(stream), [(record.action, record.balance) for record in records]

    assert outcome(()) == outcome(episode.queries)
    assert outcome(()) != outcome(episode.stream[-1:])


@leak(Vault, "inputs")
def a_query_joins_the_inputs(inputs, vault, episode, frames):
    return Frames.cat([inputs(vault, episode, frames), vault._dataset.load(episode.scene, episode.queries)])


@check
def a_prefix_does_not_depend_on_later_frames():
    def prefix(frames, last):
        stream = Stream(new_model(), frames[:2], Schedule("fuse", "all", last))
        return [(record.state_after, record.applied_norms) for record in stream.run(frames[2:])[:2]]

    frames = scan()[:5]
    assert prefix(frames, "off") == prefix(spoiled(frames, [0, 0, 0, 0, 1]), "all")


@leak(Stream, "run")
def frames_are_lifted_ahead_in_one_batch(run, stream, frames):
    stream.evidence = stream.model.carrier.observe(frames, stream.evidence)
    return run(stream, frames)


@check
def every_action_reads_by_one_path_whatever_follows():
    model, frames = new_model(), scan()
    for action in ACTIONS:
        ends = set()
        for later in ACTIONS:
            stream = Stream(model, frames[:2], Schedule("complete", action, later))
            stream.run(frames[2:4])
            ends.add(contents(stream))
        assert len(ends) == 1
        assert fingerprint(stream.state) == fingerprint(
            model.carrier.read(stream.evidence, stream.offsets).state
        )


@leak(Stream, "step")
def sites_that_will_be_written_take_a_half_precision_path(step, stream, *arguments):
    record = step(stream, *arguments)
    if "fuse" in stream.policy.actions:
        stream.reading = stream.with_offsets(
            {site: each.half().float() for site, each in stream.offsets.items()}
        ).reading
    return record


@leak(Stream, "step")
def off_takes_a_shortcut_without_offsets(step, stream, *arguments):
    record = step(stream, *arguments)
    if record.action == "off":
        stream.reading = stream.model.carrier.read(stream.evidence)._replace(offsets=stream.offsets)
    return record


@check
def a_zero_write_equals_off_and_the_applied_increment_is_logged():
    model = new_model()
    start = after(model, "all")
    huge = start.with_offsets({"complete": torch.full_like(start.offsets["complete"], 1e9)})
    record = huge.step(scan()[3], "complete")
    assert record.applied_norms["complete"] == 0 < record.proposed_norms["complete"]
    for head in model.writes.heads.values():
        head.gate.data.zero_()
    written, unwritten = start.fork(), start.fork()
    written.step(scan()[3], "all")
    unwritten.step(scan()[3], "off")
    assert contents(written) == contents(unwritten)


@leak(stream_module, "committed")
def a_write_also_decays_the_offsets(committed, offsets, increments):
    return committed(
        {site: each * (0.99 if each.max() < 1 else 1) for site, each in offsets.items()}, increments
    )


@leak(Stream, "step")
def the_proposal_is_logged_as_applied(step, *arguments):
    record = step(*arguments)
    return replace(record, applied_norms=record.proposed_norms)


@check
def both_sites_are_written_from_one_snapshot():
    for rule in ("statistics", "residual"):
        model = new_model(rule)
        together, alone, later = (
            after(model, *actions).offsets["complete"]
            for actions in (["off", "all"], ["off", "complete"], ["fuse", "all"])
        )
        assert torch.equal(together, alone)
        assert not torch.equal(together, later)


@leak(StreamModel, "propose")
def complete_reads_the_new_fuse_write(propose, model, reading, thumbnail, action):
    if action != "all":
        return propose(model, reading, thumbnail, action)
    first = propose(model, reading, thumbnail, "fuse")
    reading = model.carrier.reread(reading, stream_module.committed(reading.offsets, first))
    return first | propose(model, reading, thumbnail, "complete")


@check
def fast_weights_do_not_change_the_statistics_rules_targets():
    model, calls = new_model("statistics"), []
    for history in ("off", "all"):
        stream = after(model, history)
        with patch("pyvox.write", wraps=pyvox.write) as write:
            stream.step(scan()[3], "complete")
        calls.append(write.call_args.args)
    (activations, targets, _, _, mask, *_), other = calls
    assert torch.equal(targets, other[1]) and torch.equal(mask, other[4])
    assert not torch.equal(activations, other[0])


@leak(Carrier, "read")
def targets_are_weighted_by_the_predicted_density(read, *arguments):
    reading = read(*arguments)
    return reading._replace(statistics=reading.statistics * reading.state.density.view(-1, 1).sigmoid())


@check
def increments_fit_and_nothing_unseen_counts():
    for rule in RULES:
        model = new_model(rule)
        for site, increment in model.propose(after(model, "off").reading, scan()[2], "all").items():
            assert increment.any() and increment.shape == getattr(model.carrier, site).down.weight.shape
        assert not any(each.any() for each in after(new_model(rule, min_views=9), "all").offsets.values())
    stream, frame = after(new_model()), scan()[2]
    beyond = frame.cameras.cam_to_world.clone()
    beyond[:, :3, 3] += 100 * beyond[:, :3, 2]  # The whole box lies behind this camera.
    before = stream.evidence.features
    stream.step(
        Frames(frame.color, frame.depth, pyvox.Cameras(frame.cameras.intrinsics, beyond, frame.size), "ray"),
        "all",
    )
    assert all(map(torch.equal, before, stream.evidence.features))
    assert not any(each.any() for each in stream.offsets.values())


@leak(pyvox, "write")
def the_mask_is_ignored(write, activations, targets, gate, projection, mask, *options):
    return write(activations, targets, gate, projection, torch.ones_like(mask), *options)


@leak(Carrier, "observe")
def padding_counts_as_a_view(observe, *arguments):
    evidence = observe(*arguments)
    count = torch.full_like(evidence.features.count, evidence.views)
    return evidence._replace(features=evidence.features._replace(count=count))


@check
def a_new_stream_starts_clean_and_a_reset_touches_one_site():
    model = new_model()
    fresh, used = contents(after(model)), after(model, "all", "all")
    assert contents(after(model)) == fresh
    before = contents(used)
    reset = used.with_offsets({"fuse": torch.zeros_like(used.offsets["fuse"])})
    assert contents(used) == before
    assert not reset.offsets["fuse"].any() and torch.equal(
        reset.offsets["complete"], used.offsets["complete"]
    )
    assert fingerprint(reset.state) == fingerprint(model.carrier.read(used.evidence, reset.offsets).state)


@leak(Stream, "step")
def offsets_stay_in_the_model(step, stream, *arguments):
    record = step(stream, *arguments)
    stream.model.zero_offsets = lambda: stream.offsets
    return record


@leak(Stream, "with_offsets")
def a_reset_keeps_the_old_state(with_offsets, stream, offsets):
    twin = with_offsets(stream, offsets)
    twin.reading = twin.reading._replace(state=stream.state)
    return twin


@check
def queries_only_read_and_the_last_write_shows():
    model, cameras = new_model(), scan()[6:8].cameras
    stream = after(model, "off", "all")
    before = contents(stream)
    first = [stream.view(cameras[index]).depth for index in (0, 1)]
    second = [stream.view(cameras[index]).depth for index in (1, 1, 0)]
    assert contents(stream) == before
    assert torch.equal(first[0], second[2]) and torch.equal(first[1], second[1])
    assert not torch.equal(first[0], after(model, "off", "off").view(cameras[0]).depth)


@leak(Stream, "view")
def a_query_sharpens_the_state(view, stream, cameras):
    stream.state.density.mul_(1.001)
    return view(stream, cameras)


@leak(Carrier, "reread")
def a_write_shows_only_at_the_next_frame(_, carrier, reading, offsets):
    return reading._replace(offsets=offsets)


@check
def each_site_reaches_the_state_and_the_rendering():
    stream, cameras = after(new_model(), "off"), scan()[3].cameras
    for site in SITES:
        nudged = stream.with_offsets({site: stream.offsets[site] + 0.01})
        assert not torch.equal(nudged.state.density, stream.state.density)
        assert not any(map(torch.equal, nudged.view(cameras)[:2], stream.view(cameras)[:2]))


@leak(WritableMLP, "project")
def the_second_site_drops_its_offset(project, layer, activations, offset=None, **terms):
    return project(
        layer, activations, offset if layer.up.in_features > layer.down.out_features else None, **terms
    )


@check
def no_prediction_changes_the_mask():
    queries = scan()[6:8]
    depth, valid = queries.depth.clone(), queries.depth > 0
    depth[:, :4] = 0
    expected = float((valid[:, :4].sum((1, 2)) / valid.sum((1, 2))).mean())
    abstaining = Prediction(depth, opacity=(depth > 0).float())
    assert query_error(abstaining, queries) == pytest.approx(expected)
    assert float(metrics.view_metrics(abstaining, queries)["absrel"].mean()) == pytest.approx(expected)


@leak(metrics, "_scored")
def transparent_pixels_are_not_scored(scored, depth, truth):
    return scored(depth, truth) & (depth > 0)


@check
def a_run_repeats_bit_for_bit():
    for rule in RULES:
        model = new_model(rule)
        assert contents(after(model, "all", "fuse")) == contents(after(copy.deepcopy(model), "all", "fuse"))


@leak(WriteRule, "packed")
def the_pack_is_drawn_anew(_, rule, values):
    return values[torch.randperm(len(values))[: len(rule.pack)]]


@check
def one_context_does_not_see_the_other():
    episode = clean_data().episodes("test")[0]
    first, second = scoring.context_pairs(episode)["interleaved"]

    def states(changed):
        data = altered_data(lambda _, frame: frame in changed)
        with patch.object(Vault, "seal", autospec=True, side_effect=Vault.seal) as seal:
            scoring.score_schedules(new_model(), data, {"all": ("all",) * 3}, ["all"])
        sealed = dict(call.args[1:] for call in seal.call_args_list)
        return [fingerprint(sealed["all", episode, "interleaved", side]) for side in (0, 1)]

    plain, other, anchor = states(()), states(second[1:]), states(first[:1])
    assert plain[0] == other[0] and plain[1] != other[1]
    assert plain[0] != anchor[0] and plain[1] != anchor[1]


@leak(Vault, "inputs")
def exposure_is_matched_over_the_whole_episode(inputs, vault, episode, frames):
    given, mean = inputs(vault, episode, frames), inputs(vault, episode, episode.observed).color.mean()
    return Frames(given.color * mean, given.depth, given.cameras, "ray")


@check
def both_readouts_train_on_the_same_tuples():
    def tuples(readout):
        job = CONFIG.recipe(readout=readout).prepare(clean_data(), torch.device("cpu"))
        with (
            patch.object(StreamModel, "loss", autospec=True, side_effect=StreamModel.loss) as loss,
            patch.object(Carrier, "observe", autospec=True, side_effect=Carrier.observe) as observe,
        ):
            fit(job.model, job.loss, Optimization(3), label=None)
        labels = [(fingerprint(call.args[2]._asdict()), call.args[3]) for call in loss.call_args_list]
        return labels, [fingerprint(call.args[1].color) for call in observe.call_args_list]

    fixed = tuples("fixed")
    assert len(fixed[0]) >= 3 and fixed == tuples("residual")


@leak(UnrolledRecipe, "job")
def the_residual_readout_gets_more_rays(job, recipe, *arguments):
    return job(replace(recipe, rays=recipe.rays * (1 + (recipe.network.readout == "residual"))), *arguments)


def study_results(data, track):
    config = replace(
        CONFIG, tracks=(track,), searched_tracks=(), optimization=Optimization(2), unrolled=Optimization(2)
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(Config, "open", return_value=data),
        patch.object(study, "write_report", return_value=Report("", "", "")),
    ):
        return run_study(replace(STUDY, presets={"smoke": config}), "smoke", folder, device="cpu")


@check
def the_rgb_only_track_reads_no_depth():
    plain, other = (
        study_results(altered_data(lambda *_, on=on: on, depth_only=True), "rgb-only") for on in (False, True)
    )
    assert all(plain[part] == other[part] for part in ("training", "selection", "state_fingerprints"))
    assert plain["absrel_per_scene"] != other["absrel_per_scene"]


@leak(study, "choose_schedules")
def the_action_is_chosen_by_depth(choose, model, data, _, timetables):
    return choose(model, data, "absrel", timetables)


@leak(Config, "recipes")
def the_loss_keeps_its_depth_terms(recipes, config):
    return {arm: replace(recipe, loss=LossWeights()) for arm, recipe in recipes(config).items()}


@check
def labels_and_masks_of_the_evaluation_do_not_flow_back():
    held = {(each.scene, frame) for each in clean_data().episodes("test") for frame in each.queries}
    plain = study_results(altered_data(lambda *_: False), "depth")
    with patch.object(scoring, "common_support", lambda first, second, queries: queries.depth > 1):
        other = study_results(altered_data(lambda *frame: frame in held), "depth")
    assert all(plain[part] == other[part] for part in ("training", "selection", "state_fingerprints"))
    assert plain["absrel_per_scene"] != other["absrel_per_scene"]


@leak(Data, "episodes")
def choices_are_made_on_test_scenes(episodes, data, split):
    return episodes(data, "test" if split == "validation" else split)


@leak(metrics, "view_metrics")
def scoring_rescales_the_sealed_box(view_metrics, prediction, queries, volume):
    volume.bounds.mul_(queries.depth.median() / prediction.depth.median())
    return view_metrics(prediction, queries, volume)


@pytest.mark.parametrize("holds", CHECKS)
def test_the_check_passes(holds):
    holds()


@pytest.mark.parametrize(("holds", "owner", "name", "planted"), LEAKS)
def test_the_check_catches_a_leak(holds, owner, name, planted, monkeypatch):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **options: planted(original, *args, **options))
    with pytest.raises((AssertionError, SealError)) as caught:
        holds()
    # The check itself must object, or the vault: not a slip in the planting.
    assert caught.type is SealError or caught.traceback[-1].name == holds.__name__


def test_there_are_sixteen_checks_each_with_a_leak():
    assert len(CHECKS) == 16
    assert {case.values[0] for case in LEAKS} == set(CHECKS)
