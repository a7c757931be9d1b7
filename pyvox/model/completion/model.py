"""Keyframes and a refiner, as a scene model."""

import copy
from dataclasses import asdict

import torch
import torch.nn.functional as F
from torch import Tensor

import pyvox
from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.model.completion.clues import Clues, Surroundings, resize, working_size
from pyvox.model.completion.refiner import Refiner
from pyvox.model.keyframes import Keyframe, Keyframes, remoteness
from pyvox.model.painting import paint
from pyvox.model.scene_model import Saved, View, prefixed, under
from pyvox.ops.fill import fill_channels

AGREEMENT = 0.03  # Relative difference up to which a depth counts as the measured one.


class Completion:
    def __init__(self, refiner: Refiner, keyframes: Keyframes | None = None) -> None:
        self.refiner, self.keyframes = copy.deepcopy(refiner).float().eval(), keyframes or Keyframes()
        self._latest: Surroundings | None = None
        self._points: dict[Keyframe, Tensor] = {}  # Of its frames, most of which the next view will use too.

    def add(self, frames: Frames) -> None:
        self.keyframes.add(frames)

    def view(self, camera: Cameras) -> View:
        frames = self.keyframes.for_view(camera)
        if self._latest is None or self._latest.keyframes != frames:
            self._latest, earlier = None, self._points
            self._points = {f: earlier[f] if f in earlier else f.points() for f in frames}
            self._latest = Surroundings(frames, self._points.__getitem__)
        around = self._latest
        clues = around.clues(camera.resized(working_size(camera.size)))
        log_depth = self.refiner.to(camera.device)(Clues._make(part[None] for part in clues))[0][0]
        measurements = pyvox.reproject(around.points, camera)
        depth = _at_full_size(log_depth, measurements / around.scale) * around.scale
        measured = (depth - measurements).abs() <= AGREEMENT * measurements

        priorities = (0.1 + remoteness(frames, camera)) ** -3
        color, seen = paint(camera.unproject(depth).view(-1, 3), frames, priorities.tolist())
        color = _with_unseen_guessed(color.T.reshape(1, 3, *camera.size), seen.view_as(depth), frames)
        return View(depth, color.clamp_(0, 1), measured)

    def saved(self) -> Saved:
        tensors, metadata = self.keyframes.saved()
        tensors |= prefixed("refiner", self.refiner.state_dict())
        return tensors, metadata | {"refiner": asdict(self.refiner.config)}

    @classmethod
    def restore(cls, saved: Saved, device: torch.device) -> "Completion":
        refiner = Refiner.restore(saved[1]["refiner"], under("refiner", saved[0]), "the scene")
        return cls(refiner, Keyframes.restore(saved, device))


def _with_unseen_guessed(color: Tensor, seen: Tensor, frames: list[Keyframe]) -> Tensor:
    """Colour [1,3,H,W] filled in where it was not seen, and faded towards the frames' mean far from where it was."""
    mean = torch.stack([frame.color[:, ::4, ::4].float().mean((1, 2)) for frame in frames]).mean(0) / 255
    seen_nearby = resize(F.adaptive_avg_pool2d(seen.float(), (4, 5)), seen.shape[1:])
    fade = (0.7 if seen.any() else 1.0) * (1 - 2 * seen_nearby).clamp(min=0) * ~seen
    return torch.lerp(fill_channels(color, seen), mean[:, None, None], fade)


def _at_full_size(log_depth: Tensor, measurements: Tensor) -> Tensor:
    """The network's depth at the size of the z-buffer `measurements`, whose finer detail stays where it agrees."""
    size = measurements.shape[1:]
    if log_depth.shape[1:] == size:
        return log_depth.exp()
    nearest, smooth = F.interpolate(log_depth[None], size, mode="nearest-exact")[0], resize(log_depth, size)
    depth = torch.where(
        (smooth - nearest).abs() < AGREEMENT, smooth, nearest
    ).exp()  # No blends across edges.
    if measurements.numel() < log_depth.numel():
        return depth
    ends = F.max_pool2d(torch.cat([-log_depth, log_depth]), 3, 1, 1)
    negated_least, most = F.interpolate(ends[None], size, mode="nearest-exact")[0] + AGREEMENT
    logs = measurements.log()
    return torch.where((-logs < negated_least) & (logs < most), measurements, depth)
