"""The carrier's layers. Each records its multiply-adds for `pyvox.count_work`."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyvox.ops.work import record_work


def pointwise(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    record_work("pointwise", len(inputs) * weight.numel())
    return F.linear(inputs, weight, bias)


class WritableMLP(nn.Module):
    """Linear, GELU, Linear, where the second matrix takes a fast-weight offset."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)

    def activate(self, inputs: Tensor) -> Tensor:
        return F.gelu(pointwise(inputs, self.up.weight, self.up.bias))

    def project(self, activations: Tensor, offset: Tensor | None = None) -> Tensor:
        weight = self.down.weight
        if offset is not None and offset.shape != weight.shape:
            raise ValueError(f"an offset must be {list(weight.shape)}, got {list(offset.shape)}")
        return pointwise(activations, weight if offset is None else weight + offset, self.down.bias)


class VoxelConv(nn.Conv3d):
    """A zero-padded 3×3×3 convolution of one channels-last grid, [Z,Y,X,C] to [Z,Y,X,C]."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        record_work("voxel_conv", 27 * input.numel() * self.out_channels)
        # For one small grid, torch's conv3d falls back on a path several times slower than a 2D
        # convolution of the z slices, each stacked with its two neighbours.
        padded = F.pad(input, (0, 0, 0, 0, 0, 0, 1, 1))
        slices = torch.cat([padded[:-2], input, padded[2:]], -1).permute(0, 3, 1, 2)
        weight = self.weight.transpose(1, 2).flatten(1, 2)
        return F.conv2d(slices, weight, self.bias, padding=1).permute(0, 2, 3, 1)
