"""What the op layer hands to a backend's launchers.

Tensors are checked and contiguous, and keep the caller's leading shape: the sizes say how to read them. The
op layer allocates outputs and gradients, in float32 and uninitialised; a launcher fills every element, and
gets None for those that are not wanted. Any size but a grid's or an image's side may be 0.
"""

from typing import NamedTuple

from torch import Tensor


def is_channel_last(images: Tensor) -> bool:
    return images.movedim(-3, -1).is_contiguous()


class March(NamedTuple):
    """`render`'s inputs, as in pyvox.reference.render."""

    density: Tensor  # [B,Z,Y,X] float32, float16 or bfloat16
    color: Tensor | None  # [B,C,Z,Y,X] likewise
    bounds: Tensor  # [B,2,3]
    origins: Tensor  # [B,R,3]
    directions: Tensor  # [B,R,3], of any length
    limits: Tensor | None  # [B,R,5] near, far, offset, band near, band far
    samples: int
    activation: str
    density_scale: float
    padding: str
    scenes: int  # B
    rays: int  # R
    channels: int  # C


class Views(NamedTuple):
    """Points to project into cameras."""

    points: Tensor  # [B,N,3]
    intrinsics: Tensor  # [B,V,3,3]
    cam_to_world: Tensor  # [B,V,4,4]
    scenes: int  # B
    views: int  # V
    count: int  # type: ignore[assignment]  # N
    height: int
    width: int

    @classmethod
    def of(cls, points: Tensor, intrinsics: Tensor, cam_to_world: Tensor, height: int, width: int) -> "Views":
        shape = points.shape
        points, intrinsics, poses = points.contiguous(), intrinsics.contiguous(), cam_to_world.contiguous()
        scenes = shape[0] if len(shape) == 3 else 1
        return tuple.__new__(
            cls, (points, intrinsics, poses, scenes, poses.shape[-3], shape[-2], height, width)
        )


class Tokens(NamedTuple):
    """`write`'s inputs, as in pyvox.reference.write."""

    activations: Tensor  # [B,N,m] float32, float16 or bfloat16
    targets: Tensor  # [B,N,d] likewise
    gate: Tensor  # [B,d]
    projection: Tensor  # [B,d,d]
    mask: Tensor  # [B,N] bool, or float32 weights
    rate: float
    max_norm: float  # may be inf
    scenes: int  # B
    count: int  # type: ignore[assignment]  # N
    inputs: int  # m
    outputs: int  # d
