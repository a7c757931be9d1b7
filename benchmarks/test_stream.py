"""An episode of 4 + 8 frames of 128×160 on a 32³ grid: feedback and both writes at each step, then 2 queries."""

from functools import partial

import torch

import pyvox
from pyvox.data.rooms import generate_scan
from pyvox.model.carrier import CarrierConfig, Evidence
from pyvox.model.streaming import StreamModel, StreamModelConfig, committed
from pyvox.stream.situation import Situation
from pyvox.stream.stream import Stream
from pyvox.train.loop import seeded

WARMUP, OBSERVED, QUERIES = 4, 12, [13, 15]


def write_after_feedback(situation):
    assert situation.feedback is not None
    return "all"


def streamed(model, frames, queries):
    stream = Stream(model, frames[:WARMUP], write_after_feedback)
    stream.run(frames[WARMUP:])
    return stream.state.density if queries is None else stream.view(queries).depth


@torch.no_grad()
def relifted(model, frames, queries):
    """Each frame is encoded once, and every frame so far is lifted again at each step."""
    carrier = model.carrier
    with pyvox.backend("reference"):
        empty, features = Evidence(carrier.config.place(frames[:WARMUP])), carrier.encode(frames.color)
        evidence = carrier.observe(frames[:WARMUP], empty, features[:WARMUP])
        reading = carrier.read(evidence, model.zero_offsets())
        for seen in range(WARMUP + 1, len(frames) + 1):
            situation = Situation(model, frames[seen - 1], evidence, reading, None, None)
            action = write_after_feedback(situation)
            evidence = carrier.observe(frames[:seen], empty, features[:seen])
            reading = carrier.read(evidence, reading.offsets)
            increments = model.propose(reading, situation.thumbnail, action)
            reading = carrier.reread(reading, committed(reading.offsets, increments))
        return reading.state.density if queries is None else model.render(reading.state, queries).depth


def test_episode(compare):
    scan = generate_scan(0, 16, (128, 160))
    with seeded(0):
        model = StreamModel(StreamModelConfig(CarrierConfig(grid=32))).eval()
    # The steps alone have no floor: both sides spend most of them in the same torch layers.
    for name, queries, floor in [("episode", scan[QUERIES].cameras, 5), ("steps alone", None, None)]:
        ours, theirs = (partial(loop, model, scan[:OBSERVED], queries) for loop in (streamed, relifted))
        torch.testing.assert_close(ours(), theirs(), atol=1e-3, rtol=0)
        compare(f"stream {name}, 4 + 8 frames at 32³", {"pyvox": ours, "reference": theirs}, floor=floor)
