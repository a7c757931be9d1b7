"""Where a scene's grid lies, and the rules that place it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.errors import InputError

GROWTH = 1.1
LEAST_SIDE = 1.0  # metres


@dataclass(frozen=True, eq=False)
class Volume:
    """A box of grid³ voxels, aligned with the axes of the first camera."""

    to_world: Tensor  # [4,4] pose of that camera
    bounds: Tensor  # [2,3] low and high xyz in its frame
    grid: int

    @cached_property
    def positions(self) -> Tensor:
        """[N,3] xyz of the voxel centres, scaled to [-1,1]. N runs over z, y, x."""
        axis = (
            2 * torch.arange(self.grid, dtype=self.bounds.dtype, device=self.bounds.device) + 1
        ) / self.grid - 1
        return torch.cartesian_prod(axis, axis, axis).flip(-1)

    @cached_property
    def centers(self) -> Tensor:
        """[N,3] voxel centres in the world."""
        local = torch.lerp(self.bounds[0], self.bounds[1], (self.positions + 1) / 2)
        return self.directions_to_world(local) + self.to_world[:3, 3]

    @cached_property
    def voxel_size(self) -> Tensor:
        """[3] edge lengths in metres."""
        return (self.bounds[1] - self.bounds[0]) / self.grid

    @cached_property
    def _from_world(self) -> Tensor:
        return torch.linalg.inv_ex(self.to_world[:3, :3]).inverse

    def points_to_local(self, points: Tensor) -> Tensor:
        return self.directions_to_local(points - self.to_world[:3, 3])

    def directions_to_local(self, directions: Tensor) -> Tensor:
        return directions @ self._from_world.T

    def directions_to_world(self, directions: Tensor) -> Tensor:
        return directions @ self.to_world[:3, :3].T

    def contains(self, points: Tensor) -> Tensor:
        """[...] whether world points [...,3] lie in the box."""
        local = self.points_to_local(points)
        return ((local >= self.bounds[0]) & (local <= self.bounds[1])).all(-1)


def prior_volume(cameras: Cameras, near: float, far: float, grid: int) -> Volume:
    """The box around every ray of `cameras` between two distances. It reads no image."""
    origins, directions = cameras.rays()
    return _around(torch.stack([origins + near * directions, origins + far * directions]), cameras, grid)


def measured_volume(frames: Frames, grid: int) -> Volume:
    """The box around the frames' measured points and camera centres."""
    if frames.depth is None:
        raise InputError('measured bounds need frames with depth; without it use bounds = "prior"')
    points = frames.cameras.unproject(frames.depth).reshape(-1, 3)
    return _around(torch.cat([points, frames.cameras.centers]), frames.cameras, grid)


def _around(points: Tensor, cameras: Cameras, grid: int) -> Volume:
    if not len(cameras):
        raise InputError("bounds need at least one frame")
    pose = cameras.cam_to_world[0].detach().clone()
    local = torch.linalg.inv(pose[:3, :3]) @ (points.detach().reshape(-1, 3) - pose[:3, 3]).T
    low, high = local.amin(1), local.amax(1)
    middle, half = (low + high) / 2, (GROWTH * (high - low)).clamp(min=LEAST_SIDE) / 2
    return Volume(pose, torch.stack([middle - half, middle + half]), grid)
