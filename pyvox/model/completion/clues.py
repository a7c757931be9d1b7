"""What geometry alone can say about a new view: the network's input.

Lengths are in units of the scene's median depth, so a tabletop looks like a room. Depths are logarithms.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import pyvox
from pyvox.cameras import Cameras
from pyvox.model.completion.planes import find_planes
from pyvox.model.floaters import PointsOf, seen_through, trusted_points
from pyvox.model.keyframes import Keyframe, thumbnails_of
from pyvox.ops.fill import fill_channels

PIXELS = 128 * 160
CELL = 4  # Pixels along the side of a coarse cell.
PROBES = 16  # Places along each ray where free space is looked up.
LOG_RANGE = 2.0  # Guesses lie within this factor, as a logarithm, of the median depth.
FILL, WIDE_FILL, FREE_SPACE, BACKGROUND, ROOM, FREE_FORM = range(
    6
)  # The guesses before the planes, and their count.


class Clues(NamedTuple):
    """For one view of H×W pixels and h×w cells. Stacked, they gain a leading axis."""

    filled: Tensor  # [1,H,W] the z-buffer with its holes filled
    subpixels: Tensor  # [4,H,W] a z-buffer of twice the resolution, less `filled`; NaN where it is empty
    maps: Tensor  # [7 + 2·PROBES,h,w] where each ray points; from 6 on, the free space that it passes
    guesses: Tensor  # [G,1,h,w] depths that each cell might have
    evidence: Tensor  # [G,5,h,w] for and against each guess
    traits: Tensor  # [G,FREE_FORM + 4] of each guess as a whole

    def mirrored(self) -> "Clues":
        """The clues of the scene's mirror image."""
        filled, subpixels, *cells = (part.flip(-1) for part in self[:-1])
        return Clues(filled, subpixels[..., [1, 0, 3, 2], :, :], *cells, self.traits)  # type: ignore[call-arg]


def working_size(size: tuple[int, int]) -> tuple[int, int]:
    """The size at which the network sees a view: whole cells, and about the pixels it was trained on."""
    pixels = size[0] * size[1]
    scale = 1 if PIXELS / 1.5 <= pixels <= PIXELS * 1.5 else (PIXELS / pixels) ** 0.5
    height, width = (CELL * max(round(side * scale / CELL), 1) for side in size)
    return height, width


