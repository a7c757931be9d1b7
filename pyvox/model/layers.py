"""The carrier's layers. Each records its multiply-adds for `pyvox.count_work`."""

from typing import Any

from torch import Tensor, nn

from pyvox.ops.layer import layer
from pyvox.ops.work import record_work


def pointwise(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str = "none",
    **terms: Tensor | None,
) -> Tensor:
    """A linear layer on rows. `terms` are `layer`'s gate and addend."""
    record_work("pointwise", len(inputs) * weight.numel())
    return layer(inputs, weight, bias, activation, **terms)


class WritableMLP(nn.Module):
    """Linear, GELU, Linear, where the second matrix takes a fast-weight offset."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)

    def activate(self, inputs: Tensor) -> Tensor:
        return pointwise(inputs, self.up.weight, self.up.bias, "gelu")

    def project(self, activations: Tensor, offset: Tensor | None = None, **terms: Tensor | None) -> Tensor:
        weight = self.down.weight
        if offset is not None and offset.shape != weight.shape:
            raise ValueError(f"an offset must be {list(weight.shape)}, got {list(offset.shape)}")
        return pointwise(
            activations, weight if offset is None else weight + offset, self.down.bias, "none", **terms
        )


class _ConvPair(nn.Module):
    """Two zero-padded convolutions of channels-last values, each followed by SiLU."""

    def __init__(self, kind: type[nn.Conv2d | nn.Conv3d], inputs: int, width: int) -> None:
        super().__init__()
        for name, channels in (("0", inputs), ("2", width)):  # Their names in checkpoints.
            self.add_module(name, kind(channels, width, 3, padding=1))

    @property
    def pair(self) -> list[Any]:
        return list(self.children())

    def multiply_adds(self, values: Tensor) -> list[int]:
        return [values.shape[:-1].numel() * conv.weight.numel() for conv in self.pair]

    def convolve(self, values: Tensor) -> Tensor:
        for conv in self.pair:
            values = layer(values, conv.weight, conv.bias, "silu")
        return values


class ImageEncoder(_ConvPair):
    """Images [V,3,H,W] to features [V,width,H,W], channels last in memory as `lift` prefers."""

    def __init__(self, width: int) -> None:
        super().__init__(nn.Conv2d, 3, width)

    def forward(self, color: Tensor) -> Tensor:
        values = color.permute(0, 2, 3, 1)
        record_work("encoder", sum(self.multiply_adds(values)))
        return self.convolve(values).permute(0, 3, 1, 2)


class VoxelRefiner(_ConvPair):
    """One channels-last grid, [Z,Y,X,C] to [Z,Y,X,C]."""

    def __init__(self, width: int) -> None:
        super().__init__(nn.Conv3d, width, width)

    def forward(self, grid: Tensor) -> Tensor:
        for units in self.multiply_adds(grid):
            record_work("voxel_conv", units)
        return self.convolve(grid)
