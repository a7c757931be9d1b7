"""reproject: one thread per point and view."""

import math

import torch
import triton.language as tl
from pyvox.kernels.launch import blocks, kernel, launch, locate
from pyvox.kernels.projection import camera_table, load_points, nearest_pixel
from torch import Tensor

from pyvox.ops.calls import Views

POINTS = tl.constexpr(256)
INFINITY_BITS = 0x7F800000


@kernel("table")
def splat(
    nearest: tl.tensor,
    table: tl.tensor,
    points: tl.tensor,
    views: tl.int32,
    count: tl.int64,
    height: tl.int32,
    width: tl.int32,
) -> None:
    view, first = locate(count, POINTS)
    point = first + tl.arange(0, POINTS)
    xyz = load_points(points, view // views * count + point, point < count)
    pixel, distance, valid = nearest_pixel(table, view, xyz, height, width)
    # Positive floats are ordered like their bits. If indices are wanted, the point follows those.
    bits = distance.to(tl.float32).to(tl.int32, bitcast=True)
    if nearest.dtype.element_ty == tl.int64:
        tl.atomic_min(nearest + pixel, bits.to(tl.int64) << 32 | point, valid, sem="relaxed")
    else:
        tl.atomic_min(nearest.to(tl.pointer_type(tl.int32)) + pixel, bits, valid, sem="relaxed")


def forward(views: Views, depth: Tensor, indices: Tensor | None) -> None:
    programs = views.scenes * views.views * blocks(views.count, POINTS.value)
    nearest = depth.fill_(math.inf) if indices is None else indices.fill_(INFINITY_BITS << 32)
    launch(splat, programs, nearest, camera_table(views), views.points, *views[4:])
    if indices is not None:
        depth.view(torch.int32).copy_(indices >> 32)
        indices.bitwise_and_(2**32 - 1).masked_fill_(depth == math.inf, -1)
    depth.nan_to_num_(posinf=0)
