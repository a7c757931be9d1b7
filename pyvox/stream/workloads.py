"""What calibration times: each op, and whole episodes, over the range of shapes that streams use."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.stats import qmc

import pyvox
from pyvox.data.frames import Frames
from pyvox.data.rooms import generate_scan
from pyvox.model.carrier import CarrierConfig
from pyvox.model.layers import pointwise
from pyvox.model.streaming import ACTIONS, StreamModel, StreamModelConfig
from pyvox.stream.controller import Controller
from pyvox.stream.policies import Schedule
from pyvox.stream.situation import Situation
from pyvox.stream.stream import Stream
from pyvox.stream.summary import summarize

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
    stream, frame = Stream(_model(shape), frames[:WARMUP]), frames[WARMUP]
    carrier, evidence, reading = stream.model.carrier, stream.evidence, stream.reading
    features, situation = carrier.encode(frame.color), stream.situation(frame)
    summarize(situation)  # This forms the feedback, whose ops have their own prices.
    state, centers, cameras = reading.state, evidence.volume.centers, frame.cameras
    assert frame.depth is not None and evidence.cue is not None
    # One count covers every linear layer, so they are timed in the mix that a reading runs.
    layers: list[tuple[Any, ...]] = [
        (reading.statistics, carrier.fuse.up.weight, carrier.fuse.up.bias, "gelu"),
        (reading.activations["fuse"], carrier.fuse.down.weight, carrier.fuse.down.bias),
        (evidence.cue, carrier.bypass),
        (reading.refined, carrier.complete.up.weight, carrier.complete.up.bias, "gelu"),
        (reading.activations["complete"], carrier.complete.down.weight, carrier.complete.down.bias),
        (reading.refined, carrier.heads.weight, carrier.heads.bias),
    ]
    origins, directions = cameras.rays()
    rays = state.volume.points_to_local(origins), state.volume.directions_to_local(directions)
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
        "summary": partial(summarize, situation),
        "pointwise": lambda: [pointwise(*layer) for layer in layers],
        "voxel_conv": partial(carrier.refine, reading.refined.view(*(network.grid,) * 3, -1)),
    }


def episode_workload(shape: Shape, variant: int) -> Workload:
    """What a ledger pays for: the steps after the warm-up, and the queries. Variants differ in their policy."""
    frames = shape.frames
    actions = [ACTIONS, ("off",), ("all",), ("complete", "off"), ("fuse",)][variant % 5]
    schedule, controller = Schedule(*actions), Controller().to(frames.device)

    def with_controller(situation: Situation) -> str:
        controller(situation)
        return schedule(situation)

    start = Stream(_model(shape), frames[:WARMUP], with_controller if variant % 2 else schedule)
    arriving, queries = frames[WARMUP : WARMUP + STEPS], frames[WARMUP + STEPS :].cameras
    start.limit(np.inf, STEPS, start.costs(arriving))

    def episode() -> None:
        stream = start.fork()
        stream.run(arriving)
        stream.view(queries)

    return episode


def _model(shape: Shape) -> StreamModel:
    return StreamModel(StreamModelConfig(shape.network)).to(shape.frames.device).eval()
