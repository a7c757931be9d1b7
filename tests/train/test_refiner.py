from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pyvox
from pyvox.data.rooms import generate_scan
from pyvox.model.completion.refiner import SHIPPED, Refiner, RefinerConfig
from pyvox.train import run
from pyvox.train.loop import Optimization, fit
from pyvox.train.refiner import COARSE_STEPS, Example, RefinerRecipe, refiner_loss, window_examples
from tests.test_reconstruct import save_scan


@pytest.fixture(scope="module")
def example():
    clues, truth = window_examples(generate_scan(1, speed=0.3), np.random.default_rng(0))[-1]
    return Example(type(clues)._make(part.float() for part in clues), truth.float())


def test_training_lowers_the_error(example):
    torch.manual_seed(0)
    refiner = Refiner(RefinerConfig((8, 8)))
    log = fit(refiner, lambda *_: refiner_loss(refiner, example), Optimization(25, 1e-2)).log
    assert log[-1]["absrel"] < 0.7 * log[0]["absrel"]


@pytest.mark.parametrize("part", ["planes", "free space", "wide canvas", "subpixels"])
def test_an_ablation_hides_something_that_the_network_uses(example, part):
    refiner = Refiner.load()
    whole = refiner(example.clues)[0]
    refiner.config = RefinerConfig(without=(part,))
    assert (refiner(example.clues)[0] - whole).abs().max() > 1e-3


def test_the_shipped_weights_are_small_and_can_be_tuned_on_scans(tmp_path):
    assert SHIPPED.stat().st_size < 3e6
    for seed in (1, 2):
        save_scan(tmp_path / "scans" / str(seed), 16, seed)
    config = run.default_config("refiner", fine_tuning=True)
    config = replace(config, optimization=Optimization(2, 1e-5))
    run.train(config, tmp_path / "run", scans=tmp_path / "scans", weights=SHIPPED)
    frames, depths = generate_scan(1, 4), []
    for scene in (pyvox.Scene(), pyvox.Scene(tmp_path / "run" / run.MODEL_FILE)):
        scene.add(frames[:3])
        depths.append(scene.view(frames.cameras[3]).depth)
    assert 0 < (depths[0] / depths[1] - 1).abs().mean() < 0.01


def test_a_new_model_trains_its_coarse_stage_first(example):
    pool = SimpleNamespace(draw=lambda: example)
    for step, reaches_pixels in ((0, False), (COARSE_STEPS, True)):
        refiner = Refiner(RefinerConfig((8, 8)))
        RefinerRecipe(views=1).job(refiner, pool, torch.device("cpu")).loss(step, 0)["loss"].backward()
        assert refiner.ask.weight.grad.any()
        assert (refiner.enter_detail.weight.grad is not None) == reaches_pixels
