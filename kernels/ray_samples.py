"""What render's forward and backward kernels share: clipping rays, reading the grid, and density.

Tiles are [lane, corner, sample], and one thread holds all of a sample. Lane 0 is the density logit, and the
other lanes are a group of colour channels. A scene with more channels is marched once per group.
"""

import triton
import triton.language as tl
from pyvox.kernels import vectors

from pyvox.reference import render as reference

PARALLEL = tl.constexpr(reference.PARALLEL)
MAX_EXP_LOGIT = tl.constexpr(reference.MAX_EXP_LOGIT)
INFINITY = tl.constexpr(float("inf"))
OPAQUE = tl.constexpr(110.0)  # No light passes this optical thickness in float32.


@triton.jit
def _load_xyz(pointers: tl.tensor, mask: tl.tensor) -> tl.tuple:
    x = tl.load(pointers, mask, 0.0).to(tl.float64)
    y = tl.load(pointers + 1, mask, 0.0).to(tl.float64)
    return x, y, tl.load(pointers + 2, mask, 0.0).to(tl.float64)


@triton.jit
def clip_rays(
    bounds: tl.tensor,
    origins: tl.tensor,
    directions: tl.tensor,
    limits: tl.tensor,
    ray: tl.tensor,
    present: tl.tensor,
    sides: tl.tuple,
    samples: tl.tensor,
) -> tl.tuple:
    """The first sample's xyz and the stride between samples, in voxels; its distance and the step, in metres.

    All eight are 0 for a miss. Float64 keeps a distant camera as accurate as a near one.
    """
    origin, direction = _load_xyz(origins + 3 * ray, present), _load_xyz(directions + 3 * ray, present)
    squared = direction[0] * direction[0] + direction[1] * direction[1] + direction[2] * direction[2]
    hit = (squared > 0) & (squared + tl.abs(origin[0] + origin[1] + origin[2]) < INFINITY)
    shrink = 1 / tl.sqrt(tl.where(hit, squared, 1.0))
    enter = tl.zeros(ray.shape, tl.float64)
    leave = enter + INFINITY
    for axis in tl.static_range(3):
        to_low, to_high = tl.load(bounds + axis) - origin[axis], tl.load(bounds + 3 + axis) - origin[axis]
        unit = direction[axis] * shrink
        parallel = tl.abs(unit) < PARALLEL
        inverse = 1 / tl.where(parallel, 1.0, unit)
        enter = tl.where(parallel, enter, tl.maximum(enter, tl.minimum(to_low * inverse, to_high * inverse)))
        leave = tl.where(parallel, leave, tl.minimum(leave, tl.maximum(to_low * inverse, to_high * inverse)))
        hit &= ~(parallel & ((to_low > 0) | (to_high < 0)))
    offset = 0.5
    if limits is not None:
        near, far, offset = _load_xyz(limits + 5 * ray, present)
        hit &= far > near
        enter, leave = tl.maximum(enter, near), tl.minimum(leave, far)
    hit &= (leave > enter) & (leave < INFINITY)
    step = (leave - enter) / samples
    start = enter + offset * step
    x, stride_x = _in_voxels(bounds, origin[0], direction[0] * shrink, start, step, sides[0], hit)
    y, stride_y = _in_voxels(bounds + 1, origin[1], direction[1] * shrink, start, step, sides[1], hit)
    z, stride_z = _in_voxels(bounds + 2, origin[2], direction[2] * shrink, start, step, sides[2], hit)
    return x, y, z, stride_x, stride_y, stride_z, _kept(start, hit), _kept(step, hit)


@triton.jit
def _kept(value: tl.tensor, hit: tl.tensor) -> tl.tensor:
    return tl.where(hit, value.to(tl.float32), 0.0)


@triton.jit
def _in_voxels(
    bounds: tl.tensor,
    origin: tl.tensor,
    unit: tl.tensor,
    start: tl.tensor,
    step: tl.tensor,
    side: tl.tensor,
    hit: tl.tensor,
) -> tl.tuple:
    low = tl.load(bounds).to(tl.float64)
    per_metre = side / (tl.load(bounds + 3) - low)
    return _kept((origin - low + unit * start) * per_metre - 0.5, hit), _kept(unit * step * per_metre, hit)


@triton.jit
def along_axis(position: tl.tensor, side: tl.tensor, AXIS: tl.constexpr, ZEROS: tl.constexpr) -> tl.tuple:
    """The voxel below a position; and each corner's weight and that weight's derivative, both [8,samples]."""
    upper = ((tl.arange(0, 8) >> AXIS) & 1)[:, None] == 1
    last = (side - 1).to(tl.float32)
    inside = tl.minimum(tl.where(position > 0, position, 0.0), last)  # NaN becomes 0.
    below = tl.floor(inside)
    share = (inside - below)[None, :]
    weight = tl.where(upper, share, 1 - share)
    if ZEROS:
        weight *= (1 - tl.abs(position - inside))[None, :]
        rising = tl.where((position >= 0) & (position < last), 1.0, 0.0)
        falling = tl.where(position < 0, 1.0, -1.0)
    else:
        rising = tl.where((position > 0) & (position < last), 1.0, 0.0)
        falling = -rising
    return (
        tl.minimum(below.to(tl.int32), side - 1),
        weight,
        tl.where(upper, rising[None, :], falling[None, :]),
    )


