"""depth_cue: one thread per point, which visits every view."""

import torch
import triton.language as tl
from pyvox.kernels.launch import blocks, kernel, launch, locate
from pyvox.kernels.projection import camera_table, load_points, nearest_pixel
from torch import Tensor

from pyvox.ops.calls import Views

POINTS = tl.constexpr(128)
SATURATED = tl.constexpr(120.0)  # Both curves are flat in float32 beyond this many sigmas.


@kernel("table")
def weigh(
    depth: tl.tensor,
    table: tl.tensor,
    sigmas: tl.tensor,
    cue: tl.tensor,
    slope: tl.tensor,
    points: tl.tensor,
    views: tl.int32,
    count: tl.int64,
    height: tl.int32,
    width: tl.int32,
) -> None:
    scene, first = locate(count, POINTS)
    point, present = scene * count + first + tl.arange(0, POINTS), first + tl.arange(0, POINTS) < count
    xyz, sigma = load_points(points, point, present), tl.load(sigmas + scene)
    seen = tl.zeros((POINTS,), tl.float32)
    surface, free, surface_slope, free_slope = seen, seen, seen, seen
    for view in range(views):
        pixel, distance, valid = nearest_pixel(table, scene * views + view, xyz, height, width)
        measured = tl.load(depth + pixel, valid, 0.0)
        valid = (measured > 0) & (measured < float("inf"))
        ahead = tl.clamp(
            tl.where(valid, (measured - distance).to(tl.float32), 0.0) / sigma, -SATURATED, SATURATED
        )
        bell = tl.where(valid, tl.exp(-0.5 * ahead * ahead), 0.0)
        small = tl.exp(-tl.abs(ahead))
        large = tl.where(valid, 1 / (1 + small), 0.0)
        seen += valid.to(tl.float32)
        surface += bell
        free += tl.where(ahead > 0, large, small * large)
        surface_slope += bell * ahead * ahead
        free_slope -= small * large * large * ahead
    share = 1 / tl.maximum(seen, 1.0)
    tl.store(cue + 3 * point, surface * share, present)
    tl.store(cue + 3 * point + 1, free * share, present)
    tl.store(cue + 3 * point + 2, tl.div_rn(seen, tl.maximum(views, 1).to(tl.float32)), present)
    if slope is not None:
        tl.store(slope + 3 * point, surface_slope * share / sigma, present)
        tl.store(slope + 3 * point + 1, free_slope * share / sigma, present)
        tl.store(slope + 3 * point + 2, 0.0, present)


def forward(depth: Tensor, views: Views, sigma: Tensor, cue: Tensor, slope: Tensor | None) -> None:
    """`sigma` is [B]. `slope` [B,N,3] is the derivative of `cue` by it."""
    programs = views.scenes * blocks(views.count, POINTS.value)
    launch(weigh, programs, depth, camera_table(views), sigma, cue, slope, views.points, *views[4:])


def backward(slope: Tensor, d_cue: Tensor, d_sigma: Tensor) -> None:
    torch.sum(slope * d_cue, (-2, -1), out=d_sigma)
