"""Projecting points, in float64, so that rounding moves none across an image's or a pixel's edge."""

import torch
import triton
import triton.language as tl
from pyvox.kernels.launch import kernel, launch
from torch import Tensor

from pyvox.ops.calls import Views

ROW = tl.constexpr(16)


@triton.jit
def _entry(matrix: tl.tensor, row: tl.tensor, column: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    return tl.load(matrix + row % 3 * SIDE + column % 3).to(tl.float64)


@triton.jit
def _cofactor(pose: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    down = _entry(pose, row + 1, column + 1, 4) * _entry(pose, row + 2, column + 2, 4)
    return down - _entry(pose, row + 1, column + 2, 4) * _entry(pose, row + 2, column + 1, 4)


@kernel()
def tabulate(table: tl.tensor, intrinsics: tl.tensor, cam_to_world: tl.tensor) -> None:
    view, slot = tl.program_id(0).to(tl.int64), tl.arange(0, ROW)
    lens, pose = intrinsics + 9 * view, cam_to_world + 16 * view
    row, column = slot // 3, slot % 3
    determinant, value = tl.zeros((ROW,), tl.float64), tl.zeros((ROW,), tl.float64)
    for axis in tl.static_range(3):
        factor = tl.where(row < 3, _entry(lens, row, axis, 3), 1.0 if axis == 2 else 0.0)
        value += factor * _cofactor(pose, column, axis)
        determinant += _entry(pose, column, axis, 4) * _cofactor(pose, column, axis)
    center = tl.load(pose + 4 * column + 3).to(tl.float64)
    tl.store(table + ROW * view + slot, tl.where(row < 4, value / determinant, center))


def camera_table(views: Views) -> Tensor:
    """[B,V,16]: intrinsics times inverse rotation (9), that inverse's last row (3), and the centre (3)."""
    table = views.points.new_empty((views.scenes, views.views, ROW.value), dtype=torch.float64)
    launch(tabulate, views.scenes * views.views, table, views.intrinsics, views.cam_to_world, num_warps=1)
    return table


@triton.jit
def load_points(points: tl.tensor, point: tl.tensor, present: tl.tensor) -> tl.tuple:
    """A point that is not present is NaN, which no view sees."""
    x = tl.load(points + 3 * point, present, float("nan")).to(tl.float64)
    y = tl.load(points + 3 * point + 1, present, 0.0).to(tl.float64)
    return x, y, tl.load(points + 3 * point + 2, present, 0.0).to(tl.float64)


@triton.jit
def _dot(row: tl.tensor, offset: tl.tuple) -> tl.tensor:
    return tl.load(row) * offset[0] + tl.load(row + 1) * offset[1] + tl.load(row + 2) * offset[2]


@triton.jit
def project(
    table: tl.tensor, view: tl.tensor, xyz: tl.tuple, height: tl.tensor, width: tl.tensor
) -> tl.tuple:
    """Pixel x and y, which are 0 unless valid; validity; and the offset from the camera's centre."""
    camera = table + ROW * view
    offset = xyz[0] - tl.load(camera + 12), xyz[1] - tl.load(camera + 13), xyz[2] - tl.load(camera + 14)
    x, y, w = _dot(camera, offset), _dot(camera + 3, offset), _dot(camera + 6, offset)
    inverse = 1 / w
    # One correction gives the exact quotient where there is one, as on the image's edge, with one division.
    u, v = x * inverse, y * inverse
    u, v = tl.fma(tl.fma(-u, w, x), inverse, u), tl.fma(tl.fma(-v, w, y), inverse, v)
    valid = (_dot(camera + 9, offset) > 0) & (u >= 0) & (u <= width - 1) & (v >= 0) & (v <= height - 1)
    return tl.where(valid, u, 0.0), tl.where(valid, v, 0.0), valid, offset


@triton.jit
def _round_to_even(value: tl.tensor) -> tl.tensor:
    below = value.to(tl.int32)
    rest = value - below
    return below + ((rest > 0.5) | ((rest == 0.5) & (below % 2 == 1))).to(tl.int32)


@triton.jit
def nearest_pixel(
    table: tl.tensor, view: tl.tensor, xyz: tl.tuple, height: tl.tensor, width: tl.tensor
) -> tl.tuple:
    """The pixel's index among all views' pixels, the distance to the camera's centre, and validity."""
    u, v, valid, offset = project(table, view, xyz, height, width)
    distance = tl.sqrt(offset[0] * offset[0] + offset[1] * offset[1] + offset[2] * offset[2])
    return view * (height * width) + (_round_to_even(v) * width + _round_to_even(u)), distance, valid
