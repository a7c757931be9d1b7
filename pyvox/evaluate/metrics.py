"""Errors of predicted views. Each function returns one figure per view, [V], with NaN where it is undefined.

The mask is the truth's alone. A depth of 0 is a prediction and is scored. A negative or non-finite depth is a
failure: it is left out of the errors and counted by `failure_rate`, which must be reported beside them.
"""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.model.state import Prediction
from pyvox.model.volume import Volume

F_SCORE_DISTANCE = 0.05  # metres
CLOUD_POINTS = 4096  # per view
EDGE_STEP = 0.05  # A relative change of depth per pixel above this is an edge, which has no normal.


def true_depth(frames: Frames) -> Tensor:
    if frames.depth is None:
        raise InputError("scoring needs frames with depth")
    return frames.depth


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, values, 0).sum((-2, -1)) / mask.sum((-2, -1))


def succeeded(depth: Tensor) -> Tensor:
    return depth.isfinite() & (depth >= 0)


def failure_rate(depth: Tensor, truth: Tensor) -> Tensor:
    return masked_mean((~succeeded(depth)).float(), truth > 0)


def absrel(depth: Tensor, truth: Tensor, region: Tensor | None = None) -> Tensor:
    """Mean of |depth − truth| / truth, over all valid truth or its part in `region`."""
    mask = _scored(depth, truth)
    return masked_mean((depth - truth).abs() / truth, mask if region is None else mask & region)


def rmse(depth: Tensor, truth: Tensor) -> Tensor:
    return masked_mean((depth - truth).square(), _scored(depth, truth)).sqrt()


def delta(depth: Tensor, truth: Tensor, ratio: float = 1.25) -> Tensor:
    """Share of the valid truth that the depth matches within `ratio`. A failure is a miss."""
    return masked_mean(((depth < ratio * truth) & (truth < ratio * depth)).float(), truth > 0)


def psnr(color: Tensor, truth: Tensor) -> Tensor:
    """In dB over the whole image, for colours [V,3,H,W] in 0..1; at most 100."""
    return -10 * (color.clamp(0, 1) - truth).square().mean((-3, -2, -1)).clamp(min=1e-10).log10()


def depth_normals(depth: Tensor, cameras: Cameras) -> Tensor:
    """[V,H,W,3] world normals that face the camera, by central differences; zero on the image's border."""
    directions = cameras.rays()[1]
    points = depth[..., None] * directions
    across, down = points[:, 1:-1, 2:] - points[:, 1:-1, :-2], points[:, 2:, 1:-1] - points[:, :-2, 1:-1]
    normals = torch.zeros_like(points)
    normals[:, 1:-1, 1:-1] = F.normalize(torch.linalg.cross(down, across), dim=-1)
    return normals * -(normals * directions).sum(-1, keepdim=True).sign()


def normal_error(normals: Tensor, truth: Tensor, cameras: Cameras) -> Tensor:
    """Mean angle in degrees where the true depth is smooth. A zero or non-finite normal counts as 90°."""
    padded = F.pad(truth, (1, 1, 1, 1))
    neighbours = torch.stack(
        [padded[:, 1:-1, 2:], padded[:, 1:-1, :-2], padded[:, 2:, 1:-1], padded[:, :-2, 1:-1]]
    )
    smooth = ((neighbours - truth).abs() < EDGE_STEP * truth).all(0)
    cosine = (normals * depth_normals(truth, cameras)).sum(-1).nan_to_num(0, 0, 0)
    return masked_mean(cosine.clamp(-1, 1).acos().rad2deg(), smooth)


def cloud_errors(depth: Tensor, truth: Tensor, cameras: Cameras) -> tuple[Tensor, Tensor]:
    """Chamfer distance in metres (the mean of both directions) and F-score, on evenly spaced valid pixels."""
    figures = torch.full((2, len(truth)), math.nan)
    valid, fine = (truth > 0).flatten(1).cpu().numpy(), succeeded(depth).flatten(1).cpu().numpy()
    predicted, true = (
        cameras.unproject(each).flatten(1, 2).detach().cpu().numpy() for each in (depth, truth)
    )
    for view, pixels in enumerate(map(np.flatnonzero, valid)):
        pixels = pixels[np.linspace(0, len(pixels) - 1, min(len(pixels), CLOUD_POINTS)).astype(int)]
        ours, theirs = predicted[view, pixels[fine[view, pixels]]], true[view, pixels]
        if len(ours):
            # Boxes shrunk to fit flat walls make far queries many times slower.
            distances = [
                KDTree(a, 32, compact_nodes=False, balanced_tree=False).query(b)[0]
                for a, b in ((theirs, ours), (ours, theirs))
            ]
            precision, recall = (float((each < F_SCORE_DISTANCE).mean()) for each in distances)
            figures[0, view] = float(distances[0].mean() + distances[1].mean()) / 2
            figures[1, view] = 2 * precision * recall / max(precision + recall, 1e-12)
    return figures[0], figures[1]


def view_metrics(prediction: Prediction, queries: Frames, volume: Volume | None = None) -> dict[str, Tensor]:
    """Every figure that `prediction` allows. Without normals of its own, they come from its depth."""
    depth, truth, cameras = prediction.depth, true_depth(queries), queries.cameras
    normals = depth_normals(depth, cameras) if prediction.normals is None else prediction.normals
    figures = {"absrel": absrel(depth, truth), "rmse": rmse(depth, truth), "delta": delta(depth, truth)}
    figures["normal_error"] = normal_error(normals, truth, cameras)
    figures["chamfer"], figures["f_score"] = cloud_errors(depth, truth, cameras)
    if prediction.color is not None:
        figures["psnr"] = psnr(prediction.color, queries.color)
    if prediction.opacity is not None:
        figures["opacity"] = masked_mean(prediction.opacity, truth > 0)
    if volume is not None:
        figures["out_of_bounds"] = masked_mean(
            (~volume.contains(cameras.unproject(truth))).float(), truth > 0
        )
    return figures | {"failure_rate": failure_rate(depth, truth)}


def agreement(first: Tensor, second: Tensor, truth: Tensor, support: Tensor) -> dict[str, Tensor]:
    """Two contexts' depths on their common `support`: how far apart (Dis), and how wrong (Err).

    Read them together: two states can agree on a wrong answer.
    """
    mask = support & _scored(first, truth) & _scored(second, truth)
    return {
        "disagreement": masked_mean((first - second).abs() / truth, mask),
        "common_error": (absrel(first, truth, mask) + absrel(second, truth, mask)) / 2,
        "common_share": masked_mean(support.float(), truth > 0),
    }


def _scored(depth: Tensor, truth: Tensor) -> Tensor:
    if depth.shape != truth.shape:
        raise ValueError(f"depth must be {list(truth.shape)} like the truth, got {list(depth.shape)}")
    return (truth > 0) & succeeded(depth)
