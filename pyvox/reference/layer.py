"""One layer of a network on channel-last values."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"none": lambda x: x, "silu": F.silu, "gelu": F.gelu}


def layer(
    values: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    gate: Tensor | None,
    addend: Tensor | None,
    activation: str,
) -> Tensor:
    """As pyvox.ops.layer.layer."""
    if weight.ndim == 5:
        # For one small grid, torch's conv3d falls back on a path several times slower than a 2D
        # convolution of the z slices, each stacked with its two neighbours.
        padded = F.pad(values, (0, 0, 0, 0, 0, 0, 1, 1))
        values = torch.cat([padded[:-2], values, padded[2:]], -1)
        weight = weight.transpose(1, 2).flatten(1, 2)
    if weight.ndim == 4:
        sums = F.conv2d(values.permute(0, 3, 1, 2), weight, bias, padding=1).permute(0, 2, 3, 1)
    else:
        sums = F.linear(values, weight, bias)
    sums = sums if gate is None else gate[..., None] * sums
    return ACTIVATIONS[activation](sums if addend is None else sums + addend)
