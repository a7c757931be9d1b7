"""`render`: checks, and everything that is composed around the march."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import NamedTuple

import torch
from torch import Tensor

from pyvox.ops import checks
from pyvox.ops.march import march
from pyvox.reference.render import ACTIVATIONS

MAX_VOXELS = 2**30  # Kernels index within a grid in 32 bits.
MAX_SIDE = 2**20  # And along an axis in float32.
MAX_SAMPLES = 2**16
FLAT = 1e-12  # A vector this short has no direction.

PerRay = float | Tensor


class Rendering(NamedTuple):
    color: Tensor  # [...,C]; None if the grid has no colour
    depth: Tensor  # [...] metres along the ray, not divided by opacity
    opacity: Tensor  # [...]
    normals: Tensor | None = None  # [...,3]
    band: Tensor | None = None  # [...]


def render(
    density: Tensor,
    color: Tensor | None,
    bounds: Tensor | Sequence[Sequence[float]],
    origins: Tensor,
    directions: Tensor,
    samples: int = 64,
    *,
    background: float | Tensor = 0.0,
    activation: str = "softplus",
    density_scale: float = 1.0,
    padding: str = "border",
    normals: bool = False,
    band: tuple[PerRay, PerRay] | None = None,
    near: PerRay | None = None,
    far: PerRay | None = None,
    jitter: bool | torch.Generator = False,
) -> Rendering:
    """March rays through a grid, and composite what they meet.

    Args:
        density: [Z,Y,X] logits, or [B,Z,Y,X] for a batch of scenes; rays are then [B,...,3].
        color: [C,Z,Y,X], or None.
        bounds: [2,3], the box's low and high corner as xyz.
        origins, directions: [...,3]. Directions may have any length.
        samples: equal steps over the part of each ray that lies in the box.
        background: a number, or a tensor that broadcasts to [...,C].
        activation: "softplus", "relu" or "exp"; density is density_scale * activation(logit), per metre.
        padding: "border" or "zeros", between the outermost voxel centres and the faces.
        normals: also composite the density's unit normals.
        band: (near, far) per ray; also sum the weights of the samples between them.
        near, far: per ray, in metres; march no further than these.
        jitter: move each ray's samples by a random part of a step, drawn from this generator or torch's own.

    >>> fog, box = torch.ones(4, 4, 4), [[0, 0, 0], [1, 1, 1]]
    >>> render(fog, None, box, torch.zeros(3), torch.tensor([0.0, 0, 1]), activation="relu").opacity
    tensor(0.6321)
    """
    batch = checks.check_leading("density", density, "ZYX")
    _check_grid(density, color, batch)
    _check_options(samples, activation, density_scale, padding)
    bounds = _checked_bounds(bounds, batch, density)
    origins, directions = _checked_rays(origins, directions, batch, density)
    limits = None
    if near is not None or far is not None or band is not None or jitter:
        limits = _limits(directions, near, far, jitter, band)

    channels = color
    if normals:
        field = _normal_field(density, bounds, activation)
        channels = field if color is None else torch.cat([color, field], -4)
    options = samples, activation, float(density_scale), padding
    blended, depth, opacity, in_band = march(density, channels, bounds, origins, directions, limits, *options)

    unit_normals = None
    if normals:
        blended, unit_normals = blended[..., :-3].contiguous(), _unit(blended[..., -3:], -1)
    if color is not None and (not isinstance(background, (float, Real)) or background != 0):
        blended = blended + (1 - opacity[..., None]) * _checked_background(background, batch, blended)
    shown = None if color is None else blended
    return Rendering(shown, depth, opacity, unit_normals, None if band is None else in_band)  # type: ignore[arg-type]


def _normal_field(density: Tensor, bounds: Tensor, activation: str) -> Tensor:
    """[3,Z,Y,X] unit vectors against the density's slope, which is one-sided on the outermost voxels."""
    sigma = ACTIVATIONS[activation](checks.widened(density))
    extent = bounds[..., 1, :, None, None, None] - bounds[..., 0, :, None, None, None]
    slopes = []
    for axis in (-1, -2, -3):
        side = sigma.shape[axis]
        slopes.append(torch.gradient(sigma, dim=axis)[0] * -side if side > 1 else torch.zeros_like(sigma))
    return _unit(torch.stack(slopes, -4) / extent, -4)


def _unit(vectors: Tensor, dim: int) -> Tensor:
    largest = vectors.detach().abs().amax(dim, keepdim=True)
    scaled = vectors / torch.where(largest > FLAT, largest, torch.inf)  # So that squares cannot overflow.
    return scaled * scaled.square().sum(dim, keepdim=True).clamp(min=0.5).rsqrt()


