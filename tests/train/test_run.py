import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import typer
from PIL import Image
from typer.testing import CliRunner

import pyvox
from pyvox.cli.train import train as command
from pyvox.config import read_config, write_config
from pyvox.data.datasets import GeneratedRooms
from pyvox.errors import InputError
from pyvox.model.carrier import Carrier, CarrierConfig
from pyvox.model.losses import LossWeights
from pyvox.train import carrier as carrier_training
from pyvox.train.cache import CachedDataset
from pyvox.train.carrier import CarrierRecipe
from pyvox.train.data import DataConfig
from pyvox.train.loop import Optimization
from pyvox.train.run import TrainConfig, train
from tests.test_reconstruct import save_scan

TINY = TrainConfig(
    validate_every=4,
    checkpoint_every=3,
    data=DataConfig({"train": 2, "validation": 1}, size=(12, 16)),
    optimization=Optimization(8, 1e-2),
    carrier=CarrierRecipe(CarrierConfig(grid=6, samples=16), rays=64),
)


def weights(folder):
    return Carrier.load(folder / "model.safetensors").state_dict()


def test_the_command_learns_and_writes_a_usable_model(tmp_path):
    (tmp_path / "run.toml").write_text(
        "validate_every = 20\n[data]\nscenes = {train = 6, validation = 2}\nsize = [16, 20]\n"
        "[optimization]\nsteps = 80\nwarmup = 5\n[carrier]\nrays = 256\n"
        "[carrier.network]\ngrid = 8\nsamples = 24\n"
    )
    app = typer.Typer()
    app.command()(command)
    result = CliRunner().invoke(app, ["--config", str(tmp_path / "run.toml"), "--out", str(tmp_path / "out")])
    assert result.exit_code == 0 and "(kept)" in result.output, result.output
    rows = [json.loads(line) for line in (tmp_path / "out/log.jsonl").read_text().splitlines()]
    assert min(row["evaluation"]["absrel"] for row in rows if "evaluation" in row) < 0.7 * rows[0]["depth"]
    assert Carrier.load(tmp_path / "out/model.safetensors").config.grid == 8
    assert read_config(tmp_path / "out/config.toml", TrainConfig) == read_config(
        tmp_path / "run.toml", TrainConfig
    )


def test_an_interrupted_carrier_ends_with_the_same_bits(tmp_path, monkeypatch):
    train(TINY, tmp_path / "whole")
    calls, loss = iter(range(5)), carrier_training.example_loss
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(carrier_training, "example_loss", lambda *given: (next(calls), loss(*given))[1])
        train(TINY, tmp_path / "broken")
    train(TINY, tmp_path / "broken")
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_other_runs_and_files_are_left_alone(tmp_path):
    train(TINY, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="rays was 64, now 32"):
        train(replace(TINY, carrier=replace(TINY.carrier, rays=32)), tmp_path)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    (tmp_path / "checkpoint.safetensors").unlink()
    with pytest.raises(InputError, match="no run to resume"):
        train(TINY, tmp_path)


def test_fine_tuning_starts_from_the_given_weights(tmp_path):
    start = Carrier(TINY.carrier.network)
    start.save(path := tmp_path / "start.safetensors")
    still = replace(TINY, optimization=Optimization(1, 0.0), carrier=CarrierRecipe())
    train(still, tmp_path / "out", weights=path)
    torch.testing.assert_close(weights(tmp_path / "out"), start.state_dict())
    with pytest.raises(InputError, match="holds CarrierConfig"):
        train(replace(still, carrier=CarrierRecipe(CarrierConfig(width=4))), tmp_path / "other", weights=path)


def test_training_on_colour_alone_reads_no_depth(tmp_path, monkeypatch):
    network = CarrierConfig(6, depth_input=False, bounds="prior", near=0.5, far=5, samples=16)
    config = replace(TINY, carrier=CarrierRecipe(network, LossWeights(1, 0, 0), 64))
    train(config, tmp_path / "with")
    load = GeneratedRooms.load
    for name in ("load", "truth"):
        monkeypatch.setattr(
            GeneratedRooms, name, lambda *a: pyvox.Frames((f := load(*a)).color, None, f.cameras)
        )
    train(config, tmp_path / "without")
    torch.testing.assert_close(weights(tmp_path / "with"), weights(tmp_path / "without"), rtol=0, atol=0)
    unset = replace(config.carrier, network=replace(network, near=None, far=None))
    with pytest.raises(InputError, match="set near and far"):
        train(replace(config, carrier=unset), tmp_path / "unset")


def test_real_scans(tmp_path, sample_data):
    for name in ("hololens_dining", "hololens_sofa"):
        (tmp_path / name).symlink_to(sample_data / name)
    config = replace(TINY, data=replace(TINY.data, episodes_per_scene=1))
    assert 0 < train(config, tmp_path / ".out", scans=tmp_path).evaluations[-1]["absrel"] < 2


def test_the_readers_advice_can_be_followed_in_a_config(tmp_path):
    for seed in (1, 2):
        for path in (save_scan(tmp_path / "scans" / str(seed), 16, seed) / "depth").iterdir():
            Image.fromarray(np.asarray(Image.open(path)) * 5).save(path)
    write_config(config := tmp_path / "run.toml", TINY)
    with pytest.raises(InputError, match=r"data\.reader\.depth_scale = 5000"):
        command(tmp_path / "out", config=config, data=tmp_path / "scans")
    config.write_text(config.read_text().replace("[data.reader]", "[data.reader]\ndepth_scale = 5000"))
    command(tmp_path / "out", config=config, data=tmp_path / "scans")
    assert read_config(tmp_path / "out" / "config.toml", TrainConfig).data.reader.depth_scale == 5000


def test_the_cache_stops_at_its_limit():
    rooms = CachedDataset(GeneratedRooms(1, size=(4, 4)), limit=2 * 16 * 16)
    name = rooms.names[0]
    assert [rooms.load(name, [i]) is rooms.load(name, [i]) for i in range(3)] == [True, True, False]
