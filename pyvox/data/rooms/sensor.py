"""What a real RGB-D camera makes of exact frames."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.errors import InputError

PATCH_GRID = (9, 12)  # The lattice of the random fields behind holes and warp.


@dataclass(frozen=True)
class SensorModel:
    """Faults of a depth camera and its tracker. Distances are planar depth in metres; 0 turns one off.

    Attributes:
        noise: standard deviation of each pixel's depth at 1 m. It grows with the square of the depth.
        warp: standard deviation of a smooth relative error across the image.
        holes: about this share of a frame is lost in patches, which favour dark and blown-out areas.
        lost_edges: the chance that a pixel beside a depth jump, or on a grazing surface, is lost.
        near, far: the range. Depth outside it is lost.
        border: up to this share of the width and height is lost along each side, the same in every frame.
        position_jitter, rotation_jitter: standard deviation of the pose's error per axis; metres, degrees.
        color_noise: standard deviation of each colour value.
        exposure: standard deviation of each frame's log gain.
    """

    noise: float = 0.0015
    warp: float = 0.002
    holes: float = 0.06
    lost_edges: float = 0.6
    near: float = 0.3
    far: float = 6.0
    border: float = 0.03
    position_jitter: float = 0.002
    rotation_jitter: float = 0.1
    color_noise: float = 0.01
    exposure: float = 0.04

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            limit = {"holes": 1, "lost_edges": 1, "border": 0.5}.get(name, 1000)
            if not isinstance(value, int | float) or not 0 <= value <= limit:
                raise InputError(f"sensor {name} must be a number from 0 to {limit}, got {value!r}")
        if 0 < self.far <= self.near:
            raise InputError(f"sensor far ({self.far}) must be beyond near ({self.near})")

    @classmethod
    def random(cls, seed: int) -> "SensorModel":
        """A sensor anywhere from nearly exact to poor, for training that should suit any."""
        rng = np.random.default_rng([seed, 1])
        typical = dataclasses.asdict(cls())
        factors = rng.uniform(0, 1.6) * rng.uniform(0.2, 1.8, len(typical))
        drawn = {name: value * float(f) for (name, value), f in zip(typical.items(), factors, strict=True)}
        drawn |= {"near": rng.uniform(0.1, 0.5), "far": 3 * 4 ** rng.uniform(), "lost_edges": rng.uniform()}
        return cls(**drawn | {"border": rng.choice([0, 0.03, 0.2]).item()})

    def apply(self, frames: Frames, seed: int = 0, indices: Sequence[int] | None = None) -> Frames:
        """The frames as this sensor would give them.

        `indices` are their numbers in the scan: a frame gets the same faults whichever others come with it.
        """
        if not len(frames):
            return frames
        device, frames = frames.device, frames.to("cpu")
        numbers = range(len(frames)) if indices is None else indices
        draws = [_draw(seed, number, frames.size) for number in numbers]
        pixel, patch, whole = (torch.stack(part) for part in zip(*draws, strict=True))
        cameras, depth = frames.cameras, frames.depth
        if depth is not None:
            cosines = cameras.axis_cosines()
            depth = self._measure(depth * cosines, frames.color, pixel[:, 3:], patch) / cosines
            self._crop(depth, seed)
        gain = (self.exposure * whole[:, 6]).exp()[:, None, None, None]
        color = (frames.color * gain).add_(pixel[:, :3], alpha=self.color_noise).clamp_(0, 1)
        cameras = self._jitter(cameras, whole[:, :6])
        return Frames(color, depth, cameras, "ray", names=frames.names, skipped=frames.skipped).to(device)

    def _measure(self, depth: Tensor, color: Tensor, pixel: Tensor, patch: Tensor) -> Tensor:
        fields = functional.interpolate(patch, depth.shape[-2:], mode="bilinear", align_corners=True)
        # Interpolation leaves about two thirds of the lattice's standard deviation.
        warp, patches = (1.5 * fields).unbind(1)
        extreme = (color.mean(1) - 0.55).abs_().sub_(0.35).clamp_(min=0)
        lost = patches.add_(extreme, alpha=12).add_(pixel[:, 1], alpha=0.1) > _upper_quantile(self.holes)
        lost |= _at_edges(depth) & (pixel[:, 1] > _upper_quantile(self.lost_edges))
        measured = depth * (1 + self.warp * warp + self.noise * depth * pixel[:, 0])
        lost |= (measured < self.near) | (measured > (self.far or math.inf))
        return measured.masked_fill_(lost, 0)

    def _crop(self, depth: Tensor, seed: int) -> None:
        height, width = depth.shape[-2:]
        shares = self.border * np.random.default_rng([seed, 2]).uniform(size=4)
        top, bottom, left, right = np.rint(shares * (height, height, width, width)).astype(int)
        depth[:, :top] = depth[:, height - bottom :] = depth[..., :left] = depth[..., width - right :] = 0

    def _jitter(self, cameras: Cameras, draws: Tensor) -> Cameras:
        turn = Rotation.from_rotvec(self.rotation_jitter * draws[:, 3:].double().numpy(), degrees=True)
        poses = cameras.cam_to_world.numpy().copy()
        poses[:, :3, :3] = poses[:, :3, :3] @ turn.as_matrix()
        poses[:, :3, 3] += self.position_jitter * draws[:, :3].numpy()
        return Cameras(cameras.intrinsics, torch.from_numpy(poses), cameras.size)


def _draw(seed: int, frame: int, size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """Standard normal values: five for each pixel, two lattices, and seven for the whole frame."""
    state = np.random.SeedSequence([seed, 0, frame]).generate_state(1).item()
    generator = torch.Generator().manual_seed(state)
    pixel, patch, whole = (
        torch.randn(shape, generator=generator, dtype=torch.float32)
        for shape in ((5, *size), (2, *PATCH_GRID), (7,))
    )
    return pixel, patch, whole


def _upper_quantile(share: float) -> float:
    return -torch.special.ndtri(torch.tensor(float(share))).item()


def _at_edges(depth: Tensor) -> Tensor:
    """Pixels whose depth differs from a neighbour's by more than 5%."""
    edges = torch.zeros_like(depth, dtype=torch.bool)
    for axis in (1, 2):
        count = depth.shape[axis] - 1
        first, second = depth.narrow(axis, 0, count), depth.narrow(axis, 1, count)
        jump = (first - second).abs_() > 0.05 * torch.minimum(first, second)
        edges.narrow(axis, 0, count).logical_or_(jump)
        edges.narrow(axis, 1, count).logical_or_(jump)
    return edges
