"""The scene state: explicit fields that every query reads through the same fixed renderer."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

import pyvox
from pyvox.cameras import Cameras
from pyvox.model.volume import Volume


class Prediction(NamedTuple):
    """What any method says of V views. Only depth is required."""

    depth: Tensor  # [V,H,W] distance along the ray
    color: Tensor | None = None  # [V,3,H,W]
    opacity: Tensor | None = None  # [V,H,W]
    normals: Tensor | None = None  # [V,H,W,3] in the world


@dataclass(frozen=True, eq=False)
class SceneState:
    """Density and colour on a grid. Rendering has no parameters and changes nothing."""

    density: Tensor  # [Z,Y,X] logits
    color: Tensor  # [3,Z,Y,X] in 0..1
    volume: Volume
    samples: int = 64
    log_variance: Tensor | None = None  # [Z,Y,X]; no loss trains it, so it is not calibrated

    def tensors(self) -> dict[str, Tensor]:
        """Everything that a rendering depends on."""
        volume = self.volume
        return {
            "density": self.density,
            "color": self.color,
            "bounds": volume.bounds,
            "pose": volume.to_world,
        }

    def render_rays(self, origins: Tensor, directions: Tensor, **options: Any) -> pyvox.Rendering:
        """`pyvox.render` of world rays [...,3], with its options. Normals stay in the grid's frame."""
        origins, directions = (
            self.volume.points_to_local(origins),
            self.volume.directions_to_local(directions),
        )
        bounds = self.volume.bounds
        return pyvox.render(
            self.density, self.color, bounds, origins, directions, samples=self.samples, **options
        )

    def render(self, cameras: Cameras, normals: bool = False) -> Prediction:
        """Whole images for cameras in the world."""
        out = self.render_rays(*cameras.rays(), normals=normals)
        world_normals = self.volume.directions_to_world(out.normals) if out.normals is not None else None
        return Prediction(out.depth, out.color.movedim(-1, -3), out.opacity, world_normals)
