from collections.abc import Sequence

import torch
from torch import Tensor

from pyvox.native import kernels
from pyvox.ops.calls import Views


def _images(features: Tensor) -> tuple[Tensor, int, bool]:
    """The features in float32, their channels, and whether those come last."""
    if features.dtype is not torch.float32:
        features = features.float()
    return features, features.shape[-3], not features.is_contiguous()


def forward(
    features: Tensor,
    views: Views,
    mask: Tensor | None,
    prior: Sequence[Tensor | None] | None,
    out: tuple[Tensor, ...],
) -> None:
    """`features` are contiguous or channel-last. `prior` and `out` are mean, variance, count and direction."""
    earlier = prior or (None, None, None, None)
    kernels().lift_forward(*views, *_images(features), mask, *earlier, *out, torch.get_num_threads())


def backward(
    features: Tensor,
    views: Views,
    mask: Tensor | None,
    mean: Tensor,
    count: Tensor,
    d_mean: Tensor | None,
    d_variance: Tensor | None,
    d_features: Tensor,
) -> None:
    """`mean` and `count` are forward's, prior included. `d_features` has the strides of `features`."""
    tensors = mask, mean, count, d_mean, d_variance, d_features
    kernels().lift_backward(*views, *_images(features), *tensors, torch.get_num_threads())
