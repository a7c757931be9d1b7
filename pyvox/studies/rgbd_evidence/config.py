"""The study's variants and presets."""

from dataclasses import dataclass, replace

from pyvox.model.carrier import CarrierConfig
from pyvox.model.losses import LossWeights
from pyvox.studies.static import Protocol
from pyvox.studies.static_references import MEDIAN_CONSTANT, OPTIMAL_CONSTANT, REFERENCE_LABELS
from pyvox.train.carrier import CarrierRecipe
from pyvox.train.data import DataConfig
from pyvox.train.loop import Optimization

NO_DEPTH, DEPTH, NO_SURFACE = "no-depth", "depth", "depth-no-surface"
MEASURED_NO_DEPTH, MEASURED, FINE = "measured-no-depth", "measured", "measured-fine"
PRIMARY = (NO_DEPTH, DEPTH, NO_SURFACE)
CONSTANTS = (OPTIMAL_CONSTANT, MEDIAN_CONSTANT)

LABELS = {
    NO_DEPTH: "C0 no depth",
    DEPTH: "C1 depth",
    NO_SURFACE: "C2 depth, no surface loss",
    MEASURED_NO_DEPTH: "measured bounds, no bypass",
    MEASURED: "measured bounds",
    FINE: "measured bounds, fine grid",
    **REFERENCE_LABELS,
}


@dataclass(frozen=True)
class Config(Protocol):
    grid: int = 16
    extension: bool = True  # Measured bounds and the fine grid. They never change the verdicts.
    fine_grid: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        self.variants()

    def variants(self, near: float | None = None, far: float | None = None) -> dict[str, CarrierRecipe]:
        """By name, with prior bounds between `near` and `far`."""
        prior = CarrierConfig(self.grid, bounds="prior", near=near, far=far)
        variants = {
            NO_DEPTH: CarrierRecipe(replace(prior, depth_input=False)),
            DEPTH: CarrierRecipe(prior),
            NO_SURFACE: CarrierRecipe(prior, LossWeights(surface=0.0)),
        }
        if self.extension:
            variants[MEASURED_NO_DEPTH] = CarrierRecipe(CarrierConfig(self.grid, depth_input=False))
            variants[MEASURED] = CarrierRecipe(CarrierConfig(self.grid))
            variants[FINE] = CarrierRecipe(CarrierConfig(self.fine_grid))
        return {
            name: replace(recipe, rays=self.rays, both_contexts=self.both_contexts)
            for name, recipe in variants.items()
        }


PRESETS = {
    "smoke": Config(
        DataConfig({"train": 2, "validation": 1, "test": 2}, size=(16, 20), episodes_per_scene=1),
        Optimization(6, 1e-2),
        checkpoints=(3,),
        rays=64,
        both_contexts=False,
        seeds=(0, 1),
        grid=6,
        fine_grid=8,
    ),
    "laptop": Config(
        DataConfig({"train": 24, "validation": 8, "test": 16}, size=(48, 60)),
        Optimization(3000, 1e-2, "cosine", warmup=50),
        checkpoints=(50, 100, 200, 300, 600, 900, 1200, 1800, 2400, 2700),
        both_contexts=False,
    ),
    "full": Config(),
}
