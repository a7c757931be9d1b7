"""Parts of a query image, by what the context saw of them. No prediction has a say."""

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

import pyvox
from pyvox.data.frames import Frames
from pyvox.evaluate.metrics import true_depth
from pyvox.reference.projection import nearest_pixels

SEEN_METRES, SEEN_SHARE = 0.05, 0.01
NEAR_PIXELS = 8
REGIONS = ("OBS0", "OBS1", "OBS2PLUS", "NEAR", "FAR")


def views_seeing(context: Frames, queries: Frames) -> Tensor:
    """[Q,H,W] how many context views see each true query point, within 0.05 m + 1% of their depth."""
    truth = true_depth(queries)
    index, distance, valid = nearest_pixels(context.cameras, queries.cameras.unproject(truth).reshape(-1, 3))
    measured = true_depth(context).flatten(1).gather(1, index)
    seen = valid & (measured > 0) & ((distance - measured).abs() <= SEEN_METRES + SEEN_SHARE * measured)
    return seen.sum(0).view_as(truth) * (truth > 0)


def near_context(context: Frames, queries: Frames) -> Tensor:
    """[Q,H,W] pixels within 8 pixels of a reprojected context point."""
    depth = true_depth(context)
    empty = (pyvox.reproject(context.cameras.unproject(depth)[depth > 0], queries.cameras) == 0).cpu().numpy()
    near = [~view if view.all() else distance_transform_edt(view) <= NEAR_PIXELS for view in empty]
    return torch.from_numpy(np.stack(near)).to(queries.device)


def regions(context: Frames, queries: Frames) -> dict[str, Tensor]:
    """Masks [Q,H,W] named as in `REGIONS`. The first three partition the valid truth, as do the last two."""
    count, near, valid = (
        views_seeing(context, queries),
        near_context(context, queries),
        true_depth(queries) > 0,
    )
    masks = (count == 0, count == 1, count >= 2, near, ~near)
    return {name: mask & valid for name, mask in zip(REGIONS, masks, strict=True)}


def common_support(first: Frames, second: Frames, queries: Frames, min_views: int = 1) -> Tensor:
    """[Q,H,W] true query points that both contexts see."""
    return (views_seeing(first, queries) >= min_views) & (views_seeing(second, queries) >= min_views)
