"""Losses on held-out rays. Each is a mean within a query view, then over the views."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyvox.errors import InputError
from pyvox.model.state import SceneState
from pyvox.reference.render import clip_rays

CHARBONNIER_EPSILON = 1e-3


@dataclass(frozen=True)
class LossWeights:
    color: float = 1.0
    depth: float = 1.0
    surface: float = 0.1

    def __post_init__(self) -> None:
        weights = (self.color, self.depth, self.surface)
        if not (all(0 <= weight < math.inf for weight in weights) and any(weights)):
            raise InputError(f"loss weights must be finite, at least 0 and not all 0; got {weights}")

    @property
    def uses_depth(self) -> bool:
        return self.depth > 0 or self.surface > 0


class Rays(NamedTuple):
    """R pixels from each of Q query views, with their labels."""

    origins: Tensor  # [Q,R,3] in the world
    directions: Tensor  # [Q,R,3]
    color: Tensor  # [Q,R,3]
    depth: Tensor | None  # [Q,R], 0 where there is none; None on a colour-only track


def color_loss(color: Tensor, truth: Tensor) -> Tensor:
    """Charbonnier error."""
    return ((color - truth).square() + CHARBONNIER_EPSILON**2).sqrt().mean()


def depth_loss(depth: Tensor, truth: Tensor) -> Tensor:
    """AbsRel over the rays [Q,R] that have a true depth."""
    valid = truth > 0
    return ((depth - truth).abs() * (_shares(valid) / torch.where(valid, truth, 1))).sum()


def surface_loss(band: Tensor, reachable: Tensor) -> Tensor:
    """−log of the weight near the true surface, over the rays [Q,R] that have a sample there."""
    return -((band + 1e-8).log() * _shares(reachable)).sum()


def measurement_loss(color: Tensor, depth: Tensor, rays: Rays, weights: LossWeights) -> dict[str, Tensor]:
    """The colour and depth terms of any predictor, and their weighted sum as "loss"."""
    terms = {"color": color_loss(color, rays.color)}
    total = weights.color * terms["color"]
    if weights.uses_depth:
        terms["depth"] = depth_loss(depth, _labels(rays))
        total = total + weights.depth * terms["depth"]
    return {"loss": total, **terms}


def state_loss(state: SceneState, rays: Rays, weights: LossWeights) -> dict[str, Tensor]:
    """`measurement_loss` of the state's rendering, with the surface term."""
    if not weights.surface:
        out = state.render_rays(rays.origins, rays.directions)
        return measurement_loss(out.color, out.depth, rays, weights)
    truth, reach = _labels(rays), state.volume.voxel_size.norm() / 2
    band = truth - reach, truth + reach
    out = state.render_rays(rays.origins, rays.directions, band=band)
    assert out.band is not None
    terms = measurement_loss(out.color, out.depth, rays, weights)
    surface = surface_loss(out.band, has_sample_in(band, state, rays) & (truth > 0))
    return terms | {"loss": terms["loss"] + weights.surface * surface, "surface": surface}


def has_sample_in(band: tuple[Tensor, Tensor], state: SceneState, rays: Rays) -> Tensor:
    """[Q,R] by geometry alone: the rendered weight would excuse the rays that the state blocks early."""
    volume = state.volume
    origins, directions = volume.points_to_local(rays.origins), volume.directions_to_local(rays.directions)
    *_, start, step = clip_rays(volume.bounds[None], origins, directions, None, state.samples)
    first = ((band[0] - start) / step).ceil().clamp(min=0)
    return (step > 0) & (first < state.samples) & (start + first * step <= band[1])


def _labels(rays: Rays) -> Tensor:
    if rays.depth is None:
        raise InputError("the depth and surface losses need frames with depth; set both weights to 0")
    return rays.depth


def _shares(mask: Tensor) -> Tensor:
    """Weights [Q,R] that sum to 1, equal within a view and between the views that have any; or all 0."""
    counts = mask.sum(-1, keepdim=True)
    return mask / (counts * counts.count_nonzero()).clamp(min=1)
