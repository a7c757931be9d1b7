"""A whole training step of the 5,150-parameter carrier: 128×160 frames, two contexts of three, 1,024 rays."""

import torch

import pyvox
from pyvox.model.carrier import CarrierConfig
from pyvox.train.carrier import CarrierRecipe
from pyvox.train.data import DataConfig
from pyvox.train.loop import Optimization, fit, seeded

STEPS = 10


def test_training_step(compare):
    data = DataConfig({"train": 2, "validation": 1}, size=(128, 160)).open(None, ("train", "validation"))
    with seeded(0):
        job = CarrierRecipe(CarrierConfig(bounds="prior")).prepare(data, torch.device("cpu"))

    def steps():
        # A rate of 0 does all the work, and gives every call the same weights.
        fit(job.model, job.loss, Optimization(STEPS, learning_rate=0.0), label=None)

    def reference_steps():
        with pyvox.backend("reference"):
            steps()

    steps()  # Generates the rooms.
    compare(f"{STEPS} carrier training steps", {"pyvox": steps, "reference": reference_steps}, floor=2)
