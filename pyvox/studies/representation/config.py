"""The study's tracks, predictors and presets."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from pyvox.config import require_positive
from pyvox.errors import InputError
from pyvox.evaluate.controls import DepthPrior
from pyvox.model.carrier import CarrierConfig
from pyvox.model.losses import LossWeights
from pyvox.studies.static import Protocol
from pyvox.train.data import DataConfig
from pyvox.train.loop import Optimization

FIXED, RESIDUAL, DIRECT, LATENT, ANCHOR, MEAN = "fixed", "residual", "direct", "latent", "anchor-only", "mean"
RIVALS = (RESIDUAL, DIRECT, LATENT)  # the predictors with a learned view of the query
KINDS = (FIXED, *RIVALS, ANCHOR, MEAN)

COLOR_INPUT, DEPTH_INPUT, RGB_ONLY = "color-input", "depth-input", "rgb-only"
TRACK_LABELS = {COLOR_INPUT: "Colour input", DEPTH_INPUT: "Depth input", RGB_ONLY: "RGB-only"}


class Track(NamedTuple):
    """What a group of predictors may read, and is trained on."""

    network: CarrierConfig
    span: tuple[float, float]  # metres along a ray that the direct predictor searches
    loss: LossWeights
    kinds: tuple[str, ...]


def method_name(track: str, kind: str) -> str:
    return f"{track}.{kind}"


@dataclass(frozen=True)
class Config(Protocol):
    grid: int = 16
    depth_input_bounds: Literal["measured", "prior"] = "prior"  # either from the anchor alone
    head_width: int = 64  # of the residual, direct and latent predictors' MLPs
    direct_samples: int = 32  # per ray
    probe_share: float = 0.1  # of the latent predictor's labelled steps, which train its head alone
    rgb_only_span: tuple[float, float] = (0.5, 8.0)  # metres; set by hand, because that track reads no depth
    fit_steps: int = 1000  # of each direct grid optimisation

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "head_width", "direct_samples", "fit_steps")
        if not 0 <= self.probe_share <= 1:
            raise InputError(f"probe_share must lie between 0 and 1, got {self.probe_share}")
        self._prior_network(*self.rgb_only_span)

    def tracks(self, prior: DepthPrior) -> dict[str, Track]:
        span = prior.near, prior.far
        color = self._prior_network(*span)
        depth = replace(color, depth_input=True)
        if self.depth_input_bounds == "measured":
            depth = replace(depth, bounds="measured", near=None, far=None)
        return {
            COLOR_INPUT: Track(color, span, LossWeights(), KINDS),
            DEPTH_INPUT: Track(depth, span, LossWeights(), KINDS),
            # The other predictors have a depth head, which no colour loss would train.
            RGB_ONLY: Track(
                self._prior_network(*self.rgb_only_span),
                self.rgb_only_span,
                LossWeights(depth=0, surface=0),
                (FIXED, MEAN),
            ),
        }

    def _prior_network(self, near: float, far: float) -> CarrierConfig:
        # With the default of two views, the anchor alone would support no voxel.
        return CarrierConfig(
            self.grid, depth_input=False, bounds="prior", near=near, far=far, bounds_frames=1, min_views=1
        )


PRESETS = {
    "smoke": Config(
        DataConfig({"train": 2, "validation": 1, "test": 2}, size=(12, 16), episodes_per_scene=1),
        Optimization(4, 1e-2),
        checkpoints=(2,),
        rays=32,
        both_contexts=False,
        seeds=(0,),
        grid=6,
        head_width=8,
        direct_samples=4,
        probe_share=0.5,
        fit_steps=5,
    ),
    "laptop": Config(
        DataConfig({"train": 192, "validation": 12, "test": 24}, size=(32, 40), episodes_per_scene=1),
        Optimization(4000, 1e-2, "cosine", warmup=50),
        checkpoints=(250, 500, 1000, 2000, 3000, 3500),
        rays=256,
        both_contexts=False,
        seeds=(20260928,),
        direct_samples=16,
        fit_steps=150,
    ),
    "full": Config(
        DataConfig({"train": 384, "validation": 32, "test": 64}, size=(128, 160)),
        Optimization(20_000, 3e-3, "cosine", warmup=200),
        checkpoints=(1000, 2000, 5000, 10_000, 15_000),
        grid=32,
    ),
}
