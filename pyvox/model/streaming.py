"""The streaming model: a carrier, a write rule and a readout, saved as one file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor, nn

from pyvox.cameras import Cameras
from pyvox.config import from_dict, require_positive, to_dict
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.model.carrier import SITES, Carrier, CarrierConfig, Reading
from pyvox.model.checkpoint import load_checkpoint, load_weights, save_checkpoint
from pyvox.model.losses import LossWeights, Rays, state_loss
from pyvox.model.residual_readout import ResidualReadout
from pyvox.model.scene_model import Saved, prefixed, under
from pyvox.model.state import Prediction, SceneState
from pyvox.model.writes import RULES, Snapshot, WriteConfig

WRITTEN_SITES = {"off": (), "fuse": ("fuse",), "complete": ("complete",), "all": SITES}  # by action
ACTIONS = tuple(WRITTEN_SITES)
KIND = "streaming"

Offsets = dict[str, Tensor]  # by site, [width, 2·width]


@dataclass(frozen=True)
class StreamModelConfig:
    carrier: CarrierConfig = field(default_factory=CarrierConfig)
    writes: WriteConfig = field(default_factory=WriteConfig)
    readout: Literal["fixed", "residual"] = "fixed"
    feedback_side: int = 40  # pixels: a new frame is compared with its prediction at most this large

    def __post_init__(self) -> None:
        require_positive(self, "feedback_side")


class StreamModel(nn.Module):
    """Every method is a pure function. `pyvox.stream.stream.Stream` holds a scene's state."""

    def __init__(self, config: StreamModelConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or StreamModelConfig()
        self.carrier = Carrier(config.carrier)
        self.writes = RULES[config.writes.rule](config.carrier, config.writes)
        self.readout = ResidualReadout() if config.readout == "residual" else None

    @classmethod
    def around(cls, carrier: Carrier, writes: WriteConfig | None = None) -> "StreamModel":
        """A copy of `carrier` with new write heads. Only the gradient rule is of use without training."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            model = cls(StreamModelConfig(carrier.config, writes or WriteConfig("gradient")))
        model.carrier.load_state_dict(carrier.state_dict())
        return model.to(carrier.device).eval()

    @property
    def device(self) -> torch.device:
        return self.carrier.device

    def zero_offsets(self) -> Offsets:
        width = self.config.carrier.width
        return {site: self.carrier.heads.weight.new_zeros(width, 2 * width) for site in SITES}

    def thumbnail(self, frame: Frames) -> Frames:
        """`frame` as feedback and writes see it: small, and without depth if the carrier takes none."""
        if frame.has_depth and not self.config.carrier.depth_input:
            frame = Frames(frame.color, None, frame.cameras)
        scale = self.config.feedback_side / max(frame.size)
        return frame if scale >= 1 else frame.resized([max(1, round(side * scale)) for side in frame.size])

    def propose(self, reading: Reading, thumbnail: Frames, action: str) -> Offsets:
        """The increments of `action`, all from `reading`: the new evidence under the old offsets."""
        sites = WRITTEN_SITES[action]
        snapshot = Snapshot(self.carrier, reading, thumbnail, self.render)
        return self.writes.propose(snapshot, sites) if sites else {}

    def render(self, state: SceneState, cameras: Cameras) -> Prediction:
        return state.render(cameras) if self.readout is None else self.readout.render(state, cameras)

    def loss(self, state: SceneState, rays: Rays, weights: LossWeights) -> dict[str, Tensor]:
        return (state_loss if self.readout is None else self.readout.loss)(state, rays, weights)

    def saved(self) -> Saved:
        return prefixed("model", self.state_dict()), {"model": to_dict(self.config)}

    @classmethod
    def restore(cls, saved: Saved, source: object = "the saved model") -> "StreamModel":
        tensors, metadata = saved
        if not isinstance(metadata.get("model"), dict):
            raise InputError(f"{source} has no model config")
        with torch.random.fork_rng([]):
            model = cls(from_dict(metadata["model"], StreamModelConfig()))
        load_weights(model, under("model", tensors), source)
        return model.eval()

    def save(self, path: str | os.PathLike[str]) -> None:
        save_checkpoint(path, KIND, *self.saved())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "StreamModel":
        """On the CPU and in eval mode. The file may also hold a controller: see `Controller.load`."""
        _, tensors, metadata = load_checkpoint(path, KIND)
        return cls.restore((tensors, metadata), path)


def committed(offsets: Mapping[str, Tensor], increments: Mapping[str, Tensor]) -> Offsets:
    """`offsets` plus `increments`. An unwritten site keeps its tensor, which lets `reread` skip its stages."""
    return {
        site: offset + increments[site] if site in increments else offset for site, offset in offsets.items()
    }
