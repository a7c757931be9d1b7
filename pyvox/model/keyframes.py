"""The frames that a scene keeps, and which of them matter for a view."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

import pyvox
from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.model.scene_model import Saved

THUMBNAIL, CLEARANCE = (32, 40), (128, 160)
RECENT = 48  # So many of the latest frames are kept whatever they show.
LEAST_NOVELTY = 0.03  # An older frame stays if this share of it is in no frame that stayed.
MOST_PER_VIEW = 16
_STORED = ("color", "depth", "thumbnail", "intrinsics", "cam_to_world")


@dataclass(frozen=True, eq=False)
class Keyframe:
    color: Tensor  # [3,H,W] uint8
    depth: Tensor  # [H,W] along the ray
    camera: Cameras
    thumbnail: Tensor  # [32,40] depth, without the sensor's pinholes

    @cached_property
    def thumbnail_camera(self) -> Cameras:
        return self.camera.resized(THUMBNAIL)

    @cached_property
    def sketch(self) -> Tensor:
        """[32,40,3] the thumbnail's points; NaN where it has none."""
        return _points(self.thumbnail, self.thumbnail_camera)

    @cached_property
    def reach(self) -> float:
        """The median depth."""
        return float(self.thumbnail[self.thumbnail > 0].median())

    @cached_property
    def clearance(self) -> Tensor:
        """[128,160] the nearest measurement around each pixel: what lies before it is clear of any edge."""
        nearness = self._nearness(CLEARANCE if self.depth.numel() > math.prod(CLEARANCE) else None)
        return -F.interpolate(F.max_pool2d(nearness, 3, 1, 1)[None], CLEARANCE, mode="nearest-exact")[0, 0]

    @cached_property
    def clearance_camera(self) -> Cameras:
        return self.camera.resized(CLEARANCE)

    @cached_property
    def fronts(self) -> Tensor:
        """[32,40,3] each thumbnail cell's centre, at the depth of its nearest measurement."""
        return _points(-self._nearness(THUMBNAIL)[0], self.thumbnail_camera)

    def _nearness(self, size: tuple[int, int] | None = None) -> Tensor:
        """[1,h,w] minus the least depth in each cell."""
        nearness = torch.where(self.depth > 0, -self.depth, -torch.inf)[None]
        return nearness if size is None else F.adaptive_max_pool2d(nearness, size)

    def as_frames(self) -> Frames:
        return Frames(self.color[None], self.depth[None], self.camera, "ray")

    def points(self) -> Tensor:
        """[H·W,3]; NaN where nothing was measured, which the ops ignore."""
        return _points(self.depth, self.camera).view(-1, 3)


def points_or_nan(depth: Tensor, cameras: Cameras) -> Tensor:
    """[V,H,W,3] world points; NaN where nothing was measured, which the ops ignore."""
    return cameras.unproject(torch.where(depth > 0, depth, torch.nan))


def _points(depth: Tensor, camera: Cameras) -> Tensor:
    return points_or_nan(depth[None], camera)[0]


def make_keyframes(frames: Frames) -> list[Keyframe]:
    """One for each frame that measured anything. They share no memory with `frames`."""
    if frames.depth is None:
        raise InputError("this scene model needs frames with depth")
    depth, colors = frames.depth.detach(), frames.color.detach().mul(255).round_().byte()
    thumbnails = _thumbnails(depth)
    lenses, poses = frames.cameras.intrinsics.detach(), frames.cameras.cam_to_world.detach()
    cameras = Cameras(lenses.clone(), poses.clone(), frames.size)
    return [
        Keyframe(colors[i].clone(), depth[i].clone(), cameras[i], thumbnails[i].clone())
        for i in thumbnails.flatten(1).any(1).nonzero()[:, 0].tolist()
    ]


def _thumbnails(depth: Tensor) -> Tensor:
    """The mean of each cell's measurements that lie near their median, so that no edge is blended."""
    height, width = THUMBNAIL
    size, depth = (4 * height, 4 * width), depth[:, None]
    dense = F.interpolate(depth, size, mode="nearest-exact")
    if depth.numel() > dense.numel():  # Sparse measurements may all lie between the sampled pixels.
        dense = torch.where(dense > 0, dense, F.adaptive_max_pool2d(depth, size))
    cells = F.pixel_unshuffle(torch.where(dense > 0, dense, torch.nan), 4)
    median = cells.nanmedian(1, keepdim=True).values
    return torch.where((cells - median).abs() < 0.1 * median, cells, torch.nan).nanmean(1).nan_to_num_(0)


