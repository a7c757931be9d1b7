"""What the write rules share: their options, their input and the outer-product head."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

import pyvox
from pyvox.cameras import Cameras
from pyvox.config import require_positive
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.model.carrier import Carrier, CarrierConfig, Reading
from pyvox.model.layers import pointwise
from pyvox.model.state import Prediction, SceneState


@dataclass(frozen=True)
class WriteConfig:
    rule: Literal["statistics", "residual", "gradient"] = "residual"
    tokens: int = 2048  # voxels in the fixed pack; a smaller grid uses all of its own
    rate: float | None = None  # unset takes the rule's own
    max_norm: float | None = None  # of one increment; unset takes the rule's own
    steps: int = 1  # per frame, for the gradient rule

    def __post_init__(self) -> None:
        require_positive(self, "tokens", "steps")
        if self.rule not in ("statistics", "residual", "gradient"):
            raise InputError(f'rule must be "statistics", "residual" or "gradient", got {self.rule!r}')
        for name in ("rate", "max_norm"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be finite and above 0, got {value}")


class Snapshot(NamedTuple):
    """All that a write may read. Every site's increment comes from this one snapshot."""

    carrier: Carrier
    reading: Reading  # of the evidence with the new frame, under the old offsets
    frame: Frames  # the new frame at the feedback's size; without depth if the carrier takes none
    render: Callable[[SceneState, Cameras], Prediction] = SceneState.render  # the model's readout


class WriteRule(nn.Module):
    RATE: ClassVar[float] = 0.01
    MAX_NORM: ClassVar[float] = 0.05
    pack: Tensor  # [tokens] voxel numbers

    def __init__(self, carrier: CarrierConfig, config: WriteConfig) -> None:
        super().__init__()
        self.config = config
        self.rate, self.max_norm = config.rate or self.RATE, config.max_norm or self.MAX_NORM
        order = torch.randperm(carrier.grid**3, generator=torch.Generator().manual_seed(0))
        self.register_buffer("pack", order[: config.tokens].sort().values)

    def propose(self, snapshot: Snapshot, sites: Sequence[str]) -> dict[str, Tensor]:
        """An increment [width, 2·width] for each of `sites`. It changes nothing."""
        raise NotImplementedError

    def packed(self, values: Tensor, axis: int = 0) -> Tensor:
        """The pack's part of `values`, whose `axis` runs over the voxels."""
        return values if values.shape[axis] == len(self.pack) else values.index_select(axis, self.pack)


class WriteHead(nn.Module):
    """One site's targets, gate and projection."""

    def __init__(self, inputs: int, width: int, bias: bool = True) -> None:
        super().__init__()
        self.target = nn.Linear(inputs, width, bias)
        self.gate = nn.Parameter(torch.linspace(-0.1, 0.1, width))
        self.projection = nn.Parameter(torch.eye(width))

    def targets(self, inputs: Tensor) -> Tensor:
        return pointwise(inputs, self.target.weight, self.target.bias).tanh()

    def forward(self, inputs: Tensor, activations: Tensor, mask: Tensor, rule: WriteRule) -> Tensor:
        targets = self.targets(inputs)
        return pyvox.write(activations, targets, self.gate, self.projection, mask, rule.rate, rule.max_norm)
