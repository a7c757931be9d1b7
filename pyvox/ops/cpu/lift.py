from collections.abc import Sequence

import torch
from torch import Tensor

from pyvox.native import kernels
from pyvox.ops.calls import Views


def _launch(kernel: str, features: Tensor, views: Views, *tensors: Tensor | None) -> None:
    features = features.float()
    images = features, features.shape[-3], not features.is_contiguous()
    getattr(kernels(), kernel)(*views, *images, *tensors, torch.get_num_threads())


def forward(
    features: Tensor,
    views: Views,
    mask: Tensor | None,
    prior: Sequence[Tensor | None] | None,
    out: tuple[Tensor, ...],
) -> None:
    """`features` are contiguous or channel-last. `prior` and `out` are mean, variance, count and direction."""
    _launch("lift_forward", features, views, mask, *(prior or [None] * 4), *out)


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
    _launch("lift_backward", features, views, mask, mean, count, d_mean, d_variance, d_features)
