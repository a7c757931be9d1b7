"""What calibration times: each op, and whole episodes, over the range of shapes that streams use."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor

import pyvox
from pyvox.data.frames import Frames
from pyvox.data.rooms import generate_scan
from pyvox.model.carrier import Carrier, CarrierConfig
from pyvox.model.layers import pointwise
from pyvox.model.streaming import ACTIONS, StreamModel, StreamModelConfig
from pyvox.stream.policies import Schedule
from pyvox.stream.situation import Situation
from pyvox.stream.stream import Stream

Workload = Callable[[], object]

GRIDS, HEIGHTS, SAMPLES = (8, 40), (16, 128), (32, 64)
WARMUP, STEPS, QUERIES = 4, 8, 2


class Shape(NamedTuple):
    network: CarrierConfig
    frames: Frames  # an episode's, then its queries


def shapes_to_time(device: torch.device, width: int, count: int, largest: float) -> Iterator[Shape]:
    """Grid side, image height and samples per ray, spread evenly and independently on a log scale."""
    low, high = np.array([GRIDS, HEIGHTS, SAMPLES]).T
    spread = qmc.Halton(3, scramble=False).random(count)
    for grid, height, samples in (low * (largest * high / low) ** spread).round().astype(int).tolist():
        frames = generate_scan(0, frames=WARMUP + STEPS + QUERIES, size=(height, round(1.25 * height)))
        yield Shape(CarrierConfig(grid, width, samples=samples), frames.to(device))


def op_workloads(shape: Shape) -> dict[str, Workload]:
    """One workload per op, as a step of a stream calls it."""
    network, frames = shape
    carrier, frame = Carrier(network).to(frames.device), frames[WARMUP]
    evidence = carrier.observe(frames[:WARMUP])
    reading, features = carrier.read(evidence), carrier.encode(frame.color)
    state, centers, cameras = reading.state, evidence.volume.centers, frame.cameras
    assert frame.depth is not None and evidence.cue is not None
    # One count covers every linear layer, so they are timed in the mix that a reading runs.
    layers: list[tuple[Tensor, ...]] = [
        (reading.statistics, carrier.fuse.up.weight, carrier.fuse.up.bias),
        (reading.activations["fuse"], carrier.fuse.down.weight, carrier.fuse.down.bias),
        (evidence.cue, carrier.bypass),
        (reading.refined, carrier.complete.up.weight, carrier.complete.up.bias),
        (reading.activations["complete"], carrier.complete.down.weight, carrier.complete.down.bias),
        (reading.refined, carrier.heads.weight, carrier.heads.bias),
    ]
    local = evidence.volume.points_to_local, evidence.volume.directions_to_local
    rays = [convert(part) for convert, part in zip(local, cameras.rays(), strict=True)]
    points = cameras.unproject(frame.depth).reshape(-1, 3)
    projection = torch.eye(network.width, device=frames.device)
    tokens = reading.activations["fuse"], reading.refined, projection.diagonal().clone(), projection
    bounds = state.volume.bounds
    return {
        "render": partial(pyvox.render, state.density, state.color, bounds, *rays, samples=network.samples),
        "lift": partial(pyvox.lift, features, cameras, centers, prior=evidence.features),
        "write": partial(pyvox.write, *tokens, reading.support),
        "depth_cue": partial(
            pyvox.depth_cue, frame.depth, cameras, centers, 0.1, prior=evidence.cue, prior_views=WARMUP
        ),
        "reproject": partial(pyvox.reproject, points, frames[-1].cameras),
        "fill": partial(pyvox.fill, pyvox.reproject(points, frames[-1].cameras), frames[-1].cameras),
        "encoder": partial(carrier.encode, frame.color),
        "pointwise": lambda: [pointwise(*layer) for layer in layers],
        "voxel_conv": partial(carrier.refine[0], reading.refined.view(*(network.grid,) * 3, -1)),
    }


def episode_workload(shape: Shape, variant: int) -> Workload:
    """What a ledger pays for: the steps after the warm-up, and the queries. Variants differ in their policy."""
    network, frames = shape
    actions = [ACTIONS, ("off",), ("all",), ("complete", "off"), ("fuse",)][variant % 5]
    schedule = Schedule(*actions)

    def with_feedback(situation: Situation) -> str:
        _ = situation.feedback
        return schedule(situation)

    model = StreamModel(StreamModelConfig(network)).to(frames.device).eval()
    start = Stream(model, frames[:WARMUP], with_feedback if variant % 2 else schedule)
    arriving, queries = frames[WARMUP : WARMUP + STEPS], frames[WARMUP + STEPS :].cameras
    start.limit(np.inf, STEPS, start.costs(arriving))

    def episode() -> None:
        stream = start.fork()
        stream.run(arriving)
        stream.view(queries)

    return episode
