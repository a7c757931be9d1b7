"""From shots to tensors on one pixel grid, on all cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pyvox.cameras import Cameras
from pyvox.data.readers import images, video
from pyvox.data.readers.lens import Lens, same_shape
from pyvox.data.readers.limits import check_memory
from pyvox.data.readers.scan import Shot, VideoFrame
from pyvox.data.resample import Size, Taps
from pyvox.errors import InputError

NEAREST_SURFACE = 0.02  # Metres. No depth camera sees closer, so less than this is a wrong unit.


def in_parallel(work: Callable[[int], None], count: int) -> None:
    """Call work(0..count-1) on torch's number of threads; raise the first frame's error, if any."""
    workers = min(torch.get_num_threads(), count)
    if workers <= 1:
        for position in range(count):
            work(position)
        return
    # A pool for each call: one that lived on would be dead in a forked DataLoader worker.
    with ThreadPoolExecutor(workers) as pool:
        for _ in pool.map(work, range(count)):
            pass


@dataclass(frozen=True)
class Decoder:
    """How one recording's files are to be read. Its shots have both lenses, with their sizes."""

    root: Path
    first: Shot
    color_size: Size | None  # As stored, or None if the recording has no such images.
    depth_size: Size | None
    depth_scale: float
    depth_kind: Literal["planar", "ray"]
    min_confidence: int

    def player(self) -> AbstractContextManager[video.Player | None]:
        source = self.first.color
        return video.play(source.path) if isinstance(source, VideoFrame) else nullcontext()

    def color(self, shots: Sequence[Shot], size: Size, player: video.Player | None) -> Tensor:
        """[V,3,H,W]"""
        if self.color_size is None:
            raise InputError(f"{self.root} has depth but no colour images")
        color = self._allocate(len(shots), 3, *size)

        def decode(position: int) -> None:
            self._color_into(color[position], shots[position], size, player)

        if player is None:
            in_parallel(decode, len(shots))
        else:  # FFmpeg has its own threads, and is fastest in order of time.
            for _, position in sorted((shot.color, position) for position, shot in enumerate(shots)):
                decode(position)
        return torch.from_numpy(color)

    def depth(self, shots: Sequence[Shot], cameras: Cameras) -> Tensor:
        """[V,H,W] ray depth."""
        stored = self._allocate(len(shots), *cameras.size)
        in_parallel(lambda position: self._depth_into(stored[position], shots[position]), len(shots))
        depth = torch.from_numpy(stored)
        if self.depth_kind == "planar" and len(shots):
            if (cameras.intrinsics == cameras.intrinsics[0]).all():
                return depth.div_(cameras[0].axis_cosines())
            for start in range(0, len(shots), 16):
                depth[start : start + 16] /= cameras[start : start + 16].axis_cosines()
        return depth

    def _allocate(self, count: int, *shape: int) -> np.ndarray:
        check_memory(f"{count:,} frames of {self.root}", 4 * count * int(np.prod(shape)))
        return np.empty((count, *shape), np.float32)

    def _color_into(self, out: np.ndarray, shot: Shot, size: Size, player: video.Player | None) -> None:
        assert shot.lens and shot.depth_lens and shot.color and self.color_size
        aligned = shot.lens == shot.depth_lens and shot.lens.distortion is None
        # Warping interpolates a second time, so it starts from finer pixels.
        finer = min(2 * size[0], self.color_size[0]), min(2 * size[1], self.color_size[1])
        if isinstance(shot.color, VideoFrame):
            assert player is not None
            pixels = player.read(shot.color, size if aligned else finer)
        else:
            pixels, stored = images.read_color(shot.color, size if aligned else finer)
            self._check_size(shot.color, stored, self.color_size, shot)
        planes = pixels.transpose(2, 0, 1)
        if not aligned:
            grid = _color_grid(shot.lens, shot.depth_lens, size, finer)
            source = torch.from_numpy(planes.astype(np.float32, order="C"))[None]
            warped = functional.grid_sample(source, grid, padding_mode="border", align_corners=False)
            planes = warped[0].numpy().clip(max=255)
        np.divide(planes, np.float32(255), out=out)

    def _depth_into(self, out: np.ndarray, shot: Shot) -> None:
        assert shot.depth and shot.depth_lens and self.depth_size
        depth = images.read_depth(shot.depth)
        self._check_size(shot.depth, depth.shape, self.depth_size, shot)
        if shot.confidence and self.min_confidence:
            levels = images.read_levels(shot.confidence)
            if levels.shape != depth.shape:
                if not same_shape(levels.shape, depth.shape):
                    raise InputError(f"{shot.confidence} does not have the shape of {shot.depth}")
                levels = levels.take(_depth_taps(None, depth.shape, levels.shape).corners[0])
            depth = depth * (levels >= self.min_confidence)
        lens = shot.depth_lens if shot.depth_lens.distortion else None
        if lens or depth.shape != out.shape:
            depth = _depth_taps(lens, out.shape, depth.shape).depth(depth)
        np.divide(depth, np.float32(self.depth_scale), out=out)
        # A rendered camera can stand inside an object, but a sensor's frame cannot be all this close.
        if self.depth_kind == "planar" and 0 < out.max() < NEAREST_SURFACE:
            raise wrong_unit(shot.depth, float(out.max()), self.depth_scale)

    def _check_size(self, path: Path, size: Size, usual: Size, shot: Shot) -> None:
        assert shot.lens and shot.lens.size and self.first.lens
        if size != usual and (shot.lens.size == self.first.lens.size or not same_shape(size, shot.lens.size)):
            raise InputError(
                f"{path} is {size[0]}×{size[1]}, but frame {self.first.name} is {usual[0]}×{usual[1]}"
            )


def wrong_unit(path: Path, metres: float, scale: float) -> InputError:
    likely = min((1, 100, 1000), key=lambda unit: abs(np.log(metres * scale / unit / 2)))
    unit = {1: "metres", 100: "centimetres", 1000: "millimetres"}[likely]
    return InputError(
        f"{path}: depth is in the wrong unit. At {scale:g} units per metre the scene is {metres:.3g} m away; "
        f"if it is stored in {unit}, give depth_scale={likely}"
    )


@lru_cache(maxsize=4)
def _depth_taps(lens: Lens | None, size: Size, source: Size) -> Taps:
    return Taps.at(*lens.pixels(lens, size, source), source) if lens else Taps.resizing(source, size)


@lru_cache(maxsize=4)
def _color_grid(lens: Lens, view: Lens, size: Size, source: Size) -> Tensor:
    x, y = lens.pixels(view, size, source)
    grid = np.stack([(2 * x + 1) / source[1] - 1, (2 * y + 1) / source[0] - 1], -1)
    return torch.from_numpy(grid[None].astype(np.float32))
