"""Ops that pair each point with its nearest pixel in each view."""

import torch
from torch import Tensor

from pyvox.cameras import Cameras


def nearest_pixels(cameras: Cameras, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Flat pixel index, distance and validity, each [B,V,N]. A tie goes to the even pixel."""
    pixels, distance, valid = cameras.project(points)
    x, y = torch.where(valid[..., None], pixels, 0).round().long().unbind(-1)
    return y * cameras.size[1] + x, distance, valid


def depth_cue(depth: Tensor, cameras: Cameras, points: Tensor, sigma: Tensor) -> Tensor:
    """[B,N,3] from depth [B,V,H,W], cameras [B,V], points [B,N,3] and sigma [B]."""
    index, distance, valid = nearest_pixels(cameras, points)
    measured = depth.flatten(2).gather(2, index)
    valid = valid & (measured > 0) & (measured < torch.inf)
    ahead = torch.where(valid, measured - distance, 0) / sigma[:, None, None]
    count = valid.sum(1).to(points.dtype)
    surface = ((-0.5 * ahead.square()).exp() * valid).sum(1) / count.clamp(min=1)
    free = (ahead.sigmoid() * valid).sum(1) / count.clamp(min=1)
    return torch.stack([surface, free, count / max(depth.shape[1], 1)], -1)


def reproject(points: Tensor, cameras: Cameras, with_indices: bool = False) -> tuple[Tensor, Tensor | None]:
    """Depth [B,V,H,W] from points [B,N,3] and cameras [B,V], and the first point that gives each pixel's."""
    pixel, distance, valid = nearest_pixels(cameras, points)
    distance = torch.where(valid, distance, torch.inf)
    nearest = distance.new_full((*cameras.shape, cameras.size[0] * cameras.size[1]), torch.inf)
    nearest.scatter_reduce_(2, pixel, distance, "amin")
    indices = None
    if with_indices:
        count = points.shape[1]
        winners = torch.where(
            distance == nearest.gather(2, pixel), torch.arange(count, device=points.device), count
        )
        indices = pixel.new_full(nearest.shape, count).scatter_reduce_(2, pixel, winners, "amin")
        indices = indices.masked_fill_(nearest == torch.inf, -1).unflatten(2, cameras.size)
    return nearest.nan_to_num_(posinf=0).unflatten(2, cameras.size), indices