@triton.jit
def corner_voxels(x: tl.tensor, y: tl.tensor, z: tl.tensor, sides: tl.tuple) -> tl.tensor:
    """[8,samples] flat indices of the cell above voxel xyz, held inside the grid."""
    corner = tl.arange(0, 8)[:, None]
    x = tl.where((corner & 1) == 0, x[None, :], tl.minimum(x + 1, sides[0] - 1)[None, :])
    y = tl.where((corner & 2) == 0, y[None, :], tl.minimum(y + 1, sides[1] - 1)[None, :])
    z = tl.where((corner & 4) == 0, z[None, :], tl.minimum(z + 1, sides[2] - 1)[None, :])
    return ((z * sides[1] + y) * sides[0] + x).to(tl.uint32).to(tl.int64)


@triton.jit
def group_channels(layer: tl.tensor, groups: tl.tensor, channels: tl.tensor, LANES: tl.constexpr) -> tl.tuple:
    """A layer is one group of one scene. Its scene, each lane's colour channel, and whether it has one."""
    lane = tl.arange(0, LANES)
    channel = layer % groups * (LANES - 1) + lane - 1
    return layer // groups, channel, (lane > 0) & (channel < channels)


@triton.jit
def read_corners(
    density: tl.tensor,
    color: tl.tensor,
    voxel: tl.tensor,
    wanted: tl.tensor,
    otherwise: tl.tensor,
    layer: tl.tensor,
    groups: tl.tensor,
    channels: tl.tensor,
    voxels: tl.tensor,
    LANES: tl.constexpr,
) -> tl.tensor:
    """[lanes,8,samples] values at `voxel`. Without `color`, `density` is packed: [layers, voxels, lanes]."""
    if color is None:
        values = vectors.load(density + layer * voxels * LANES, voxel, wanted, otherwise)
    else:
        scene, channel, is_color = group_channels(layer, groups, channels, LANES)
        index, is_color = channel[:, None, None] * voxels + voxel, is_color[:, None, None]
        colors = vectors.load(color + scene * channels * voxels, index, wanted & is_color, otherwise)
        logits = vectors.load(density + scene * voxels, voxel, wanted, tl.full(voxel.shape, 0, tl.float32))
        values = tl.where(wanted & (tl.arange(0, LANES)[:, None, None] == 0), logits, colors)
    return values


@triton.jit
def extinction(values: tl.tensor, length: tl.tensor, live: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tuple:
    """Each sample's optical thickness, its derivative by the logit in lane 0 of `values`, and its alpha."""
    logit = tl.sum(tl.where(tl.arange(0, values.shape[0])[:, None] == 0, values, 0.0), 0)
    if ACTIVATION == "exp":
        sigma = tl.exp(tl.where(logit > MAX_EXP_LOGIT, MAX_EXP_LOGIT, logit))
        slope = tl.where(logit > MAX_EXP_LOGIT, 0.0, sigma)
    else:
        sigma, slope = tl.where(logit < 0, 0.0, logit), tl.where(logit > 0, 1.0, 0.0)
    if ACTIVATION == "softplus":
        # log(1 + e) is 2 atanh(e / (2 + e)), whose series stays accurate for the thinnest fog.
        small = tl.exp(-tl.abs(logit))
        ratio = small / (2 + small)
        r2 = ratio * ratio
        sigma += ratio * (2 + r2 * (2 / 3 + r2 * (2 / 5 + r2 * (2 / 7 + r2 * (2 / 9 + r2 * (2 / 11))))))
        slope = tl.where(logit > 0, 1.0, small) / (1 + small)
    tau = tl.where(live, sigma * length, 0.0)
    tau = tl.where(tau > OPAQUE, OPAQUE, tau)
    thin = tau * (1 - tau * (1 / 2 - tau * (1 / 6 - tau * (1 / 24 - tau * (1 / 120)))))
    return tau, slope * length, tl.where(tau < 0.1, thin, 1 - tl.exp(-tau))


@triton.jit
def in_band(limits: tl.tensor, ray: tl.tensor, present: tl.tensor, distance: tl.tensor) -> tl.tensor:
    near, far = tl.load(limits + 5 * ray + 3, present, 0.0), tl.load(limits + 5 * ray + 4, present, 0.0)
    return (distance >= near) & (distance <= far)
