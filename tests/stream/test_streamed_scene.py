import json

import pytest
import torch
from typer.testing import CliRunner

import pyvox
from pyvox.cli import build_app
from pyvox.data.rooms import generate_scan
from pyvox.errors import InputError
from pyvox.model.carrier import Carrier, CarrierConfig
from pyvox.model.streaming import StreamModel, StreamModelConfig
from pyvox.stream.controller import Controller, SwitchLimited
from pyvox.stream.policies import Schedule
from pyvox.stream.prices import PriceTable, Tariff
from pyvox.stream.stream import Stream

NETWORK = CarrierConfig(grid=6, width=4, samples=12)
OPS = ("render", "lift", "write", "depth_cue", "encoder", "pointwise", "voxel_conv", "summary")
PRICES = PriceTable({op: Tariff(1.0, (0.0,)) for op in OPS})  # a millisecond per call


@pytest.fixture(scope="module")
def scan():
    return generate_scan(900_003, 12, (12, 16))


def new_model(seed=0):
    torch.manual_seed(seed)
    model = StreamModel(StreamModelConfig(NETWORK))
    for parameter in model.writes.parameters():
        torch.nn.init.normal_(parameter)
    return model


def new_controller():
    controller = Controller()
    torch.nn.init.normal_(controller.network.last.weight)
    controller.network.last.bias.data[0] = -100  # It always writes.
    return controller


def depth_after(scene, frames, scan):
    scene.add(frames)
    return scene.view(scan[10:].cameras).depth


def test_a_scene_is_the_stream_however_its_frames_are_grouped(scan):
    model = new_model()
    stream = Stream(model, scan[:4], Schedule("all"))
    stream.run(scan[4:10])
    scene = pyvox.Scene(model)
    unwritten = depth_after(pyvox.Scene(model, controller="off"), scan[:10], scan)
    for part in (scan[:1], scan[1:3], scan[3:7], scan[7:10]):
        depth = depth_after(scene, part, scan)
    torch.testing.assert_close(depth, stream.view(scan[10:].cameras).depth)
    assert not torch.allclose(depth, unwritten)


def test_a_plain_carrier_writes_nothing_unless_asked(scan, tmp_path):
    carrier = Carrier(NETWORK)
    carrier.save(tmp_path / "carrier.safetensors")
    expected = carrier(scan[:10], NETWORK.place(scan[:4])).render(scan[10:].cameras).depth
    torch.testing.assert_close(
        depth_after(pyvox.Scene(tmp_path / "carrier.safetensors"), scan[:10], scan), expected
    )
    with torch.inference_mode():
        assert not torch.allclose(
            depth_after(pyvox.Scene(carrier, controller="all"), scan[:10], scan), expected
        )


@pytest.mark.parametrize("saved_after", [0, 2, 7])
@pytest.mark.parametrize("controller", ["fuse", "greedy", "learned", "limited"])
def test_a_saved_scene_goes_on_as_if_unbroken(scan, tmp_path, saved_after, controller):
    model, learned = new_model(), new_controller()
    policy = {"learned": learned, "limited": SwitchLimited(learned, 1)}.get(controller, controller)
    scene = pyvox.Scene(model, controller=policy, budget=60, prices=PRICES)
    scene.add(scan[:saved_after])
    scene.save(tmp_path / "scene.safetensors")
    loaded = pyvox.Scene.load(tmp_path / "scene.safetensors")
    assert torch.equal(*(depth_after(each, scan[saved_after:10], scan) for each in (scene, loaded)))
    assert loaded.model.stream.ledger.saved() == scene.model.stream.ledger.saved()


def test_the_budget_is_per_frame_and_what_is_unspent_is_kept(scan):
    model = new_model()
    costs = Stream(model, scan[:4]).costs(scan)
    budget = costs.mandatory.total + costs.actions["all"].total / 2
    scene = pyvox.Scene(model, budget=budget)
    scene.add(scan[:10])
    assert scene.model.stream.history.counts == (3, 0, 0, 3)
    assert scene.model.stream.ledger.balance == 0
    poor = pyvox.Scene(model, budget=costs.mandatory.total - 1)
    with pytest.raises(InputError, match="too small"):
        poor.add(scan)
    assert poor.frames_added == 0 and poor.model.stream is None


def test_a_controller_comes_with_its_file_and_fits_one_model(scan, tmp_path):
    model, controller, path = new_model(), new_controller(), tmp_path / "controller.safetensors"
    controller.save(path, model)
    expected = depth_after(pyvox.Scene(model, controller=controller), scan[:10], scan)
    for scene in (pyvox.Scene(path), pyvox.Scene(model, controller=str(path))):
        assert isinstance(scene.model.policy, Controller)
        assert torch.equal(depth_after(scene, scan[:10], scan), expected)
    with pytest.raises(InputError, match="another model"):
        pyvox.Scene(new_model(1), controller=path)


def test_measured_pixels_need_measurements(scan):
    carrier = Carrier(CarrierConfig(grid=12, width=4))
    with torch.no_grad():
        carrier.heads.bias[0] = 30  # Opaque: every ray ends at its camera, in free space.
    scene = pyvox.Scene(carrier)
    scene.add(scan[:6])
    stream = scene.model.stream
    assert scene.view(scan[2].cameras).measured.float().mean() < 0.5
    stream.state.density.copy_(torch.where(stream.evidence.cue[:, 0] > 0.3, 50.0, -50).view(12, 12, 12))
    assert scene.view(scan[2].cameras).measured.float().mean() > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 1e6, "model": "grid"}, "trained carrier"),
        ({"controller": "every"}, "not a file, nor one of"),
        ({"budget": -1}, "above 0"),
        ({"prices": PRICES}, "give a budget"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        pyvox.Scene(**{"model": new_model(), **options})


def test_reconstruct_takes_a_carrier_a_controller_and_a_budget(scan, tmp_path, monkeypatch):
    monkeypatch.setattr("pyvox.read", lambda *_, **__: scan)
    monkeypatch.setattr("pyvox.reconstruct.FLIGHT_FRAMES", 2)
    new_model().save(tmp_path / "model.safetensors")
    PRICES.save(tmp_path / "prices.json")
    words = ["reconstruct", tmp_path, "--out", tmp_path / "out", "--model", tmp_path / "model.safetensors"]
    words += ["--controller", "complete", "--budget", 50, "--prices", tmp_path / "prices.json"]
    assert CliRunner().invoke(build_app(), list(map(str, words)), catch_exceptions=False).exit_code == 0
    assert json.loads((tmp_path / "out" / "results.json").read_text())["model"]["absrel"] > 0
    stream = pyvox.Scene.load(tmp_path / "out" / "scene.safetensors").model.stream
    assert (stream.history.counts, stream.ledger.prices) == ((0, 0, 8, 0), PRICES)
