"""Statistics of image features over the views that see each point."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyvox.cameras import Cameras

Statistics = tuple[Tensor, Tensor, Tensor, Tensor]


def lift(
    features: Tensor,
    cameras: Cameras,
    points: Tensor,
    mask: Tensor | None = None,
) -> Statistics:
    """Mean and variance [B,N,C], count [B,N] and direction [B,N,3].

    Args:
        features: [B,V,C,H,W].
        cameras: [B,V].
        points: [B,N,3].
        mask: [B,V,H,W], False where a pixel is excluded.
    """
    pixels, distance, valid = cameras.project(points)
    features = features.to(points.dtype)
    if mask is not None:
        features = torch.where(mask[:, :, None], features, torch.nan)
    height, width = cameras.size
    grid = torch.where(valid[..., None], pixels, 0) * pixels.new_tensor(
        [2 / max(width - 1, 1), 2 / max(height - 1, 1)]
    )
    sampled = F.grid_sample(features.flatten(0, 1), grid.flatten(0, 1)[:, None] - 1, align_corners=True)
    sampled = sampled[:, :, 0].unflatten(0, features.shape[:2])  # [B,V,C,N]

    valid = (valid & sampled.detach().sum(2).isfinite())[:, :, None]
    count = valid.sum(1).to(points.dtype)  # [B,1,N]
    divisor = count.clamp(min=1)
    sampled = torch.where(valid, sampled, 0)
    mean = sampled.sum(1) / divisor
    variance = ((sampled - mean[:, None]) * valid).square().sum(1) / divisor
    towards = (points.mT[:, None] - cameras.centers[..., None]) / distance[:, :, None]
    direction = torch.where(valid, towards, 0).sum(1) / divisor

    return mean.mT.contiguous(), variance.mT.contiguous(), count[:, 0], direction.mT.contiguous()


def merge(first: Statistics, second: Statistics) -> Statistics:
    """The statistics of two sets of views together."""
    count = first[2] + second[2]
    a, b = ((part[2] / count.clamp(min=1))[..., None] for part in (first, second))
    variance = a * first[1] + b * second[1] + a * b * (second[0] - first[0]).square()
    return a * first[0] + b * second[0], variance, count, a * first[3] + b * second[3]
