"""render's launchers."""

import math
from typing import Any, NamedTuple

import torch
from pyvox.kernels import packed_grid, scatter
from pyvox.kernels.launch import blocks, launch, power_of_two
from pyvox.kernels.render_backward import LONGEST_RUN, replay
from pyvox.kernels.render_forward import RAYS, STRETCHES, march
from torch import Tensor

from pyvox.ops.calls import March

PACKING_SAMPLES_PER_VOXEL = 0.5  # With fewer, a pass over the whole grid costs more than it saves.
LAUNCH_SAMPLES = 1 << 20  # With fewer, so does one more launch in forward.
BUSY_PROGRAMS = 2048  # Backward shortens its runs of rays to have this many programs.
MOST_THREADS = 256


class _Layers(NamedTuple):
    """The grid cut into layers: per scene, groups of the density and up to three channels."""

    total: int
    voxels: int
    channels: int
    groups: int
    lanes: int

    @classmethod
    def of(cls, call: March) -> "_Layers":
        groups, lanes = max(blocks(call.channels, 3), 1), min(power_of_two(1 + call.channels), 4)
        return cls(call.scenes * groups, math.prod(call.density.shape[-3:]), call.channels, groups, lanes)

    def repay_packing(self, call: March) -> bool:
        return self.lanes > 1 and call.rays * call.samples >= PACKING_SAMPLES_PER_VOXEL * self.voxels

    def empty(self, like: Tensor, dtype: torch.dtype) -> Tensor:
        return like.new_empty((self.total, self.voxels, self.lanes), dtype=dtype)

    def convert(self, function: Any, sets: int, *tensors: Tensor | None) -> None:
        programs = sets * blocks(self.voxels, packed_grid.VOXELS.value)
        launch(function, programs, *tensors, self.voxels, self.channels, self.groups, LANES=self.lanes)


def _grid(
    call: March, layers: _Layers, packs: bool, zeroed: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """The kernels' `density` and `color`."""
    if call.color is None or not call.channels:
        return call.density, None
    if not packs:
        return call.density, call.color
    packed = layers.empty(call.density, torch.promote_types(call.density.dtype, call.color.dtype))
    layers.convert(packed_grid.pack, layers.total, call.density, call.color, packed, zeroed)
    return packed, None


def _arguments(call: March, layers: _Layers) -> tuple[tuple[Any, ...], dict[str, Any]]:
    sizes = *call.density.shape[-3:], call.rays, call.samples, call.channels, layers.groups
    constants = {"LANES": layers.lanes, "ACTIVATION": call.activation, "ZEROS": call.padding == "zeros"}
    return (call.bounds, call.origins, call.directions, call.limits, *sizes, call.density_scale), constants


def forward(call: March, color: Tensor, depth: Tensor, opacity: Tensor, band: Tensor | None) -> None:
    layers = _Layers.of(call)
    worth_a_launch = layers.total * call.rays * call.samples >= LAUNCH_SAMPLES
    grid = _grid(call, layers, worth_a_launch and layers.repay_packing(call))
    shared, constants = _arguments(call, layers)
    constants |= {"num_warps": STRETCHES.value, "registers": 96 if grid[1] is None else 128}
    programs = layers.total * blocks(call.rays, RAYS.value)
    launch(march, programs, *grid, *shared, color, depth, opacity, band, **constants)


def backward(
    call: March,
    d_color: Tensor | None,
    d_depth: Tensor | None,
    d_opacity: Tensor | None,
    d_band: Tensor | None,
    d_density: Tensor | None,
    d_grid_color: Tensor | None,
    d_clipped: Tensor | None,
) -> None:
    """`d_clipped` [B,R,8] is by the four results of pyvox.reference.render.clip_rays, and 0 for a miss."""
    layers = _Layers.of(call)
    if not call.channels:
        d_color = d_grid_color = None
    scatters = d_density is not None or d_grid_color is not None
    repeatable = scatters and torch.are_deterministic_algorithms_enabled()
    packs = repeatable or layers.repay_packing(call)
    sums = layers.empty(call.density, torch.float32) if packs and scatters else None
    grid = _grid(call, layers, packs, sums)

    shared, constants = _arguments(call, layers)
    threads = min(max(power_of_two(call.samples), 32), MOST_THREADS)
    constants |= {"THREADS": threads, "LONG": call.samples > threads, "num_warps": threads // 32}
    is_lean = grid[1] is None and d_clipped is None and call.samples <= threads and not repeatable
    constants["registers"] = 128 if is_lean else 255
    run = min(max(layers.total * call.rays // BUSY_PROGRAMS, 1), LONGEST_RUN.value)
    runs = blocks(call.rays, run)
    clipped = call.origins.new_empty((call.scenes, call.rays, 8))
    by_layer = d_clipped
    if d_clipped is not None and layers.groups > 1:
        by_layer = d_clipped.new_empty((call.scenes, layers.groups, call.rays, 8))

    def start(mode: str, target: Tensor | None, scales: Tensor | None, colors: Tensor | None = None) -> None:
        tensors = d_color, d_depth, d_opacity, d_band, target, colors, by_layer, clipped, scales
        launch(replay, layers.total * runs, *grid, *shared, *tensors, run, **constants, MODE=mode)

    if sums is None:
        zeroed = [None if gradient is None else gradient.zero_() for gradient in (d_density, d_grid_color)]
        start("float", zeroed[0], None, zeroed[1])
    else:
        if repeatable:
            sums = scatter.repeatable_sums(start, sums, runs)
        else:
            start("float", sums, None)
        layers.convert(packed_grid.unpack, call.scenes, sums, d_density, d_grid_color)
    if by_layer is not None and by_layer is not d_clipped:
        torch.sum(by_layer, 1, out=d_clipped)
