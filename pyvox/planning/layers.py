"""What measured frames show in other cameras. Layers of several frames combine pixel by pixel."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.evaluate.metrics import true_depth
from pyvox.model.keyframes import points_or_nan
from pyvox.ops.reproject import reproject

FARTHEST_HIT = 32  # pixels


def measured_points(frames: Frames) -> Tensor:
    """[N,3] world points of the pixels that have depth."""
    depth = true_depth(frames)
    points = frames.cameras.unproject(depth).reshape(-1, 3).numpy()
    return torch.from_numpy(points.compress(depth.numpy().ravel() > 0, 0))


class Layer:
    """The measurements of `source`, as V `cameras` see them.

    `base` is a layer that every union includes. Its hits shorten the search for the nearest one.
    """

    def __init__(self, source: Frames, cameras: Cameras, base: "Layer | None" = None) -> None:
        self._source, self._cameras, self._base = source, cameras, base
        self._points = points_or_nan(true_depth(source), source.cameras).view(-1, 3)

    @cached_property
    def depth(self) -> Tensor:
        """[V,H,W] z-buffer, infinite where nothing lands, so that a union is a minimum."""
        depth = reproject(self._points, self._cameras)
        np.putmask(depth.numpy(), depth.numpy() == 0, np.inf)
        return depth

    @cached_property
    def hit_distance(self) -> Tensor:
        """[V,H,W] pixels to the nearest hit, here or in the base, capped at 32. A union is a minimum."""
        empty = np.isinf(self.depth.numpy())
        distance = np.full(empty.shape, FARTHEST_HIT, np.float32)
        if self._base is not None:
            distance[:] = self._base.hit_distance.numpy()
        for view, holes in zip(distance, empty, strict=True):
            squares = _squared_distances(holes, int(view.max()))
            np.minimum(view, np.sqrt(squares, dtype=np.float32), out=view)
        return torch.from_numpy(distance)

    @cached_property
    def color(self) -> Tensor:
        """[V,3,H,W] colour of the points that won the z-buffer."""
        colors = self._source.color.movedim(1, 0).flatten(1).numpy()
        palette = np.pad(colors, ((0, 0), (0, 1)))  # An index of -1 is black.
        winners = reproject(self._points, self._cameras, return_indices=True)[1].numpy()
        image = np.empty((len(winners), 3, *self._cameras.size), np.float32)
        for view, indices in zip(image, winners, strict=True):
            palette.take(indices, 1, view, "wrap")
        return torch.from_numpy(image)


def _squared_distances(holes: np.ndarray, reach: int) -> np.ndarray:
    """[H,W] to the nearest hit; exact up to `reach`. Over distances this short it is far faster than SciPy's."""
    rows = holes * np.uint8(FARTHEST_HIT)
    for bit in range(reach.bit_length()):
        _lower(rows, rows + np.uint8(2**bit), 2**bit)
    squares = np.square(rows.T, order="C", dtype=np.int16)
    result = squares.copy()
    for step in range(1, reach + 1):
        _lower(result, squares + np.int16(step**2), step)
    return result.T


def _lower(values: np.ndarray, offers: np.ndarray, step: int) -> None:
    """Each row becomes the least of itself and the offers `step` rows before and after it."""
    np.minimum(values[step:], offers[:-step], out=values[step:])
    np.minimum(values[:-step], offers[step:], out=values[:-step])
