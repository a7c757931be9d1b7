"""lift's launchers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from pyvox.kernels import scatter
from pyvox.kernels.launch import blocks, launch, power_of_two
from pyvox.kernels.lift_views import gather, spread
from pyvox.kernels.projection import camera_table
from torch import Tensor

from pyvox.ops.calls import Views, is_channel_last

PACKING_POINTS_PER_PIXEL = 1 / 8  # With fewer, a pass over the whole images costs more than it saves.
LAUNCH_VALUES = 1 << 18  # With fewer sampled values, so does one more launch.
CHANNELS_PER_THREAD = 8


def _channel_last(images: Tensor) -> Tensor:
    return images.movedim(-3, -1).contiguous().movedim(-1, -3)


def _repay_packing(features: Tensor, views: Views) -> bool:
    values = views.scenes * views.views * views.count * features.shape[-3]
    return values >= LAUNCH_VALUES and views.count >= PACKING_POINTS_PER_PIXEL * views.height * views.width


def _tiling(features: Tensor) -> dict[str, Any]:
    channels, last = features.shape[-3], is_channel_last(features)
    padded, vector = power_of_two(channels), math.gcd(channels, 4) if last else 1
    per_point = min(blocks(padded, CHANNELS_PER_THREAD), 1024)
    threads = max(per_point, 128)
    shape = {"VECTOR": vector, "REPEATS": padded // (per_point * vector), "POINTS": threads // per_point}
    return {"CHANNELS": channels, "LAST": last, **shape, "TEAM": per_point, "num_warps": threads // 32}


def forward(
    features: Tensor,
    views: Views,
    mask: Tensor | None,
    prior: Sequence[Tensor | None] | None,
    out: tuple[Tensor, ...],
) -> None:
    """`features` are contiguous or channel-last. `prior` and `out` are mean, variance, count, direction."""
    if _repay_packing(features, views):
        features = _channel_last(features)
    tiling = _tiling(features)
    inputs = features, mask, camera_table(views), views.points, *views[4:], *(prior or [None] * 4)
    launch(gather, views.scenes * blocks(views.count, tiling["POINTS"]), *inputs, *out, **tiling)


def backward(
    features: Tensor,
    views: Views,
    mask: Tensor | None,
    mean: Tensor,
    count: Tensor,
    d_mean: Tensor | None,
    d_variance: Tensor | None,
    d_features: Tensor,
) -> None:
    """`mean` and `count` are forward's, prior included. `d_features` has the strides of `features`."""
    repeatable = torch.are_deterministic_algorithms_enabled()
    repacks = not is_channel_last(features) and (repeatable or _repay_packing(features, views))
    if repacks:
        features = _channel_last(features)
    tiling = _tiling(features)
    programs = blocks(views.count, tiling["POINTS"])
    inputs = features, mask, camera_table(views), views.points, *views[4:], mean, count, d_mean, d_variance

    def start(mode: str, target: Tensor, scales: Tensor | None) -> None:
        launch(spread, views.scenes * programs, *inputs, target, scales, **tiling, MODE=mode)

    if repeatable:
        pixels = features.movedim(-3, -1)
        like = pixels.view(views.scenes, views.views * views.height * views.width, features.shape[-3])
        d_features.movedim(-3, -1).copy_(scatter.repeatable_sums(start, like, programs).view_as(pixels))
    elif repacks:
        sums = torch.zeros_like(features, dtype=torch.float32)
        start("float", sums, None)
        d_features.copy_(sums)
    else:
        start("float", d_features.zero_(), None)
