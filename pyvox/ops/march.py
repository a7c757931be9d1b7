"""The registered op behind `render`, and its gradient."""

import math
from typing import Any

import torch
from torch import Tensor

from pyvox.ops import backends, library
from pyvox.ops.calls import March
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
    batched = density.ndim == 4
    rays = math.prod(directions.shape[int(batched) : -1])
    return density.shape[0] if batched else 1, rays, 0 if color is None else color.shape[-4]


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


def _admit(density: Tensor, color: Tensor | None, bounds: Tensor, directions: Tensor, samples: int) -> None:
    """Count the work, and check the values that can be read without stalling a GPU or a compiler."""
    if bounds.is_cpu and not torch.compiler.is_compiling():
        for low, high in bounds.tolist() if bounds.ndim == 3 else [bounds.tolist()]:
            if not all(0 < top - bottom < math.inf for bottom, top in zip(low, high, strict=True)):
                raise ValueError(f"bounds must be a finite low corner and a higher one, got {[low, high]}")
    scenes, rays, channels = _sizes(density, color, directions)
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
    _admit(density, color, bounds, directions, samples)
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


def _call(inputs: tuple[Any, ...], options: tuple[Any, ...]) -> March:
    return March._make((*map(library.dense, inputs), *options, *_sizes(inputs[0], inputs[1], inputs[4])))


def _allocate(
    density: Tensor, color: Tensor | None, bounds: Tensor, origins: Tensor, directions: Tensor, *rest: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    shape, empty = directions.shape[:-1], directions.new_empty
    channels = 0 if color is None else color.shape[-4]
    return empty((*shape, channels)), empty(shape), empty(shape), empty(0 if rest[0] is None else shape)


def _forward(*args: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    call = _call(args[:6], args[7:11])
    _admit(call.density, call.color, call.bounds, call.directions, call.samples)
    color, depth, opacity, band = _allocate(*args)
    backends.launchers(args[11], "render").forward(
        call, color, depth, opacity, None if call.limits is None else band
    )
    return color, depth, opacity, band


def _allocate_gradients(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    density, color, directions, wanted = args[0], args[1], args[4], args[-1]
    scenes, rays, _ = _sizes(density, color, directions)
    return (
        library.empty_gradient(density, wanted[0], density),
        library.empty_gradient(color, wanted[1], density),
        directions.new_empty((scenes, rays, 8) if wanted[2] else 0),
    )


def _backward(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    gradients = _allocate_gradients(*args)
    targets = [gradient if wanted else None for gradient, wanted in zip(gradients, args[-1], strict=True)]
    upstream = map(library.dense, args[6:10])
    backends.launchers(args[14], "render").backward(_call(args[:6], args[10:14]), *upstream, *targets)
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


def _gradients(ctx: Any, *upstream: Tensor | None) -> list[Tensor | None]:
    inputs, needed = ctx.saved_tensors[:6], ctx.needs_input_grad
    d_color, d_depth, d_opacity, d_band = upstream
    used = None if inputs[1] is None else d_color, d_depth, d_opacity, None if inputs[5] is None else d_band
    wanted = [needed[0], needed[1], needed[6]]
    results = _march_backward(*inputs, *used, *ctx.options, wanted)
    density, color, clipped = (result if want else None for result, want in zip(results, wanted, strict=True))
    return [density, color, None, None, None, None, clipped, *[None] * len(ctx.options)]


_march.differentiate(_save, _gradients)
