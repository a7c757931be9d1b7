"""The carrier: a small network that turns posed images into a scene state."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

import pyvox
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.model.checkpoint import load_checkpoint, load_weights, save_checkpoint
from pyvox.model.layers import ImageEncoder, VoxelRefiner, WritableMLP, pointwise
from pyvox.model.state import SceneState
from pyvox.model.volume import Volume, measured_volume, prior_volume

SITES = ("fuse", "complete")  # the writable matrices, in the order that data flows
MAX_GRID_VALUES = 2**27  # grid³ × width; 256³ at width 8


@dataclass(frozen=True)
class CarrierConfig:
    grid: int = 16  # voxels per side
    width: int = 8  # channels; the two MLPs are twice as wide inside
    depth_input: bool = True  # the depth bypass
    bounds: Literal["measured", "prior"] = "measured"
    near: float | None = None  # metres, for prior bounds; training fits both if they are unset
    far: float | None = None
    bounds_frames: int = 0  # only this many leading frames place the box; 0 is all
    min_views: int = 2  # views that a voxel needs before the MLPs act on it
    max_count: int = 16  # the view count that the network sees stops here, so long streams stay in range
    samples: int = 64  # per ray

    def __post_init__(self) -> None:
        limits = {"grid": (2, 512), "width": (1, 512), "samples": (1, 4096), "bounds_frames": (0, 10**6)}
        for name, (low, high) in (limits | dict.fromkeys(("min_views", "max_count"), (1, 10**6))).items():
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} must lie between {low} and {high}, got {getattr(self, name)}")
        if self.grid**3 * self.width > MAX_GRID_VALUES:
            raise InputError(f"grid³ × width must be at most {MAX_GRID_VALUES:,}; lower grid or width")
        if self.bounds not in ("measured", "prior"):
            raise InputError(f'bounds must be "measured" or "prior", got {self.bounds!r}')
        if self.near is not None or self.far is not None:
            if self.near is None or self.far is None or not 0 <= self.near <= self.far < math.inf:
                raise InputError(f"need 0 ≤ near ≤ far, both set; got {self.near} and {self.far}")
            if self.bounds != "prior":
                raise InputError('near and far apply only with bounds = "prior"')

    def place(self, frames: Frames) -> Volume:
        """The volume for a scene that starts with `frames`."""
        frames = frames[: self.bounds_frames] if self.bounds_frames else frames
        if self.bounds == "measured":
            return measured_volume(frames, self.grid)
        if self.near is None or self.far is None:
            raise InputError("prior bounds need near and far")
        return prior_volume(frames.cameras, self.near, self.far, self.grid)


class Evidence(NamedTuple):
    """All that the carrier keeps of the frames so far. Its size does not depend on their number."""

    volume: Volume
    features: pyvox.Lifted | None = None  # None before the first frame
    cue: Tensor | None = None  # [N,3] from pyvox.depth_cue; None without depth input
    views: int = 0


class Reading(NamedTuple):
    """One pass from evidence to state, with what a fast-weight write needs. N = grid³, over z, y, x."""

    state: SceneState
    statistics: Tensor  # [N, 2·width + 7] mean, variance, count, position, direction
    support: Tensor  # [N] whether at least min_views views see the voxel
    activations: dict[str, Tensor]  # by site, [N, 2·width]: what its matrix multiplies
    offsets: dict[str, Tensor]  # by site, [width, 2·width]: those that this reading used
    bypass: Tensor | None  # [N, width] what depth adds to the fused features
    refined: Tensor  # [N, width] the input of the second site


class Carrier(nn.Module):
    """Encode, lift, fuse, refine in 3D, complete, and read out density and colour.

    `carrier(frames)` gives the state. A stream uses the two halves: `observe` adds frames to the evidence,
    and `read` turns evidence into a state, with optional offsets on the two writable matrices.
    """

    def __init__(self, config: CarrierConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or CarrierConfig()
        width = config.width
        self.statistics_width = 2 * width + 7
        self.encoder = ImageEncoder(width)
        self.fuse = WritableMLP(self.statistics_width, 2 * width, width)
        self.refine = VoxelRefiner(width)
        self.complete = WritableMLP(width, 2 * width, width)
        self.heads = nn.Linear(width, 5)  # density logit, colour, log-variance
        nn.init.constant_(self.heads.bias[0], -2.0)
        # Draws no random numbers, so one seed gives the same shared weights with and without it.
        if config.depth_input:
            self.bypass = nn.Parameter(torch.zeros(width, 3))
            self.log_sigma = nn.Parameter(torch.tensor(math.log(0.5)))

    @property
    def device(self) -> torch.device:
        return self.heads.weight.device

    def forward(self, frames: Frames, volume: Volume | None = None) -> SceneState:
        """The state of `frames`, in `volume` or in one placed by the config's rule."""
        return self.read(self.observe(frames, None if volume is None else Evidence(volume))).state

    def encode(self, color: Tensor) -> Tensor:
        """Features [V,width,H,W] of images [V,3,H,W], channels last in memory as `lift` prefers."""
        return self.encoder(color)

    def observe(
        self, frames: Frames, prior: Evidence | None = None, features: Tensor | None = None
    ) -> Evidence:
        """Add `frames` to `prior`, which is left as it is, at the cost of the new frames alone.

        Without a prior, the frames also place the volume. Pass `features` if they are already encoded.
        """
        volume, lifted, cue, views = prior or Evidence(self.config.place(frames))
        features = self.encode(frames.color) if features is None else features
        lifted = pyvox.lift(features, frames.cameras, volume.centers, prior=lifted)
        if self.config.depth_input:
            if frames.depth is None:
                raise InputError("this carrier takes depth as input, but the frames have none")
            sigma = self.log_sigma.exp() * volume.voxel_size.mean()
            cue = pyvox.depth_cue(
                frames.depth, frames.cameras, volume.centers, sigma, prior=cue, prior_views=views
            )
        return Evidence(volume, lifted, cue, views + len(frames))

    def read(self, evidence: Evidence, offsets: Mapping[str, Tensor] | None = None) -> Reading:
        """The state that `evidence` implies, with `offsets` added to the named sites' matrices."""
        volume, lifted, cue, _ = evidence
        if lifted is None:
            raise InputError("there is no evidence to read: observe a frame first")
        count = lifted.count.clamp(max=self.config.max_count)[:, None]
        direction = volume.directions_to_local(lifted.direction)
        statistics = torch.cat([lifted.mean, lifted.variance, count, volume.positions, direction], 1)
        support = lifted.count >= self.config.min_views
        bypass = None if cue is None else pointwise(cue, self.bypass)
        return self._decode(volume, statistics, support, bypass, offsets or {})

    def reread(self, reading: Reading, offsets: Mapping[str, Tensor]) -> Reading:
        """`read` of the same evidence with other offsets. It skips `refine` if fuse's is the same tensor."""
        volume = reading.state.volume
        return self._decode(volume, reading.statistics, reading.support, reading.bypass, offsets, reading)

    def _decode(
        self,
        volume: Volume,
        statistics: Tensor,
        support: Tensor,
        bypass: Tensor | None,
        offsets: Mapping[str, Tensor],
        earlier: Reading | None = None,
    ) -> Reading:
        if unknown := offsets.keys() - set(SITES):
            raise ValueError(f"the writable sites are {SITES}, not {sorted(unknown)}")
        shape, gate = (volume.grid,) * 3, support.to(statistics.dtype)
        fusing = earlier.activations["fuse"] if earlier else self.fuse.activate(statistics)
        if earlier and offsets.get("fuse") is earlier.offsets.get("fuse"):
            refined, completing = earlier.refined, earlier.activations["complete"]
        else:
            fused = self.fuse.project(fusing, offsets.get("fuse"), gate=gate, addend=bypass)
            refined = self.refine(fused.view(*shape, -1)).reshape(fused.shape)
            completing = self.complete.activate(refined)
        completed = self.complete.project(completing, offsets.get("complete"), gate=gate, addend=refined)
        fields = pointwise(completed, self.heads.weight, self.heads.bias).view(*shape, -1)
        density, color, log_variance = fields.movedim(-1, 0).contiguous().split([1, 3, 1])
        state = SceneState(density[0], color.sigmoid(), volume, self.config.samples, log_variance[0])
        activations = {"fuse": fusing, "complete": completing}
        return Reading(state, statistics, support, activations, dict(offsets), bypass, refined)

    def save(self, path: str | os.PathLike[str]) -> None:
        save_checkpoint(path, "carrier", self.state_dict(), {"config": asdict(self.config)})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Carrier":
        """A saved carrier, on the CPU and in eval mode."""
        _, tensors, metadata = load_checkpoint(path, "carrier")
        try:
            config = CarrierConfig(**metadata["config"])
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} has no usable carrier config ({error})") from error
        with torch.random.fork_rng([]):
            carrier = cls(config)
        load_weights(carrier, tensors, path)
        return carrier.eval()
