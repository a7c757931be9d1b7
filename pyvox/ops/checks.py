"""Argument checks. Every error names its argument."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyvox.cameras import Cameras

MAX_PIXELS = 2**28  # Kernels index within an image in 32 bits.
MAX_IMAGE_SIDE = 10**6  # They hold a pixel's coordinate in 20 bits and a fraction.
_SINGLE = (torch.float32, torch.float16, torch.bfloat16)
_FLOATS = (*_SINGLE, torch.float64)


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")


def check_leading(name: str, value: Tensor, layout: str) -> tuple[int, ...]:
    """Check an op's first argument against its axes, such as "ZYX"; return its batch shape, () or (B,)."""
    if not isinstance(value, Tensor) or value.dtype not in _FLOATS:
        check_tensor(name, value)
        raise TypeError(f"{name} must be a floating-point tensor, got {value.dtype}")
    batch_axes = value.ndim - len(layout)
    if batch_axes == 0:
        return ()
    if batch_axes != 1:
        axes = ",".join(layout)
        raise ValueError(f"{name} must be [{axes}] or [B,{axes}], got {list(value.shape)}")
    return (value.shape[0],)


def check_device(name: str, value: Tensor, like: Tensor) -> None:
    if value.device != like.device:
        raise ValueError(f"{name} is on {value.device}, but the other inputs are on {like.device}")


def check_float(name: str, value: Tensor, like: Tensor) -> None:
    """Half and single precision mix; float64 goes only with float64."""
    if isinstance(value, Tensor) and value.dtype is like.dtype and value.device == like.device:
        return
    check_tensor(name, value)
    if value.dtype != like.dtype and not (value.dtype in _SINGLE and like.dtype in _SINGLE):
        raise TypeError(f"{name} is {value.dtype}, but the other inputs are {like.dtype}")
    check_device(name, value, like)


def check_shape(name: str, value: Tensor, expected: Sequence[int]) -> None:
    if value.shape != expected:
        raise ValueError(f"{name} must be {list(expected)}, got {list(value.shape)}")


def check_no_gradient(name: str, value: object, op: str) -> None:
    if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} requires a gradient, which {op} does not give; detach it")


def sum_dtype(like: Tensor) -> torch.dtype:
    """The dtype of geometry, sums and outputs."""
    return torch.float64 if like.dtype == torch.float64 else torch.float32


def widened(value: Tensor) -> Tensor:
    return value.float() if value.dtype.itemsize == 2 else value


def per_scene(name: str, value: Tensor, batch: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    """`value` as [*batch, *shape]; without the batch axis it is shared by all scenes."""
    if batch and value.shape == shape:
        return value.expand(*batch, *shape)
    check_shape(name, value, (*batch, *shape))
    return value


def checked_points(points: Tensor, batch: tuple[int, ...], like: Tensor, op: str) -> Tensor:
    check_float("points", points, like)
    if points.requires_grad:
        check_no_gradient("points", points, op)
    shape = points.shape
    if not 2 <= len(shape) <= 2 + len(batch) or shape[-1] != 3:
        raise ValueError(f"points must be [N,3], got {list(shape)}")
    return widened(per_scene("points", points, batch, (shape[-2], 3)) if batch else points)


def checked_cameras(cameras: Cameras, batch: tuple[int, ...], like: Tensor, op: str) -> Cameras:
    """Cameras with the batch axis, if there is one, in the dtype of the op's geometry."""
    if not isinstance(cameras, Cameras):
        raise TypeError(f"cameras must be pyvox.Cameras, got {type(cameras).__name__}")
    poses = cameras.cam_to_world
    check_device("cameras", poses, like)
    if poses.requires_grad or cameras.intrinsics.requires_grad:
        check_no_gradient("cameras.cam_to_world", poses, op)
        check_no_gradient("cameras.intrinsics", cameras.intrinsics, op)
    height, width = cameras.size
    if height * width > MAX_PIXELS or height > MAX_IMAGE_SIDE or width > MAX_IMAGE_SIDE:
        limit = f"{MAX_PIXELS:,} pixels, and {MAX_IMAGE_SIDE:,} a side"
        raise ValueError(f"cameras.size is {cameras.size}; the limit is {limit}")
    if poses.ndim == 4:
        if (poses.shape[0],) != batch:
            raise ValueError(f"cameras are a batch of {poses.shape[0]} scenes, but the other inputs are not")
    elif batch:
        cameras = cameras.expand(batch[0])
    dtype = sum_dtype(like)
    return cameras if poses.dtype is dtype else cameras.to(dtype)


def check_images(name: str, shape: Sequence[int], views: int, cameras: Cameras) -> None:
    if views != cameras.cam_to_world.shape[-3]:
        raise ValueError(f"{name} has {views} views, but cameras has {cameras.shape[-1]}")
    if (size := (shape[-2], shape[-1])) != cameras.size:
        raise ValueError(
            f"{name} has size {size}, but cameras.size is {cameras.size}; pass cameras.resized({size})"
        )
