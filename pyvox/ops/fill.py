"""`fill`: harmonic hole filling."""

import torch
from torch import Tensor

from pyvox.cameras import Cameras
from pyvox.ops import backends, checks, library
from pyvox.ops.work import record_work
from pyvox.reference import fill as reference


def fill(depth: Tensor, cameras: Cameras) -> Tensor:
    """Ray depth with its holes filled: there, inverse planar depth is the mean of its 4-neighbours.

    A plane inside the image is restored exactly. Measured pixels do not change, and an image with none
    becomes 0. It gives no gradient.

    Args:
        depth: [V,H,W], or [B,V,H,W] for a batch of scenes. What is not positive and finite is a hole.
        cameras: V cameras of that size.
    """
    batch = checks.check_leading("depth", depth, "VHW")
    checks.check_no_gradient("depth", depth, "fill")
    cameras = checks.checked_cameras(cameras, batch, depth, "fill")
    checks.check_images("depth", depth.shape, depth.shape[-3], cameras)
    chosen = backends.choose("depth", depth, has_float64=True)
    return _fill(checks.widened(depth), cameras.intrinsics, chosen)


def fill_channels(values: Tensor, known: Tensor) -> Tensor:
    """Any quantity, such as colour, with each unknown pixel the mean of its 4-neighbours.

    Args:
        values: [V,C,H,W] or [B,V,C,H,W]. A pixel that is not finite in every channel is unknown.
        known: bool, [V,H,W] or [B,V,H,W]. An image with no known pixel becomes 0.
    """
    checks.check_leading("values", values, "VCHW")
    checks.check_no_gradient("values", values, "fill")
    checks.check_tensor("known", known)
    if known.dtype != torch.bool:
        raise TypeError(f"known must be a bool tensor, got {known.dtype}")
    checks.check_device("known", known, values)
    checks.check_shape("known", known, (*values.shape[:-3], *values.shape[-2:]))
    if values.shape[-2] * values.shape[-1] > checks.MAX_PIXELS:
        raise ValueError(
            f"values has size {tuple(values.shape[-2:])}; the limit is {checks.MAX_PIXELS:,} pixels"
        )
    return _fill_channels(checks.widened(values), known, backends.choose("values", values, has_float64=True))


def _allocate(values: Tensor, *_: object) -> Tensor:
    return values.new_empty(size=values.shape)


# A GPU has no kernel of its own: it runs the reference's torch ops.
def _run_depth(depth: Tensor, intrinsics: Tensor, chosen: str) -> Tensor:
    record_work("fill", depth.numel())
    if chosen == "cpu":
        return backends.launchers(chosen, "fill").forward(depth, None, intrinsics, _allocate(depth))
    return reference.fill(depth, intrinsics).contiguous()


def _run_channels(values: Tensor, known: Tensor, chosen: str) -> Tensor:
    record_work("fill", values.numel())
    if chosen == "cpu":
        return backends.launchers(chosen, "fill").forward(values, known, None, _allocate(values))
    return reference.fill_channels(values, known).contiguous()


_fill = library.Op("fill(Tensor depth, Tensor intrinsics, str backend) -> Tensor", _run_depth, _allocate)
_fill_channels = library.Op(
    "fill_channels(Tensor values, Tensor known, str backend) -> Tensor", _run_channels, _allocate
)