def _limits(
    directions: Tensor,
    near: PerRay | None,
    far: PerRay | None,
    jitter: bool | torch.Generator,
    band: tuple[PerRay, PerRay] | None,
) -> Tensor:
    if band is not None and (not isinstance(band, tuple | list) or len(band) != 2):
        raise ValueError("band must be a pair (near, far)")
    if not isinstance(jitter, bool | torch.Generator):
        raise TypeError(f"jitter must be a bool or a torch.Generator, got {type(jitter).__name__}")
    rays = directions.shape[:-1]
    offset: PerRay = 0.5
    if isinstance(jitter, torch.Generator):
        offset = torch.rand(rays, generator=jitter, device=jitter.device).to(directions)
    elif jitter:
        offset = torch.rand(rays, device=directions.device).to(directions)
    given = 0.0 if near is None else near, math.inf if far is None else far, offset, *(band or (0.0, 0.0))
    columns = []
    for name, value in zip(("near", "far", "jitter", "band", "band"), given, strict=True):
        if isinstance(value, Tensor):
            checks.check_float(name, value, directions)
            checks.check_no_gradient(name, value, "render")
            columns.append(_broadcast(name, value.to(directions.dtype), rays))
        else:
            columns.append(directions.new_full((), value).expand(rays))
    return torch.stack(columns, -1)


def _broadcast(name: str, value: Tensor, shape: Sequence[int]) -> Tensor:
    pairs = zip(reversed(value.shape), reversed(shape), strict=False)
    if value.ndim > len(shape) or any(have not in (1, want) for have, want in pairs):
        raise ValueError(f"{name} must broadcast to {list(shape)}, got {list(value.shape)}")
    return value.expand(shape)


def _check_grid(density: Tensor, color: Tensor | None, batch: tuple[int, ...]) -> None:
    z, y, x = grid = tuple(density.shape)[-3:]
    if not 0 < z * y * x <= MAX_VOXELS or max(z, y, x) > MAX_SIDE:
        raise ValueError(
            f"density must have 1 to {MAX_VOXELS:,} voxels, and {MAX_SIDE:,} a side; got {list(grid)}"
        )
    if color is not None:
        checks.check_float("color", color, density)
        if color.ndim != density.ndim + 1 or color.shape[-3:] != grid or color.shape[:-4] != batch:
            expected = ", ".join(map(str, (*batch, "C", *grid)))
            raise ValueError(f"color must be [{expected}] to match density, got {list(color.shape)}")


def _check_options(samples: int, activation: str, density_scale: float, padding: str) -> None:
    if not isinstance(samples, (int, Integral)) or not 1 <= samples <= MAX_SAMPLES:
        raise ValueError(f"samples must be a whole number from 1 to {MAX_SAMPLES:,}, got {samples!r}")
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {list(ACTIVATIONS)}, got {activation!r}")
    checks.check_no_gradient("density_scale", density_scale, "render")
    if not 0 <= density_scale < math.inf:
        raise ValueError(f"density_scale must be finite and at least 0, got {density_scale!r}")
    if padding not in ("border", "zeros"):
        raise ValueError(f'padding must be "border" or "zeros", got {padding!r}')


def _checked_bounds(
    bounds: Tensor | Sequence[Sequence[float]], batch: tuple[int, ...], like: Tensor
) -> Tensor:
    if not isinstance(bounds, Tensor):
        bounds = torch.tensor(bounds, dtype=checks.sum_dtype(like), device=like.device)
    checks.check_float("bounds", bounds, like)
    checks.check_no_gradient("bounds", bounds, "render")
    return checks.widened(checks.per_scene("bounds", bounds, batch, (2, 3)))


def _checked_rays(
    origins: Tensor, directions: Tensor, batch: tuple[int, ...], like: Tensor
) -> tuple[Tensor, Tensor]:
    for name, rays in (("origins", origins), ("directions", directions)):
        checks.check_float(name, rays, like)
        if rays.ndim == 0 or rays.shape[-1] != 3:
            raise ValueError(f"{name} must be [...,3], got {list(rays.shape)}")
    if directions.ndim == 1 and origins.ndim > 1:
        directions = directions.expand_as(origins)
    if batch and (directions.ndim < 2 or directions.shape[0] != batch[0]):
        raise ValueError(
            f"directions must be [{batch[0]},...,3] for the batch in density, got {list(directions.shape)}"
        )
    if origins.shape != directions.shape:
        if origins.ndim not in (1, directions.ndim):
            raise ValueError(
                f"origins must be {list(directions.shape)} like directions, got {list(origins.shape)}"
            )
        origins = _broadcast("origins, like directions,", origins, directions.shape)
    return checks.widened(origins), checks.widened(directions)


def _checked_background(background: float | Tensor, batch: tuple[int, ...], color: Tensor) -> float | Tensor:
    if isinstance(background, Real):
        return float(background)
    colors = background if isinstance(background, Tensor) else color.new_tensor(background)
    checks.check_float("background", colors, color)
    if batch and colors.shape == (*batch, color.shape[-1]):
        colors = colors.reshape(*batch, *[1] * (color.ndim - 2), -1)
    return _broadcast("background", colors, color.shape)
