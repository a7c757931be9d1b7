"""`reproject`: a z-buffer of points."""

from typing import Any, Literal, overload

import torch
from torch import Tensor

from pyvox.cameras import Cameras
from pyvox.ops import backends, checks, library
from pyvox.ops.calls import Views
from pyvox.ops.work import record_work
from pyvox.reference import projection as reference

MAX_INDEXED_POINTS = 2**32  # Kernels keep an index in 32 bits, beside its distance.


@overload
def reproject(points: Tensor, cameras: Cameras, *, return_indices: Literal[False] = False) -> Tensor: ...
@overload
def reproject(
    points: Tensor, cameras: Cameras, *, return_indices: Literal[True]
) -> tuple[Tensor, Tensor]: ...
def reproject(
    points: Tensor, cameras: Cameras, *, return_indices: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """[V,H,W] least distance to the camera centre among the points nearest each pixel; 0 where there is none.

    Args:
        points: [N,3], or [B,N,3] for a batch of scenes.
        cameras: V cameras.
        return_indices: also give [V,H,W] the number of that point, or -1.
    """
    batch = checks.check_leading("points", points, "N3")
    if not batch and isinstance(cameras, Cameras):
        batch = tuple(cameras.shape[:-1])
    cameras = checks.checked_cameras(cameras, batch, points, "reproject")
    points = checks.checked_points(points, batch, points, "reproject")
    if return_indices and points.shape[-2] > MAX_INDEXED_POINTS:
        raise ValueError(f"points are {points.shape[-2]:,}; with indices the limit is {MAX_INDEXED_POINTS:,}")

    chosen = backends.choose("points", points)
    if chosen != "reference":
        geometry = points, cameras.intrinsics, cameras.cam_to_world, *cameras.size
        depth, indices = _reproject(*geometry, return_indices, chosen)
    else:
        _count(points, cameras.cam_to_world)
        if batch:
            depth, indices = reference.reproject(points, cameras, return_indices)
        else:
            both = reference.reproject(points[None], cameras.expand(1), return_indices)
            depth, indices = (None if part is None else part[0] for part in both)
    return (depth, indices) if return_indices else depth


def _count(points: Tensor, cam_to_world: Tensor) -> None:
    record_work("reproject", points.numel() // 3 * cam_to_world.shape[-3])


def _allocate(
    points: Tensor,
    intrinsics: Tensor,
    cam_to_world: Tensor,
    height: int,
    width: int,
    with_indices: bool,
    _: str,
) -> tuple[Tensor, Tensor]:
    shape = (*cam_to_world.shape[:-2], height, width)
    return library.empty(points, shape), points.new_empty(
        size=shape if with_indices else (0,), dtype=torch.int64
    )


def _forward(*args: Any) -> tuple[Tensor, Tensor]:
    *geometry, with_indices, chosen = args
    views, (depth, indices) = Views.of(*geometry), _allocate(*args)
    _count(views.points, views.cam_to_world)
    backends.launchers(chosen, "reproject").forward(views, depth, indices if with_indices else None)
    return depth, indices


_reproject = library.Op(
    "reproject(Tensor points, Tensor intrinsics, Tensor cam_to_world, SymInt height, SymInt width, "
    "bool with_indices, str backend) -> (Tensor, Tensor)",
    _forward,
    _allocate,
)
