"""Moving colour and depth from one pixel grid to another."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Size = tuple[int, int]
Array = TypeVar("Array", np.ndarray, Tensor)

# Neighbouring depths further apart than this ratio are taken to lie on two surfaces.
EDGE_RATIO = 1.03


@dataclass(frozen=True)
class Taps:
    """For each target pixel, the four source pixels around it, as indices into a flattened image."""

    corners: np.ndarray  # [4,H,W], the nearest first
    weights: np.ndarray  # [4,H,W] bilinear
    inside: np.ndarray  # [H,W] the source image covers the pixel

    @classmethod
    def at(cls, x: np.ndarray, y: np.ndarray, source: Size) -> "Taps":
        """Taps at source pixel coordinates, which broadcast to [H,W]."""
        height, width = source
        inside = (np.abs(x - (width - 1) / 2) <= width / 2) & (np.abs(y - (height - 1) / 2) <= height / 2)
        columns, rows = _neighbours(x, width), _neighbours(y, height)
        corners = np.stack([row * width + column for row, _ in rows for column, _ in columns])
        return cls(corners, np.stack([down * across for _, down in rows for _, across in columns]), inside)

    @classmethod
    def resizing(cls, source: Size, target: Size) -> "Taps":
        y, x = ((np.arange(new) + 0.5) * old / new - 0.5 for old, new in zip(source, target, strict=True))
        return cls.at(x[None], y[:, None], source)

    def depth(self, depth: Array) -> Array:
        """[...,h,w] to [...,H,W]: bilinear within one surface, the nearest pixel at edges and holes."""
        on: Any = torch if isinstance(depth, Tensor) else np
        values, weights, inside = self._gather(depth)
        a, b, c, d = (values[..., corner, :, :] for corner in range(4))
        low = on.minimum(on.minimum(a, b), on.minimum(c, d))
        high = on.maximum(on.maximum(a, b), on.maximum(c, d))
        # As offsets from the nearest pixel, so that a flat surface keeps its exact value.
        offset = (b - a) * weights[1] + (c - a) * weights[2] + (d - a) * weights[3]
        return (a + offset * (high <= low * EDGE_RATIO)) * inside

    def _gather(self, image: Any) -> tuple[Any, Any, Any]:
        flat = image.reshape(*image.shape[:-2], image.shape[-2] * image.shape[-1])
        if isinstance(image, np.ndarray):
            return flat.take(self.corners, -1).astype(np.float32, copy=False), self.weights, self.inside
        arrays = (self.corners, self.weights, self.inside)
        corners, weights, inside = (torch.from_numpy(array).to(image.device) for array in arrays)
        return flat[..., corners], weights, inside


def _neighbours(position: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """(index, weight) of the nearest pixel along one axis, then of the one on the other side."""
    position = np.clip(position, 0, count - 1)
    near = np.floor(position + 0.5)
    offset = (position - near).round(6)
    share = np.abs(offset).astype(np.float32)
    return [(near.astype(np.int64), 1 - share), ((near + np.sign(offset)).astype(np.int64), share)]


def resize_color(color: Tensor, size: Size) -> Tensor:
    """[V,3,h,w], float or uint8, to [V,3,H,W], antialiased."""
    if color.shape[-2:] == size:
        return color
    resized = functional.interpolate(color, size, mode="bilinear", antialias=True)
    return resized.clamp(0, 1) if resized.is_floating_point() else resized


def resize_depth(depth: Tensor, size: Size) -> Tensor:
    """[V,h,w] to [V,H,W], never blending across an edge or with a hole."""
    if depth.shape[-2:] == size:
        return depth
    return Taps.resizing((depth.shape[-2], depth.shape[-1]), size).depth(depth)
