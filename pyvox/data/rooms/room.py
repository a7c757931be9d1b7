"""A room as tables of solids, materials and lights, and its rendering."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyvox import native
from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.errors import InputError

MAX_PIXELS = 2**30

Outline = list[tuple[float, float]]  # Corners of a floor, counter-clockwise.


class Rendering(NamedTuple):
    color: Tensor  # [V,3,H,W] in 0..1
    depth: Tensor  # [V,H,W] distance along the ray; 0 where it meets nothing
    normals: Tensor  # [V,H,W,3] unit, in world axes, towards the camera
    solid: Tensor  # [V,H,W] int32 row of `Room.solids`; -1 where the ray meets nothing


@dataclass(frozen=True, eq=False, repr=False)
class Room:
    """A closed, furnished room and those next to it. Metres; z is up and the floor is at z = 0."""

    solids: np.ndarray  # [S,18] centre, three axes, half extents, shape, shape parameter, material
    materials: np.ndarray  # [M,13] as `materials.Material`
    lights: np.ndarray  # [L,7] position, colour, shadow strength
    ambient: float
    outlines: list[Outline]  # the main room first
    sights: np.ndarray  # [K,3] a point on each piece of furniture

    def __repr__(self) -> str:
        return f"Room({len(self.outlines)} spaces, {len(self.solids)} solids)"

    @property
    def tables(self) -> tuple[np.ndarray, ...]:
        """Everything that decides how the room looks."""
        return self.solids, self.materials, self.lights, np.array(self.ambient)

    def render(self, cameras: Cameras) -> Rendering:
        """Colour, exact depth and normals for any cameras, on their device."""
        return Rendering(*(image.to(cameras.device) for image in self._cast(cameras, surfaces=True)))

    def frames(self, cameras: Cameras) -> Frames:
        """Colour and exact depth alone."""
        color, depth, *_ = self._cast(cameras, surfaces=False)
        return Frames(color, depth, cameras, "ray").to(cameras.device)

    def _cast(self, cameras: Cameras, surfaces: bool) -> list[Tensor]:
        views, (height, width) = cameras.shape.numel(), cameras.size
        if views * height * width > MAX_PIXELS:
            raise InputError(
                f"{views} frames of {height}×{width} exceed {MAX_PIXELS:,} pixels; render fewer at a time"
            )
        rays = _ray_table(cameras)
        pixels = (*cameras.shape, height, width)
        shapes = [(*cameras.shape, 3, height, width), pixels, *([(*pixels, 3)] if surfaces else [])]
        images = [torch.empty(shape, dtype=torch.float32, device="cpu") for shape in shapes]
        images += [torch.empty(pixels, dtype=torch.int32, device="cpu")] if surfaces else []
        solids, materials, lights = (
            torch.tensor(table, dtype=torch.float32, device="cpu").contiguous() for table in self.tables[:3]
        )
        native.kernels().raycast(
            *(solids, len(solids), materials, lights, len(lights), self.ambient),
            *(torch.from_numpy(rays), views, height, width),
            *[*images, None, None][:4],
            torch.get_num_threads(),
        )
        return images


def _ray_table(cameras: Cameras) -> np.ndarray:
    """[V,12] each camera's centre, and its matrix from a pixel to a forward direction in the world."""
    poses = cameras.cam_to_world.detach().cpu().double().numpy().reshape(-1, 4, 4)
    inverse = np.linalg.inv(cameras.intrinsics.detach().cpu().double().numpy().reshape(-1, 3, 3))
    bottom, right = (count - 0.5 for count in cameras.size)
    forward = np.sign(inverse[:, 2] @ [[-0.5, right, -0.5, right], [-0.5, -0.5, bottom, bottom], [1] * 4])
    if (forward != forward[:, :1]).any():
        raise InputError("the intrinsics put part of the image behind the camera")
    inverse *= forward[:, :1, None] / np.abs(inverse).max((1, 2), keepdims=True)
    return np.hstack([poses[:, :3, 3], (poses[:, :3, :3] @ inverse).reshape(-1, 9)]).astype(np.float32)
