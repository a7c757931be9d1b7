"""reproject: one thread per point and view."""

import math

import triton.language as tl
from pyvox.kernels.launch import blocks, kernel, launch, locate
from pyvox.kernels.projection import camera_table, load_points, nearest_pixel
from torch import Tensor

from pyvox.ops.calls import Views

POINTS = tl.constexpr(256)


@kernel("table")
def splat(
    depth: tl.tensor,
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
    # Positive floats are ordered like their bits.
    bits = distance.to(tl.float32).to(tl.int32, bitcast=True)
    tl.atomic_min(depth.to(tl.pointer_type(tl.int32)) + pixel, bits, valid, sem="relaxed")


def forward(views: Views, depth: Tensor) -> None:
    programs = views.scenes * views.views * blocks(views.count, POINTS.value)
    launch(splat, programs, depth.fill_(math.inf), camera_table(views), views.points, *views[4:])
    depth.nan_to_num_(posinf=0)
