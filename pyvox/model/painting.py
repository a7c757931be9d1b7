"""Colour for points on a surface, from the frames that see them."""

from collections.abc import Sequence

import torch
from torch import Tensor

import pyvox
from pyvox.model.keyframes import Keyframe

UNVERIFIED = 0.02  # The weight of a frame whose depth neither confirms nor hides a point.


def paint(
    points: Tensor, keyframes: Sequence[Keyframe], priorities: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """Colours [N,3] of points [N,3], and whether any frame saw each."""
    total, weights = torch.zeros_like(points), points.new_zeros(len(points))
    for frame, priority in zip(keyframes, priorities, strict=True):
        sigma = 0.04 * frame.reach
        exact = pyvox.depth_cue(frame.depth[None], frame.camera, points, sigma)
        rough = pyvox.depth_cue(frame.thumbnail[None], frame.thumbnail_camera, points, sigma)
        surface, free, measured = torch.addcmul(exact, rough, 1 - exact[:, 2:]).unbind(1)
        sampled = pyvox.lift(frame.color[None].float(), frame.camera, points)
        weight = (surface + UNVERIFIED * (free + 1 - measured)) * sampled.count * priority
        total.addcmul_(sampled.mean, weight[:, None])
        weights += weight
    seen = weights > 0.1 * UNVERIFIED * min(priorities)
    return (total / (255 * weights.clamp(min=1e-30))[:, None]).clamp_(0, 1), seen
