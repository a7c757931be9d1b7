"""Reproject + fill: the baseline that a scene model has to beat."""

from collections.abc import Sequence

import torch

import pyvox
from pyvox.cameras import Cameras
from pyvox.model.keyframes import Keyframe
from pyvox.model.scene_model import View
from pyvox.ops.fill import fill_channels
from pyvox.reference.projection import nearest_pixels


class ReprojectAndFill:
    """Each pixel takes the depth and colour of its nearest point, and holes are filled harmonically."""

    def __init__(self, keyframes: Sequence[Keyframe]) -> None:
        self.keyframes = list(keyframes)
        self.points = [frame.points() for frame in keyframes]
        self.constant = float(torch.tensor([frame.reach for frame in keyframes]).median())

    def view(self, camera: Cameras) -> View:
        buffers = torch.cat([pyvox.reproject(points, camera) for points in self.points])
        depth, source = torch.where(buffers > 0, buffers, torch.inf).min(0, keepdim=True)
        measured = depth < torch.inf
        color = depth.new_zeros(3, depth.numel())
        for index in source[measured].unique().tolist():
            pixel, distance, valid = (part[0] for part in nearest_pixels(camera, self.points[index]))
            wins = valid & (source.take(pixel) == index) & (distance <= 1.00001 * depth.take(pixel))
            color[:, pixel[wins]] = self.keyframes[index].color.flatten(1)[:, wins].float() / 255
        filled = pyvox.fill(depth, camera)
        color = fill_channels(color.view(1, 3, *camera.size), measured)
        return View(torch.where(filled > 0, filled, self.constant), color, measured)
