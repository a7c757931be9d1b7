"""False measurements that float in the air, found by the frames that see through them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

import pyvox
from pyvox.cameras import Cameras
from pyvox.model.keyframes import MOST_PER_VIEW, THUMBNAIL, Keyframe

TOLERANCE = 0.03  # Of the median depth.

PointsOf = Callable[[Keyframe], Tensor]


def seen_through(cue: Tensor) -> Tensor:
    """[N] from a depth cue [N,3]: its free space, less the half that a point on the surface gets."""
    return (cue[:, 1] - 0.5 * cue[:, 0]).clamp(min=0)


def trusted_points(keyframes: Sequence[Keyframe], points_of: PointsOf = Keyframe.points) -> Tensor:
    """[N,3] the frames' points in order; NaN where two or more frames see through one, and fewer confirm it."""
    joined = torch.cat([points_of(frame) for frame in keyframes])
    if len(keyframes) < 3:
        return joined
    points = joined.split([frame.depth.numel() for frame in keyframes])
    clearances = torch.stack([frame.clearance for frame in keyframes])
    cameras = Cameras.cat([frame.clearance_camera for frame in keyframes])
    sigma = TOLERANCE * sorted(frame.reach for frame in keyframes)[len(keyframes) // 2]

    def floats(places: Tensor) -> Tensor:
        cue = pyvox.depth_cue(clearances, cameras, places, sigma)
        surface, through, share = cue[:, 0], seen_through(cue), cue[:, 2]
        return (through * share > 1.5 / len(keyframes)) & (through > surface)

    # Only the pixels of a cell whose front floats, or of a neighbour, are worth asking about.
    suspects = floats(torch.stack([frame.fronts for frame in keyframes]).view(-1, 3))
    suspects = F.max_pool2d(suspects.view(-1, 1, *THUMBNAIL).float(), 3, 1, 1)
    for frame, own, cells in zip(keyframes, points, suspects, strict=True):
        if cells.any():
            asked = (
                F.interpolate(cells[None], frame.depth.shape, mode="nearest-exact").flatten().nonzero()[:, 0]
            )
            own.index_fill_(0, asked[floats(own.index_select(0, asked))], torch.nan)
    return joined


def without_floaters(keyframes: Sequence[Keyframe]) -> list[Keyframe]:
    """Any number of frames, each judged by its neighbours in the list."""
    kept = []
    for indices in torch.arange(len(keyframes)).tensor_split(math.ceil(len(keyframes) / MOST_PER_VIEW)):
        group = [keyframes[index] for index in indices.tolist()]
        dropped = trusted_points(group)[:, 0].isnan().split([frame.depth.numel() for frame in group])
        for frame, mask in zip(group, dropped, strict=True):
            kept.append(replace(frame, depth=frame.depth.masked_fill(mask.view_as(frame.depth), 0)))
    return kept
