"""The large planes of a scene: floors, walls and table tops, which go on where no frame looked."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

PLANES = 8
POINTS, SEEDS, SUPPORTS = 2048, 128, 64
LEAST_SHARE = 0.004


class Planes(NamedTuple):
    """Always PLANES of them; the places left over have a share of 0. Normals face the cameras that saw them."""

    normals: Tensor  # [P,3]
    offsets: Tensor  # [P] normal · point
    shares: Tensor  # [P] of the measured surface
    behind: Tensor  # [P] share of the surface on its far side: about 0 for a floor or wall
    supports: Tensor  # [P,SUPPORTS,3] points on it
    up: Tensor  # [3]


def find_planes(sketches: Tensor, poses: Tensor) -> Planes:
    """From the points [V,H,W,3] of cameras [V,4,4], NaN where there is none. The scene is about 1 unit deep."""
    points, normals, distance = _oriented_points(sketches, poses[:, :3, 3])
    tolerance, weights = 0.006 + 0.008 * distance, distance / distance.sum().clamp(min=1e-9)

    def inliers(plane_normals: Tensor, offsets: Tensor, slack: float) -> Tensor:
        close = torch.addmm(-offsets[:, None], plane_normals, points.T).abs_() < slack * tolerance
        return (close & (plane_normals @ normals.T > 0.85)).float()

    seeds = _spread(len(points), SEEDS, points.device)
    fitted, offsets = normals[seeds], (normals[seeds] * points[seeds]).sum(-1)
    for slack in (2.0, 1.2):
        fitted, offsets = _fit(inliers(fitted, offsets, slack) * weights, points, fitted)
    members = inliers(fitted, offsets, 1.0)

    zeros = poses.new_zeros
    out = Planes(
        zeros(PLANES, 3), zeros(PLANES), zeros(PLANES), zeros(PLANES), zeros(PLANES, SUPPORTS, 3), zeros(3)
    )
    unclaimed = weights.clone()
    for index in range(PLANES if len(points) else 0):
        share, best = (members @ unclaimed).max(0)
        if share < LEAST_SHARE:
            break
        own = (members[best] * unclaimed).nonzero()[:, 0]
        height = points @ fitted[best] - offsets[best]
        out.normals[index], out.offsets[index], out.shares[index] = fitted[best], offsets[best], share
        out.behind[index] = weights[height < -3 * tolerance].sum()
        out.supports[index] = points[
            own[torch.linspace(0, len(own) - 1, SUPPORTS, dtype=torch.float32, device=own.device).long()]
        ]
        unclaimed *= (height.abs() > 2 * tolerance) | (normals @ fitted[best] < 0.7)
    return out._replace(up=_find_up(out, poses))


def _spread(count: int, most: int, device: torch.device) -> Tensor:
    """At most `most` of `count` indices, by the golden ratio, so that they follow no row or column."""
    if count <= most:
        return torch.arange(count, device=device)
    return (
        (torch.arange(most, dtype=torch.float32, device=device) * 0.6180339887)
        .frac()
        .mul(count)
        .long()
        .clamp(max=count - 1)
    )


def _oriented_points(sketches: Tensor, centers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A sample of the points whose neighbours are flat, with their normals and distances from the camera."""
    middle = sketches[:, 1:-1, 1:-1]
    parts = sketches[:, 1:-1, :-2], sketches[:, 1:-1, 2:], sketches[:, :-2, 1:-1], sketches[:, 2:, 1:-1]
    whole = sum(part[..., 0] for part in (middle, *parts)).isfinite().nonzero()  # type: ignore[union-attr]
    at = whole[_spread(len(whole), POINTS, whole.device)].unbind(1)
    points, (left, right, top, bottom) = middle[at], (part[at] for part in parts)
    normals = F.normalize(torch.linalg.cross(right - left, bottom - top), dim=-1)
    to_camera = centers[at[0]] - points
    distance, facing = to_camera.norm(dim=-1), (normals * to_camera).sum(-1)
    bend = ((left + right - 2 * points) * normals).sum(-1).abs() + (
        (top + bottom - 2 * points) * normals
    ).sum(-1).abs()
    flat = (bend < 0.02 * distance) & (facing.abs() > 0.1 * distance)
    return points[flat], (normals * facing.sign()[:, None])[flat], distance[flat]


def _fit(weights: Tensor, points: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
    """The least-squares plane of each row of `weights`, facing like `normals`."""
    weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-12)
    means = weights @ points
    spread = (weights @ (points[:, :, None] * points[:, None]).flatten(1)).view(-1, 3, 3)
    # The small pull towards the old normal decides where the points lie along a line.
    spread = spread - means[:, :, None] * means[:, None] - 1e-4 * normals[:, :, None] * normals[:, None]
    fitted = torch.linalg.eigh(spread).eigenvectors[:, :, 0]
    fitted = torch.where((fitted * normals).sum(-1, keepdim=True) < 0, -fitted, fitted)
    return fitted, (fitted * means).sum(-1)


def _find_up(planes: Planes, poses: Tensor) -> Tensor:
    """People hold cameras about level; planes that are about level or upright then say exactly how."""
    rights, up = poses[:, :3, 0], F.normalize(-poses[:, :3, 1].mean(0), dim=0)
    held = rights.T @ rights / len(rights) - 0.1 * torch.outer(up, up)
    for limit in (0.7, 0.9):
        cosines = (planes.normals @ up).abs()
        votes = planes.shares * ((cosines < 1.2 - limit).float() - (cosines > limit).float())
        best = torch.linalg.eigh(0.1 * held + (planes.normals.T * votes) @ planes.normals).eigenvectors[:, 0]
        up = torch.where(best @ up < 0, -best, best)
    return up
