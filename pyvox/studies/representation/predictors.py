"""The predictors. Each turns a context into something that can be sealed and then rendered."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.model.carrier import Carrier, CarrierConfig
from pyvox.model.losses import LossWeights, Rays, state_loss
from pyvox.model.residual_readout import ResidualReadout
from pyvox.model.state import Prediction, SceneState
from pyvox.model.volume import Volume
from pyvox.studies.representation.config import ANCHOR, FIXED, MEAN, RESIDUAL, Config, Track
from pyvox.studies.representation.direct import DirectPredictor

MEAN_GAIN = 10.0  # Logits per unit of parameter, so that a bare grid learns at the networks' rate.


class FixedPredictor(nn.Module):
    """The carrier and the renderer. `views` limits it to that many leading frames."""

    def __init__(self, network: CarrierConfig, views: int | None = None) -> None:
        super().__init__()
        self.carrier, self.views = Carrier(network), views

    def forward(self, frames: Frames, volume: Volume | None = None) -> SceneState:
        return self.carrier(frames[: self.views] if self.views else frames, volume)

    loss = staticmethod(state_loss)


@dataclass(frozen=True, eq=False)
class CorrectedState:
    state: SceneState
    readout: ResidualReadout

    def tensors(self) -> dict[str, Tensor]:
        return self.state.tensors()

    def render(self, cameras: Cameras) -> Prediction:
        return self.readout.render(self.state, cameras)


class ResidualPredictor(nn.Module):
    def __init__(self, network: CarrierConfig, width: int) -> None:
        super().__init__()
        self.carrier, self.readout = Carrier(network), ResidualReadout(width)

    def forward(self, frames: Frames, volume: Volume | None = None) -> CorrectedState:
        return CorrectedState(self.carrier(frames, volume), self.readout)

    def loss(self, built: CorrectedState, rays: Rays, weights: LossWeights) -> dict[str, Tensor]:
        return self.readout.loss(built.state, rays, weights)


class MeanPredictor(nn.Module):
    """One learned grid for every scene. The context only places its box."""

    def __init__(self, network: CarrierConfig) -> None:
        super().__init__()
        self.network, self.fields = network, nn.Parameter(torch.zeros(4, *(network.grid,) * 3))

    def forward(self, frames: Frames, volume: Volume | None = None) -> SceneState:
        logits, volume = MEAN_GAIN * self.fields, volume or self.network.place(frames)
        return SceneState(logits[0] - 2, logits[1:].sigmoid(), volume, self.network.samples)

    loss = staticmethod(state_loss)


Predictor = FixedPredictor | ResidualPredictor | MeanPredictor | DirectPredictor


def make_predictor(kind: str, track: Track, config: Config) -> Predictor:
    """With one seed, all share their image encoder's initial weights, and the carriers all of theirs."""
    if kind in (FIXED, ANCHOR):
        return FixedPredictor(track.network, 1 if kind == ANCHOR else None)
    if kind == RESIDUAL:
        return ResidualPredictor(track.network, config.head_width)
    if kind == MEAN:
        return MeanPredictor(track.network)
    return DirectPredictor(track, config.head_width, config.direct_samples)


def state_of(built: Any) -> SceneState | None:
    """The density and colour behind what a predictor built, if there are any."""
    state = built.state if isinstance(built, CorrectedState) else built
    return state if isinstance(state, SceneState) else None
