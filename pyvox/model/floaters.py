"""False measurements that float in the air, found by the frames that see through them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

import pyvox
from pyvox.cameras import Cameras
from pyvox.model.keyframes import MOST_PER_VIEW, Keyframe

CLEARANCE_SIZE = (128, 160)
TOLERANCE = 0.03  # Of the median depth.


def trusted_points(keyframes: Sequence[Keyframe]) -> Tensor:
    """[N,3] the frames' points in order; NaN where two or more frames see through one, and fewer confirm it."""
    points = torch.cat([frame.points() for frame in keyframes])
    if len(keyframes) < 3:
        return points
    cameras = Cameras.cat([frame.camera.resized(CLEARANCE_SIZE) for frame in keyframes])
    sigma = TOLERANCE * sorted(frame.reach for frame in keyframes)[len(keyframes) // 2]
    surface, ahead, share = pyvox.depth_cue(_clearances(keyframes), cameras, points, sigma).unbind(1)
    through = ahead - 0.5 * surface  # A point on the surface counts half as ahead of it.
    floating = (through * share > 1.5 / len(keyframes)) & (through > surface)
    return points.index_fill_(0, floating.nonzero()[:, 0], torch.nan)


def without_floaters(keyframes: Sequence[Keyframe]) -> list[Keyframe]:
    """Any number of frames, each judged by its neighbours in the list."""
    kept = []
    for indices in torch.arange(len(keyframes)).tensor_split(math.ceil(len(keyframes) / MOST_PER_VIEW)):
        group = [keyframes[index] for index in indices.tolist()]
        dropped = trusted_points(group)[:, 0].isnan().split([frame.depth.numel() for frame in group])
        for frame, mask in zip(group, dropped, strict=True):
            kept.append(replace(frame, depth=frame.depth.masked_fill(mask.view_as(frame.depth), 0)))
    return kept


def _clearances(keyframes: Sequence[Keyframe]) -> Tensor:
    """[K,h,w] the nearest measurement around each pixel, so that a slight error of pose sees through no edge."""
    maps = []
    for frame in keyframes:
        nearness = torch.where(frame.depth > 0, -frame.depth, -torch.inf)[None]
        if nearness.numel() > math.prod(CLEARANCE_SIZE):
            nearness = F.adaptive_max_pool2d(nearness, CLEARANCE_SIZE)
        maps.append(
            F.interpolate(F.max_pool2d(nearness, 3, 1, 1)[None], CLEARANCE_SIZE, mode="nearest-exact")
        )
    return -torch.cat(maps)[:, 0]
