"""Reproject + fill: the baseline that a scene model has to beat."""

from collections.abc import Sequence

import torch

import pyvox
from pyvox.cameras import Cameras
from pyvox.model.keyframes import Keyframe
from pyvox.model.scene_model import View
from pyvox.ops.fill import fill_channels


class ReprojectAndFill:
    """Each pixel takes the depth and colour of its nearest point, and holes are filled harmonically."""

    def __init__(self, keyframes: Sequence[Keyframe]) -> None:
        self.points = torch.cat([frame.points() for frame in keyframes])
        self.colors = torch.cat([frame.color.flatten(1) for frame in keyframes], 1)
        self.constant = float(torch.tensor([frame.reach for frame in keyframes]).median())

    def view(self, camera: Cameras) -> View:
        depth, indices = pyvox.reproject(self.points, camera, return_indices=True)
        measured, filled = depth > 0, pyvox.fill(depth, camera)
        color = fill_channels(self.colors[None, :, indices[0]].float() / 255, measured)
        return View(torch.where(filled > 0, filled, self.constant), color, measured)
