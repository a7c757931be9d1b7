"""A learned, query-conditioned correction to the fixed renderer."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from pyvox.cameras import Cameras
from pyvox.model.layers import pointwise
from pyvox.model.losses import LossWeights, Rays, measurement_loss, state_loss
from pyvox.model.state import Prediction, SceneState
from pyvox.reference.render import clip_rays


class PointwiseMLP(nn.Module):
    """Linear layers of the given widths with SiLU between them, on rows [N,C]. It records its work."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths[:-1]))
        self.last = nn.Linear(widths[-2], widths[-1])

    def forward(self, rows: Tensor) -> Tensor:
        for layer in self.hidden:
            assert isinstance(layer, nn.Linear)
            rows = pointwise(rows, layer.weight, layer.bias, "silu")
        return pointwise(rows, self.last.weight, self.last.bias)


class ResidualReadout(nn.Module):
    """Renders a state, then adds what an MLP makes of the ray and of the state along it.

    The MLP reads the rendering, the opacity and colour of each of `segments` equal stretches of the ray, and
    the ray's place in the box. It never sees a frame. Before training it equals the fixed renderer.
    """

    def __init__(self, width: int = 64, segments: int = 8) -> None:
        super().__init__()
        self.segments = segments
        self.head = PointwiseMLP(4 * segments + 13, width, width, 4)
        nn.init.zeros_(self.head.last.weight)
        nn.init.zeros_(self.head.last.bias)

    def forward(self, state: SceneState, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """Colour [...,3] in 0..1 and depth [...] of at least 0, for world rays [...,3]."""
        return self._read(state, origins, directions)[:2]

    def render(self, state: SceneState, cameras: Cameras) -> Prediction:
        """Whole images, as `SceneState.render` gives them. The opacity is the state's own."""
        color, depth, opacity = self._read(state, *cameras.rays())
        return Prediction(depth, color.movedim(-1, -3), opacity)

    def loss(self, state: SceneState, rays: Rays, weights: LossWeights) -> dict[str, Tensor]:
        """`state_loss` with this readout's colour and depth. The surface term still acts on the state."""
        color, depth = self(state, rays.origins, rays.directions)
        terms = measurement_loss(color, depth, rays, weights)
        if not weights.surface:
            return terms
        surface = state_loss(state, rays, weights)["surface"]
        return terms | {"loss": terms["loss"] + weights.surface * surface, "surface": surface}

    def _read(self, state: SceneState, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shape = directions.shape[:-1]
        origins, directions = origins.expand_as(directions).reshape(-1, 3), directions.reshape(-1, 3)
        fixed, volume = state.render_rays(origins, directions), state.volume
        local = volume.points_to_local(origins)[None], volume.directions_to_local(directions)[None]
        start, heading, middle, length = (each[0] for each in clip_rays(volume.bounds[None], *local, None, 1))
        enter, (low, high) = middle - length / 2, volume.bounds
        distances = torch.stack([fixed.depth, enter, length], -1)
        features = [
            self._profile(state, origins, directions, enter, length),
            fixed.color,
            fixed.opacity[:, None],
            distances.log1p(),
            2 * (start - low) / (high - low) - 1,
            heading,
        ]
        residual = self.head(torch.cat(features, -1))
        color, depth = (
            (fixed.color + residual[:, :3]).clamp(0, 1),
            (fixed.depth + residual[:, 3]).clamp(min=0),
        )
        return color.view(*shape, 3), depth.view(shape), fixed.opacity.view(shape)

    def _profile(
        self, state: SceneState, origins: Tensor, directions: Tensor, enter: Tensor, length: Tensor
    ) -> Tensor:
        """[R, 4·segments] each stretch rendered alone, so that the head also sees what is occluded."""
        cuts = enter[:, None] + length[:, None] * torch.linspace(0, 1, self.segments + 1, device=enter.device)
        coarse = SceneState(
            state.density, state.color, state.volume, -(-state.samples // (2 * self.segments))
        )
        rays = (each[:, None].expand(-1, self.segments, -1) for each in (origins, directions))
        parts = coarse.render_rays(*rays, near=cuts[:, :-1], far=cuts[:, 1:])
        return torch.cat([parts.color.flatten(1), parts.opacity], -1)
