import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from pyvox.cli import build_app, demo
from pyvox.errors import InputError
from pyvox.train import run as training


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    return tmp_path


def run(command):
    result = CliRunner().invoke(build_app(), command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("command", ["plan scan --budget 1", "reconstruct scan --out out --size native"])
def test_the_readers_advice_can_be_followed(folder, command):
    for kind, image in (("images", np.zeros((24, 32, 3), np.uint8)), ("depth", np.full((24, 32), 2, "u2"))):
        (folder / "scan" / kind).mkdir(parents=True)
        Image.fromarray(image).save(f"scan/{kind}/0.png")
    np.savetxt("scan/poses.txt", np.eye(4).reshape(1, 16))
    with pytest.raises(InputError, match="give --intrinsics FX FY CX CY"):
        run(command)
    with pytest.raises(InputError, match=r"give --depth-scale 1$"):
        run(f"{command} --intrinsics 30 30 16 12")
    run(f"{command} --intrinsics 30 30 16 12 --depth-scale 1")


@pytest.mark.parametrize("command", ["demo", "reconstruct scan --out out"])
@pytest.mark.parametrize("name", ["mesh.ply", "results.json"])
def test_other_work_is_not_replaced(folder, command, name):
    (folder / "out" / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        run(command)
    assert (folder / "out" / name).read_text() == "mine"


def test_the_demo_replaces_a_demo_but_not_a_reconstruction(folder, monkeypatch):
    names = []
    monkeypatch.setattr("pyvox.data.rooms.generate_scan", lambda *_, **__: None)
    monkeypatch.setattr(demo, "run", lambda frames, out, name, new_scene: names.append(name))
    (folder / "out/scene.safetensors").touch()
    (folder / "out/results.json").write_text('{"scan": "kitchen"}')
    with pytest.raises(InputError, match="other work"):
        run("demo")
    (folder / "out/results.json").write_text('{"scan": "generated room 3"}')
    run("demo")
    assert names == ["generated room 0"]


def test_a_model_named_in_the_config_has_its_own_defaults(folder, monkeypatch):
    def train(settings, *_, **__):
        raise InterruptedError(settings)

    monkeypatch.setattr(training, "train", train)
    (folder / "run.toml").write_text('model = "refiner"')
    with pytest.raises(InterruptedError) as stopped:
        run("train --out out --config run.toml")
    assert stopped.value.args[0] == training.default_config("refiner")
    for options in ("--config run.toml --model streaming", "--weights shipped --model carrier"):
        with pytest.raises(InputError, match="refiner"):
            run(f"train --out out {options}")
