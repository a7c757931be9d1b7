"""The fast-weight write: a clipped sum of outer products."""

import math

import torch
from torch import Tensor


def write(
    activations: Tensor,
    targets: Tensor,
    gate: Tensor,
    projection: Tensor,
    mask: Tensor,
    rate: float = 0.01,
    max_norm: float = 0.05,
) -> Tensor:
    """[...,d,m] from activations [...,N,m], targets [...,N,d], gate [...,d], projection [...,d,d], mask [...,N]."""
    kept = (mask != 0)[..., None]
    values = (gate[..., None, :] * torch.where(kept, targets, 0)) @ projection
    return clip(rate * ((mask[..., None] * values).mT @ torch.where(kept, activations, 0)), max_norm)


def clip(delta: Tensor, max_norm: float) -> Tensor:
    if max_norm == math.inf:
        return delta
    return delta * (
        max_norm / torch.linalg.vector_norm(delta, dim=(-2, -1), keepdim=True).clamp(min=max_norm)
    )
