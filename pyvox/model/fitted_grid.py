"""A scene model without a network: a grid, fitted to the frames by gradient descent through `render`."""

from collections.abc import Callable

import torch
from torch import Tensor

import pyvox
from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.model.keyframes import Keyframes
from pyvox.model.losses import LossWeights, Rays, state_loss
from pyvox.model.scene_model import Saved, View, prefixed, under
from pyvox.model.state import SceneState
from pyvox.model.volume import Volume, measured_volume

GRID, SAMPLES, STEPS, RAYS = 64, 128, 150, 4096
SHARPNESS = 20.0  # Density logits per unit of the fitted parameter: a surface needs hundreds.


def fit_grid(
    frames: Frames,
    steps: int,
    volume: Volume | None = None,
    *,
    samples: int = SAMPLES,
    rays: int = RAYS,
    logits: Callable[[Tensor], Tensor] = lambda parameter: SHARPNESS * parameter,
) -> SceneState:
    """Start from the lifted colours and the measured surfaces, and descend.

    Frames without depth need a `volume`, and are fitted on colour alone. `logits` turns the fitted
    parameter, a grid that starts within ±2, into density logits.
    """
    volume = volume or measured_volume(frames, GRID)
    shape = (volume.grid,) * 3
    # What no frame saw starts as fog, which a ray into the unknown ends in.
    density = frames.color.new_zeros(shape)
    if frames.depth is not None:
        cue = pyvox.depth_cue(frames.depth, frames.cameras, volume.centers, volume.voxel_size.mean())
        surface, free, seen = cue.T.reshape(3, *shape)
        density = torch.where(seen > 0, 2 * surface - 2 * free, density)
    color = pyvox.lift(frames.color, frames.cameras, volume.centers).mean.T.reshape(3, *shape)
    density, color = density.requires_grad_(), color.contiguous().requires_grad_()
    optimizer = torch.optim.Adam([{"params": density, "lr": 0.1}, {"params": color, "lr": 0.02}], fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    columns = (*frames.cameras.rays(), frames.color.movedim(1, -1))
    origins, directions, colors = (column.reshape(-1, 3) for column in columns)
    depths = None if frames.depth is None else frames.depth.flatten()
    weights = LossWeights(depth=0, surface=0) if depths is None else LossWeights()
    generator = torch.Generator().manual_seed(0)
    for _ in range(steps):
        at = torch.randint(len(colors), (1, rays), generator=generator).to(frames.device)
        batch = Rays(origins[at], directions[at], colors[at], None if depths is None else depths[at])
        optimizer.zero_grad()
        state_loss(SceneState(logits(density), color, volume, samples), batch, weights)["loss"].backward()
        optimizer.step()
        schedule.step()
    return SceneState(logits(density.detach()), color.detach(), volume, samples)


class FittedGrid:
    """It fits at the first view after new frames arrive."""

    def __init__(self, keyframes: Keyframes | None = None, state: SceneState | None = None) -> None:
        self.keyframes, self._state = keyframes or Keyframes(), state

    def add(self, frames: Frames) -> None:
        self.keyframes.add(frames)
        self._state = None

    @property
    def state(self) -> SceneState:
        if self._state is None:
            with torch.inference_mode(False), torch.enable_grad():
                kept = self.keyframes.required()
                frames = [frame.as_frames().resized(kept[0].camera.size) for frame in kept]
                self._state = fit_grid(Frames.cat(frames), STEPS)
        return self._state

    def view(self, camera: Cameras) -> View:
        depth, color, opacity, _ = self.state.render(camera)
        assert color is not None
        assert opacity is not None
        depth, color = depth / opacity.clamp(min=1e-6), color / opacity.clamp(min=1e-6)[:, None]
        measurements = pyvox.reproject(
            torch.cat([f.points() for f in self.keyframes.for_view(camera)]), camera
        )
        measured = (measurements > 0) & ((depth - measurements).abs() < self.state.volume.voxel_size.norm())
        return View(depth, color.clamp(0, 1), measured)

    def saved(self) -> Saved:
        tensors, metadata = self.keyframes.saved()
        return tensors | prefixed("grid", self.state.tensors() if self.keyframes.all() else {}), metadata

    @classmethod
    def restore(cls, saved: Saved, device: torch.device) -> "FittedGrid":
        grid, state = {name: tensor.to(device) for name, tensor in under("grid", saved[0]).items()}, None
        if grid:
            volume = Volume(grid["pose"], grid["bounds"], len(grid["density"]))
            state = SceneState(grid["density"], grid["color"], volume, SAMPLES)
        return cls(Keyframes.restore(saved, device), state)