def thumbnails_of(keyframes: Sequence[Keyframe]) -> tuple[Tensor, Cameras]:
    depth = torch.stack([keyframe.thumbnail for keyframe in keyframes])
    return depth, Cameras.cat([keyframe.thumbnail_camera for keyframe in keyframes])


class Keyframes:
    """The latest frames, and each older one that showed something new."""

    def __init__(self, settled: Sequence[Keyframe] = (), recent: Sequence[Keyframe] = ()) -> None:
        self.settled, self.recent = list(settled), list(recent)

    def all(self) -> list[Keyframe]:
        return self.settled + self.recent

    def required(self) -> list[Keyframe]:
        if not self.recent:
            raise InputError("the scene is empty: add a frame that has some depth")
        return self.all()

    def add(self, frames: Frames) -> None:
        for keyframe in make_keyframes(frames):
            self.recent.append(keyframe)
            if len(self.recent) > RECENT and self._is_novel(oldest := self.recent.pop(0)):
                self.settled.append(oldest)

    def saved(self) -> Saved:
        tensors: dict[str, Tensor] = {}
        for index, frame in enumerate(self.all()):
            parts = (
                frame.color,
                frame.depth,
                frame.thumbnail,
                frame.camera.intrinsics,
                frame.camera.cam_to_world,
            )
            tensors |= {f"frames.{index}.{name}": part for name, part in zip(_STORED, parts, strict=True)}
        return tensors, {"settled": len(self.settled), "recent": len(self.recent)}

    @classmethod
    def restore(cls, saved: Saved, device: torch.device) -> "Keyframes":
        tensors, metadata = saved
        frames = []
        for index in range(metadata["settled"] + metadata["recent"]):
            color, depth, thumbnail, lens, pose = (
                tensors[f"frames.{index}.{name}"].to(device) for name in _STORED
            )
            frames.append(Keyframe(color, depth, Cameras(lens, pose, depth.shape), thumbnail))
        return cls(frames[: metadata["settled"]], frames[metadata["settled"] :])

    def _is_novel(self, keyframe: Keyframe) -> bool:
        # A look from under half the distance is news, even of a surface that is known.
        peers = [other for other in self.settled if other.reach < 2 * keyframe.reach]
        if not peers:
            return True
        points = keyframe.sketch[keyframe.thumbnail > 0]
        cue = pyvox.depth_cue(*thumbnails_of(peers), points, 0.04 * keyframe.reach)
        confirmations = cue[:, 0] * cue[:, 2] * len(peers)
        return float((confirmations < 0.5).float().mean()) >= LEAST_NOVELTY

    def for_view(self, camera: Cameras) -> list[Keyframe]:
        """At most MOST_PER_VIEW frames, in their order: near the camera, and together covering its view."""
        frames = self.required()
        if len(frames) <= MOST_PER_VIEW:
            return frames
        sketches = torch.stack([frame.sketch.view(-1, 3) for frame in frames])
        depth = pyvox.reproject(sketches, camera.resized((16, 20))).flatten(1)
        depth = torch.where(depth > 0, depth, torch.inf)
        covers = (depth < 1.25 * depth.amin(0)).float()
        nearness = 1 / (0.25 + remoteness(frames, camera))
        wanted = torch.ones_like(covers[0])
        chosen: list[int] = []
        for _ in range(MOST_PER_VIEW):
            gain = (covers @ wanted + 0.01) * nearness
            gain[chosen] = -1
            chosen.append(int(gain.argmax()))
            wanted = wanted * (1 - 0.7 * covers[chosen[-1]])
        return [frames[i] for i in sorted(chosen)]


def remoteness(keyframes: Sequence[Keyframe], camera: Cameras) -> Tensor:
    """[K] how far each frame's pose is from the camera's: parallax plus half the turn, in about radians."""
    poses = torch.cat([keyframe.camera.cam_to_world for keyframe in keyframes])
    moved, turned = ((poses[:, :3, i] - camera.cam_to_world[:, :3, i]).norm(dim=-1) for i in (3, 2))
    return moved / poses.new_tensor([keyframe.reach for keyframe in keyframes]) + 0.5 * turned