class Surroundings:
    """Some keyframes, prepared for any number of views."""

    def __init__(self, keyframes: Sequence[Keyframe], points_of: PointsOf = Keyframe.points) -> None:
        self.keyframes = list(keyframes)
        self.points = trusted_points(keyframes, points_of)
        thumbnails, cameras = thumbnails_of(keyframes)
        self.scale = float(thumbnails[thumbnails > 0].median())
        self.origin = cameras.centers.mean(0)
        self.thumbnails, self.cameras = thumbnails / self.scale, self._local(cameras)
        self.sketches = (torch.stack([keyframe.sketch for keyframe in keyframes]) - self.origin) / self.scale
        self.planes = find_planes(self.sketches, self.cameras.cam_to_world)

    def _local(self, cameras: Cameras) -> Cameras:
        poses = cameras.cam_to_world.clone()
        poses[:, :3, 3] = (cameras.centers - self.origin) / self.scale
        return Cameras(cameras.intrinsics, poses, cameras.size)

    def clues(self, camera: Cameras) -> Clues:
        """For one camera, whose sides are multiples of CELL."""
        height, width = camera.size
        fine = F.pixel_unshuffle(pyvox.reproject(self.points, camera.resized((2 * height, 2 * width))), 2)
        fine = torch.where(fine > 0, fine / self.scale, torch.inf)
        nearest = fine.amin(0, keepdim=True)
        coarse_camera = self._local(camera).resized((height // CELL, width // CELL))
        wide = self._wide_fill(coarse_camera)
        filled = pyvox.fill(nearest, camera)
        filled = torch.where(filled > 0, filled.log(), resize(wide, camera.size))
        subpixels = torch.where(fine < torch.inf, fine.log() - filled, torch.nan)

        origin, directions = coarse_camera.centers[0], coarse_camera.rays()[1][0]
        coarse = F.avg_pool2d(filled, CELL)
        seen = F.avg_pool2d((nearest < torch.inf).float(), CELL)
        probes = torch.linspace(-1.2, 1.6, PROBES, dtype=origin.dtype, device=origin.device)[:, None, None]
        along = self._cues(origin + probes.exp()[..., None] * directions, 0.08)
        clear = torch.where((along[:, 1] > 0.6) & (probes < coarse + 1), probes + 0.1, -LOG_RANGE).amax(
            0, True
        )
        hits, cosines = self._plane_hits(origin, directions)
        enclosing = (self.planes.behind < 0.02) & (self.planes.shares > 0.015)
        room = torch.where(enclosing[:, None, None], hits, LOG_RANGE).amin(0, True)
        guesses = torch.cat(
            [coarse, wide, torch.maximum(clear, coarse), _background(coarse, seen), room, hits]
        )

        places = origin + guesses.exp()[..., None] * directions
        agrees = fill_channels((-(guesses - coarse).abs() / 0.03).exp()[None], seen > 0.2)[0]
        gaps = torch.cdist(places[FREE_FORM:].flatten(1, 2), self.planes.supports).amin(-1).view_as(hits)
        by_plane = torch.stack([(gaps + 0.05).log(), cosines], 1)
        cues = self._cues(places, 0.03)
        evidence = torch.cat([cues, agrees[:, None], F.pad(by_plane, (0, 0, 0, 0, 0, 0, FREE_FORM, 0))], 1)

        ahead = directions @ coarse_camera.cam_to_world[0, :3, 2]
        rise = directions @ self.planes.up
        rows = torch.linspace(-1, 1, len(rise), dtype=rise.dtype, device=rise.device)[:, None].expand_as(rise)
        views = torch.full_like(rise, len(self.keyframes) ** -0.5)
        maps = torch.cat([torch.stack([rise, 3 * (1 - ahead), rows, views]), seen, _remoteness(seen), clear])
        maps = torch.cat([maps, along.flatten(0, 1)])
        return Clues(filled, subpixels, maps, guesses[:, None], evidence, self._traits(origin))

    def _wide_fill(self, camera: Cameras) -> Tensor:
        """[1,h,w] reproject and fill on a canvas three times as wide, where what lies beside the view counts."""
        height, width = 16, 20
        small = camera.resized((height, width))
        lens = (
            small.intrinsics
            + small.intrinsics.new_tensor([width, height, 0])[:, None] * small.intrinsics[:, 2:]
        )
        canvas = Cameras(lens, camera.cam_to_world, (3 * height, 3 * width))
        depth = pyvox.fill(pyvox.reproject(self.sketches.view(-1, 3), canvas), canvas)
        return resize(torch.where(depth > 0, depth, 1).log()[:, height:-height, width:-width], camera.size)

    def _cues(self, places: Tensor, sigma: float) -> Tensor:
        """[K,2,h,w] whether frames saw a surface at places [K,h,w,3], and whether they saw through them."""
        cue = pyvox.depth_cue(self.thumbnails, self.cameras, places.reshape(-1, 3), sigma)
        return torch.stack([cue[:, 0], seen_through(cue)]).view(2, *places.shape[:-1]).transpose(0, 1)

    def _plane_hits(self, origin: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """[P,h,w] depth at which each ray meets the front of each plane, and how squarely."""
        heights = (self.planes.normals @ origin - self.planes.offsets)[:, None, None]
        cosines = -(directions @ self.planes.normals.T).permute(2, 0, 1)
        meets = (cosines > 0) & (heights > 0)
        depth = torch.where(meets, (heights / cosines).log().clamp(-LOG_RANGE, LOG_RANGE), LOG_RANGE)
        return depth, cosines * meets

    def _traits(self, origin: Tensor) -> Tensor:
        planes = self.planes
        level, height = planes.normals @ planes.up, (planes.normals @ origin - planes.offsets).clamp(-2, 2)
        traits = torch.stack([3 * planes.shares.sqrt(), 3 * planes.behind.sqrt(), level, height], 1)
        return torch.block_diag(torch.eye(FREE_FORM).to(traits), traits)


def resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    """[C,h,w] to [C,*size], bilinearly."""
    return F.interpolate(maps[None], tuple(size), mode="bilinear")[0]


def _background(depth: Tensor, seen: Tensor) -> Tensor:
    """[1,h,w] a fill from the farthest measured cells nearby, since a hole beside an edge is mostly behind it."""
    farthest = F.max_pool2d(torch.where(seen > 0.2, depth, -torch.inf), 5, 1, 2)
    return torch.maximum(fill_channels(farthest[None], farthest.isfinite())[0], depth)


def _remoteness(seen: Tensor) -> Tensor:
    """[1,h,w] from 0 at a measured cell to 1 far from any."""
    spread, total = (seen > 0).float(), torch.zeros_like(seen)
    for radius in (0, 1, 2, 3, 5):
        spread = F.max_pool2d(spread, 2 * radius + 1, 1, radius)
        total += 0.2 * (1 - spread)
    return total
