"""`reproject`: a z-buffer of points."""

from typing import Any

from torch import Tensor

from pyvox.cameras import Cameras
from pyvox.ops import backends, checks, library
from pyvox.ops.calls import Views
from pyvox.ops.work import record_work
from pyvox.reference import projection as reference


def reproject(points: Tensor, cameras: Cameras) -> Tensor:
    """[V,H,W] least distance to the camera centre among the points nearest each pixel; 0 where there is none.

    Args:
        points: [N,3], or [B,N,3] for a batch of scenes.
        cameras: V cameras.
    """
    batch = checks.check_leading("points", points, "N3")
    if not batch and isinstance(cameras, Cameras):
        batch = tuple(cameras.shape[:-1])
    cameras = checks.checked_cameras(cameras, batch, points, "reproject")
    points = checks.checked_points(points, batch, points, "reproject")

    chosen = backends.choose("points", points)
    if chosen != "reference":
        return _reproject(points, cameras.intrinsics, cameras.cam_to_world, *cameras.size, chosen)
    _count(points, cameras.cam_to_world)
    return (
        reference.reproject(points, cameras)
        if batch
        else reference.reproject(points[None], cameras.expand(1))[0]
    )


def _count(points: Tensor, cam_to_world: Tensor) -> None:
    record_work("reproject", points.numel() // 3 * cam_to_world.shape[-3])


def _allocate(
    points: Tensor, intrinsics: Tensor, cam_to_world: Tensor, height: int, width: int, _: str
) -> Tensor:
    return library.empty(points, (*cam_to_world.shape[:-2], height, width))


def _forward(*args: Any) -> Tensor:
    *geometry, chosen = args
    views, depth = Views.of(*geometry), _allocate(*args)
    _count(views.points, views.cam_to_world)
    backends.launchers(chosen, "reproject").forward(views, depth)
    return depth


_reproject = library.Op(
    "reproject(Tensor points, Tensor intrinsics, Tensor cam_to_world, SymInt height, SymInt width, str backend)"
    " -> Tensor",
    _forward,
    _allocate,
)
