"""An episode of 4 + 8 frames of 128×160 on a 32³ grid, writing both sites at every step."""

import torch

import pyvox
from pyvox.data.rooms import generate_scan
from pyvox.model.carrier import CarrierConfig, Evidence
from pyvox.model.streaming import StreamModel, StreamModelConfig, committed
from pyvox.stream.policies import Schedule
from pyvox.stream.stream import Stream
from pyvox.train.loop import seeded

WARMUP = 4


def test_episode(compare):
    frames = generate_scan(0, 12, (128, 160))
    with seeded(0):
        model = StreamModel(StreamModelConfig(CarrierConfig(grid=32))).eval()

    def streamed():
        stream = Stream(model, frames[:WARMUP], Schedule("all"))
        stream.run(frames[WARMUP:])
        return stream.state

    @torch.no_grad()
    def relifted():
        """Each frame is encoded once, and every frame so far is lifted again at each step."""
        carrier, offsets = model.carrier, model.zero_offsets()
        with pyvox.backend("reference"):
            empty, features = Evidence(carrier.config.place(frames[:WARMUP])), carrier.encode(frames.color)
            for seen in range(WARMUP, len(frames) + 1):
                reading = carrier.read(carrier.observe(frames[:seen], empty, features[:seen]), offsets)
                if seen > WARMUP:
                    offsets = committed(
                        offsets, model.propose(reading, model.thumbnail(frames[seen - 1]), "all")
                    )
                    reading = carrier.reread(reading, offsets)
        return reading.state

    torch.testing.assert_close(streamed().density, relifted().density, atol=1e-3, rtol=0)
    compare("stream, 4 + 8 frames at 32³", {"pyvox": streamed, "reference": relifted}, floor=5)
