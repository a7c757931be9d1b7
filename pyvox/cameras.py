"""Pinhole cameras: OpenCV axes, camera-to-world poses, metres, pixel centres at integers."""

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

Index = int | slice | Sequence[int] | Tensor


class Projection(NamedTuple):
    pixels: Tensor  # [V,N,2] as (x, y)
    depth: Tensor  # [V,N] distance to the camera centre
    valid: Tensor  # [V,N] in front of the camera and inside [0, W-1] x [0, H-1]


class Cameras:
    """V cameras that share an image size.

    Args:
        intrinsics: [V,3,3] or [3,3]; any invertible matrix.
        cam_to_world: [V,4,4], or [B,V,4,4] for a batch of scenes; [4,4] is one camera.
        size: (height, width) in pixels.

    Arrays and lists become float32. In a batch, every shape below gains a leading B.
    """

    def __init__(
        self, intrinsics: Tensor | ArrayLike, cam_to_world: Tensor | ArrayLike, size: Sequence[int]
    ) -> None:
        poses = _matrices("cam_to_world", cam_to_world, 4)
        lenses = _matrices("intrinsics", intrinsics, 3)
        if poses.ndim == 2:
            poses = poses[None]
        if isinstance(intrinsics, Tensor) and lenses.device != poses.device:
            raise ValueError(f"intrinsics is on {lenses.device}, but cam_to_world is on {poses.device}")
        views = poses.shape[:-2]
        if lenses.shape[:-2] not in ((), (1,), views[-1:], views, (*views[:-1], 1)):
            raise ValueError(
                f"intrinsics must be [3,3] or {[*views, 3, 3]} to match cam_to_world, got {list(lenses.shape)}"
            )
        dtype = torch.promote_types(lenses.dtype, poses.dtype)
        self.intrinsics = lenses.to(poses.device, dtype).expand(*views, 3, 3).contiguous()
        self.cam_to_world = poses.to(dtype).contiguous()
        self.size = _image_size(size)
        # Reading values would stall a GPU and break a compiled graph.
        if poses.is_cpu and not torch.compiler.is_compiling():
            _check_values(self.intrinsics.detach(), self.cam_to_world.detach())

    @classmethod
    def _trusted(cls, intrinsics: Tensor, cam_to_world: Tensor, size: tuple[int, int]) -> "Cameras":
        cameras = object.__new__(cls)
        cameras.intrinsics, cameras.cam_to_world, cameras.size = intrinsics, cam_to_world, size
        return cameras

    @classmethod
    def cat(cls, parts: Sequence["Cameras"]) -> "Cameras":
        """Join cameras along the view axis."""
        intrinsics = torch.cat([part.intrinsics for part in parts], -3)
        return cls._trusted(
            intrinsics, torch.cat([part.cam_to_world for part in parts], -3), _one_size(parts)
        )

    @classmethod
    def stack(cls, scenes: Sequence["Cameras"]) -> "Cameras":
        """Make a batch of scenes, each with the same number of views."""
        intrinsics = torch.stack([scene.intrinsics for scene in scenes])
        return cls(intrinsics, torch.stack([scene.cam_to_world for scene in scenes]), _one_size(scenes))

    def __len__(self) -> int:
        return self.cam_to_world.shape[0]

    def __getitem__(self, index: Index) -> "Cameras":
        """Select views, or scenes of a batch. A single view keeps its view axis."""
        if isinstance(index, tuple) and len(self.shape) == 2:
            raise TypeError("index a batch of cameras one axis at a time, as in cameras[scene][views]")
        if not isinstance(index, slice | Integral):
            index = torch.as_tensor(index, device=self.device)
            index = index if index.numel() else slice(0)
        intrinsics, poses = self.intrinsics[index], self.cam_to_world[index]
        if poses.ndim == 2:
            intrinsics, poses = intrinsics[None], poses[None]
        return self._trusted(intrinsics, poses, self.size)

    def __repr__(self) -> str:
        return f"Cameras(shape={list(self.shape)}, size={self.size})"

    @property
    def shape(self) -> torch.Size:
        """[V], or [B,V] for a batch."""
        return self.cam_to_world.shape[:-2]

    @property
    def device(self) -> torch.device:
        return self.cam_to_world.device

    @property
    def dtype(self) -> torch.dtype:
        return self.cam_to_world.dtype

    @property
    def centers(self) -> Tensor:
        """[V,3] camera positions."""
        return self.cam_to_world[..., :3, 3]

    def to(self, target: torch.device | torch.dtype | str) -> "Cameras":
        return self._trusted(self.intrinsics.to(target), self.cam_to_world.to(target), self.size)

    def expand(self, scenes: int) -> "Cameras":
        """A batch in which every scene has these views."""
        intrinsics, poses = (
            self.intrinsics.expand(scenes, -1, -1, -1),
            self.cam_to_world.expand(scenes, -1, -1, -1),
        )
        return self._trusted(intrinsics, poses, self.size)

    def resized(self, size: Sequence[int]) -> "Cameras":
        """The same field of view at another (height, width)."""
        height, width = _image_size(size)
        x_row, y_row, w_row = self.intrinsics.unbind(-2)
        x_scale, y_scale = width / self.size[1], height / self.size[0]
        # The image's edge, which stays put, lies half a pixel before the first centre.
        x_row = x_scale * x_row + (x_scale - 1) / 2 * w_row
        y_row = y_scale * y_row + (y_scale - 1) / 2 * w_row
        return self._trusted(torch.stack([x_row, y_row, w_row], -2), self.cam_to_world, (height, width))

    def rays(self) -> tuple[Tensor, Tensor]:
        """Origins and unit directions, each [V,H,W,3]."""
        directions = self._directions().movedim(-3, -1).contiguous()
        return self.centers[..., None, None, :].expand_as(directions), directions

    def project(self, points: Tensor) -> Projection:
        """Where world points [N,3] fall in each view."""
        if points.shape[-1:] != (3,) or not 2 <= points.ndim <= len(self.shape) + 1:
            raise ValueError(f"points must be [N,3], got {list(points.shape)}")
        offsets = points.mT[..., None, :, :] - self.centers[..., None]
        local = _apply(torch.linalg.inv_ex(self.cam_to_world[..., :3, :3]).inverse, offsets)
        x, y, w = _apply(self.intrinsics, local).unbind(-2)
        finite = w != 0
        w = torch.where(finite, w, 1)
        x, y = x / w, y / w
        height, width = self.size
        valid = finite & (local[..., 2, :] > 0) & (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
        return Projection(torch.stack([x, y], -1), offsets.square().sum(-2).sqrt(), valid)

    def unproject(self, depth: Tensor) -> Tensor:
        """World points [V,H,W,3] of ray depth [V,H,W]. Pixels without depth land on the camera centre."""
        points = torch.addcmul(
            self.centers[..., None, None], self._directions(), self._checked(depth).unsqueeze(-3)
        )
        return points.movedim(-3, -1).contiguous()

    def to_ray_depth(self, depth: Tensor) -> Tensor:
        """Planar depth [V,H,W], as sensors give it, to distance along the ray."""
        return self._checked(depth) / self.axis_cosines()

    def to_planar_depth(self, depth: Tensor) -> Tensor:
        """Distance along the ray [V,H,W] to depth along the optical axis."""
        return self._checked(depth) * self.axis_cosines()

    def axis_cosines(self) -> Tensor:
        """[V,H,W] cosine between each pixel's ray and the optical axis."""
        vectors = self._per_pixel(torch.linalg.inv_ex(self.intrinsics).inverse)
        return vectors[..., 2, :, :].abs() * _inverse_length(vectors)

    def _per_pixel(self, rows: Tensor) -> Tensor:
        """[V,K,H,W] rows [V,K,3] times each pixel's (x, y, 1)."""
        # An inverse is stored by columns, and the result would inherit that order.
        per_x, per_y, offset = rows.contiguous()[..., None, None].unbind(-3)
        y, x = (torch.arange(count, dtype=self.dtype, device=self.device) for count in self.size)
        return torch.addcmul(offset, per_x, x) + per_y * y[:, None]

    def _directions(self) -> Tensor:
        """[V,3,H,W] forward unit vectors in the world. Torch is slow along a last axis of three."""
        to_camera = torch.linalg.inv_ex(self.intrinsics).inverse
        vectors = self._per_pixel(_apply(self.cam_to_world[..., :3, :3], to_camera))
        ahead = self._per_pixel(to_camera.detach()[..., 2:, :])
        return vectors * _inverse_length(vectors).unsqueeze(-3).copysign(ahead)

    def _checked(self, depth: Tensor) -> Tensor:
        expected = (*self.shape, *self.size)
        if depth.shape != expected:
            raise ValueError(
                f"depth must be {list(expected)}, got {list(depth.shape)}; "
                "for another image size use cameras.resized(size)"
            )
        return depth


def _apply(matrices: Tensor, columns: Tensor) -> Tensor:
    """[...,3,3] times [...,3,N], spelt out because autocast and TF32 would round a matmul."""
    x, y, z = columns.unsqueeze(-2).unbind(-3)
    first, second, third = matrices.unsqueeze(-1).unbind(-2)
    return torch.addcmul(torch.addcmul(first * x, second, y), third, z)


def _inverse_length(vectors: Tensor) -> Tensor:
    x, y, z = vectors.unbind(-3)
    return (x * x).addcmul_(y, y).addcmul_(z, z).rsqrt_()


def _matrices(name: str, value: Tensor | ArrayLike, side: int) -> Tensor:
    if isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
        value = torch.stack(list(value))
    matrices = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value, np.float32))
    if not 2 <= matrices.ndim <= 4 or matrices.shape[-2:] != (side, side):
        raise ValueError(f"{name} must be [V,{side},{side}], got {list(matrices.shape)}")
    return matrices if matrices.dtype == torch.float64 else matrices.float()


def _image_size(size: Sequence[int]) -> tuple[int, int]:
    whole = Integral | torch.SymInt
    if isinstance(size, Integral) or len(size) != 2 or not all(isinstance(n, whole) and n > 0 for n in size):
        raise ValueError(f"size must be (height, width) in whole pixels, got {size}")
    return int(size[0]), int(size[1])


def _one_size(parts: Sequence[Cameras]) -> tuple[int, int]:
    sizes = {part.size for part in parts}
    if len(sizes) != 1:
        raise ValueError(f"cameras must share one size, got {sorted(sizes)}; use cameras.resized(size)")
    return parts[0].size


def _check_values(intrinsics: Tensor, poses: Tensor) -> None:
    for name, matrices in (("intrinsics", intrinsics), ("cam_to_world", poses)):
        usable = matrices.isfinite().all((-2, -1)) & (torch.linalg.det(matrices[..., :3, :3].double()) != 0)
        if not usable.all():
            raise ValueError(f"{name}{(~usable).nonzero()[0].tolist()} is not finite and invertible")
    if (poses[..., 3, :3].abs() > 1e-3).any():
        raise ValueError("cam_to_world must end in the row [0, 0, 0, 1]; is it transposed?")
