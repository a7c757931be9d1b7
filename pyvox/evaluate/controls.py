"""States and predictions that hold none of a scene's geometry. A useful state must beat them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyvox.errors import InputError
from pyvox.model.state import SceneState


def wrong_scene(state: SceneState, other: SceneState) -> SceneState:
    """Another scene's state, bounds included, set in front of this scene's first camera."""
    return replace(other, volume=replace(other.volume, to_world=state.volume.to_world))


def shuffled(state: SceneState, seed: int = 0) -> SceneState:
    """The same voxels in one fixed random order."""
    order = torch.randperm(state.density.numel(), generator=torch.Generator().manual_seed(seed))
    density, color = state.density.flatten()[order], state.color.flatten(1)[:, order]
    return SceneState(density.view_as(state.density), color.view_as(state.color), state.volume, state.samples)


def zeroed(state: SceneState) -> SceneState:
    """Logits and colour all 0: an even black fog."""
    return SceneState(
        torch.zeros_like(state.density), torch.zeros_like(state.color), state.volume, state.samples
    )


class DepthPrior(NamedTuple):
    """What training depths say without any geometry, in metres."""

    near: float  # 1% quantile
    far: float  # 99% quantile
    median: float
    absrel_optimal: float  # the constant with the least AbsRel: the median weighted by 1/depth


def fit_depth_prior(depths: Iterable[Tensor], pixels: int = 8192) -> DepthPrior:
    """Fit to depth images [V,H,W] of training scenes. Views weigh the same; each gives at most `pixels`."""
    rng = np.random.default_rng(0)
    views = [view[view > 0].cpu().numpy() for images in depths for view in images]
    views = [rng.choice(view, min(len(view), pixels), replace=False) for view in views if len(view)]
    if not views:
        raise InputError("the training frames hold no valid depth")
    values = np.concatenate(views)
    weights = np.concatenate([np.full(len(view), 1 / len(view)) for view in views])
    order = values.argsort()
    values, weights = values[order], weights[order]

    def quantile(share: float, weights: np.ndarray) -> float:
        return float(values[np.searchsorted(weights.cumsum(), share * weights.sum())])

    near, far, median = (quantile(share, weights) for share in (0.01, 0.99, 0.5))
    return DepthPrior(near, far, median, quantile(0.5, weights / values))
