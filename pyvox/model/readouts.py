"""Three ways to read depth from a prediction. RAW is the result; the other two are diagnostics."""

import torch
from torch import Tensor

from pyvox.model.state import Prediction

READOUTS = ("RAW", "OPACITY_NORMALIZED", "MEDIAN_SCALED")


def opacity_normalized(prediction: Prediction) -> Tensor:
    """Depth with the effect of transparency divided out. A prediction without opacity is opaque."""
    depth, opacity = prediction.depth, prediction.opacity
    return depth if opacity is None else depth / opacity.clamp(min=1e-6)


def median_scaled(depth: Tensor, truth: Tensor) -> Tensor:
    """Each view of [V,H,W] scaled to the truth's median over its valid pixels, to judge shape alone."""
    ours, theirs = (
        torch.where(truth > 0, each, torch.nan).flatten(1).nanmedian(1).values for each in (depth, truth)
    )
    return depth * torch.where(ours > 0, theirs / ours, 1)[:, None, None]


def readouts(prediction: Prediction, truth: Tensor) -> dict[str, Tensor]:
    """Depth [V,H,W] under each of `READOUTS`. MEDIAN_SCALED reads the truth, so it cannot be deployed."""
    depths = prediction.depth, opacity_normalized(prediction), median_scaled(prediction.depth, truth)
    return dict(zip(READOUTS, depths, strict=True))
