"""The registered op behind `render`, and its gradient."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyvox.ops import backends, library
from pyvox.ops.calls import March
from pyvox.ops.library import empty
from pyvox.ops.work import record_work
from pyvox.reference import render as reference

_INPUTS = "Tensor density, Tensor? color, Tensor bounds, Tensor origins, Tensor directions, Tensor? limits"
_OPTIONS = "SymInt samples, str activation, float density_scale, str padding, str backend"


def march(
    density: Tensor,
    color: Tensor | None,
    bounds: Tensor,
    origins: Tensor,
    directions: Tensor,
    limits: Tensor | None,
    samples: int,
    *options: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """pyvox.reference.render on the chosen backend, for checked inputs of any leading shape."""
    chosen = backends.choose("density", density)
    if chosen == "reference":
        return _on_reference(density, color, bounds, origins, directions, limits, samples, *options)
    clipped = None
    if (origins.requires_grad or directions.requires_grad) and torch.is_grad_enabled():
        # Kernels clip rays themselves, and differentiate by the clipped ray. Autograd takes it from there.
        rays = _by_scene(density, bounds, origins, directions, limits)
        *vectors, start, step = reference.clip_rays(*rays, samples)
        clipped = torch.cat([*vectors, start[..., None], step[..., None]], -1)
        origins, directions = origins.detach(), directions.detach()
    return _march(density, color, bounds, origins, directions, limits, clipped, samples, *options, chosen)


def _sizes(density: Tensor, color: Tensor | None, directions: Tensor) -> tuple[int, int, int]:
    """Scenes, rays per scene, and channels."""
    channels = 0 if color is None else color.shape[-4]
    if density.ndim == 3:
        return 1, directions.numel() // 3, channels
    return density.shape[0], math.prod(directions.shape[1:-1]), channels


def _by_scene(
    density: Tensor, bounds: Tensor, origins: Tensor, directions: Tensor, limits: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    scenes, rays, _ = _sizes(density, None, directions)
    limits = None if limits is None else limits.reshape(scenes, rays, 5)
    return (
        bounds.reshape(scenes, 2, 3),
        origins.reshape(scenes, rays, 3),
        directions.reshape(scenes, rays, 3),
        limits,
    )


def _admit(bounds: Tensor, samples: int, scenes: int, rays: int, channels: int) -> None:
    """Count the work, and check the values that can be read without stalling a GPU or a compiler."""
    if bounds.is_cpu and not torch.compiler.is_compiling():
        for low, high in bounds.tolist() if bounds.ndim == 3 else [bounds.tolist()]:
            for axis in (0, 1, 2):
                if not 0 < high[axis] - low[axis] < math.inf:
                    raise ValueError(
                        f"bounds must be a finite low corner and a higher one, got {[low, high]}"
                    )
    record_work("render", scenes * rays * samples * (1 + channels))


def _on_reference(
    density: Tensor,
    color: Tensor | None,
    bounds: Tensor,
    origins: Tensor,
    directions: Tensor,
    limits: Tensor | None,
    samples: int,
    *options: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    _admit(bounds, samples, *_sizes(density, color, directions))
    rays = _by_scene(density, bounds, origins, directions, limits)
    if density.ndim == 3:
        density, color = density[None], None if color is None else color[None]
    blended, depth, opacity, band = reference.render(density, color, *rays, samples, *options)
    shape = directions.shape[:-1]
    blended = blended.reshape(*shape, blended.shape[-1]).contiguous()
    return (
        blended,
        depth.reshape(shape),
        opacity.reshape(shape),
        None if band is None else band.reshape(shape),
    )


def _call(inputs: Sequence[Any], options: Sequence[Any]) -> March:
    density, color, _, _, directions, _ = tensors = library.dense(*inputs)
    return March._make((*tensors, *options, *_sizes(density, color, directions)))


def _allocate(
    density: Tensor,
    color: Tensor | None,
    bounds: Tensor,
    origins: Tensor,
    directions: Tensor,
    limits: Tensor | None,
    *_: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rays = tuple(directions.shape)[:-1]
    colors, bands = (*rays, 0 if color is None else color.shape[-4]), (0,) if limits is None else rays
    return empty(bounds, colors), empty(bounds, rays), empty(bounds, rays), empty(bounds, bands)


def _forward(*args: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    *inputs, _clipped, samples, activation, density_scale, padding, chosen = args
    call = _call(inputs, (samples, activation, density_scale, padding))
    _admit(call.bounds, samples, call.scenes, call.rays, call.channels)
    color, depth, opacity, band = _allocate(*inputs)
    backends.launchers(chosen, "render").forward(
        call, color, depth, opacity, None if call.limits is None else band
    )
    return color, depth, opacity, band


def _allocate_gradients(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    density, color, _, _, directions, *_, (by_density, by_color, by_rays) = args
    return (
        library.empty_gradient(density, by_density, density),
        library.empty_gradient(color, by_color, density),
        empty(density, (*_sizes(density, None, directions)[:2], 8) if by_rays else (0,)),
    )


def _backward(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    *tensors, samples, activation, density_scale, padding, chosen, wanted = args
    *inputs, d_color, d_depth, d_opacity, d_band = tensors
    gradients = _allocate_gradients(*args)
    backends.launchers(chosen, "render").backward(
        _call(inputs, (samples, activation, density_scale, padding)),
        *library.dense(d_color, d_depth, d_opacity, d_band),
        *library.only(wanted, gradients),
    )
    return gradients


_march = library.Op(
    f"render({_INPUTS}, Tensor? clipped, {_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor)", _forward, _allocate
)
_march_backward = library.Op(
    f"render_backward({_INPUTS}, Tensor? d_color, Tensor? d_depth, Tensor? d_opacity, Tensor? d_band, "
    f"{_OPTIONS}, bool[3] wanted) -> (Tensor, Tensor, Tensor)",
    _backward,
    _allocate_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], _: Any) -> None:
    ctx.save_for_backward(*inputs[:7])
    ctx.options = inputs[7:]


def _gradients(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
    density, color, *rays, limits, _clipped = ctx.saved_tensors
    by_density, by_color, _, _, _, _, by_rays, *_ = ctx.needs_input_grad
    d_color, d_depth, d_opacity, d_band = upstream
    used = None if color is None else d_color, d_depth, d_opacity, None if limits is None else d_band
    wanted = [by_density, by_color, by_rays]
    results = _march_backward(density, color, *rays, limits, *used, *ctx.options, wanted)
    *d_grids, d_clipped = library.only(wanted, results)
    return *d_grids, None, None, None, None, d_clipped, *[None] * len(ctx.options)


_march.differentiate(_save, _gradients)
