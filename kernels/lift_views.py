"""lift's kernels. A program takes a block of points, with all their channels, through every view.

Tiles are [vector, repeat, thread]. A team of adjacent threads shares a point, and reads adjacent vectors of
its channels; repeats give a thread more channels for each projection that it computes.
"""

import triton
import triton.language as tl
from pyvox.kernels import scatter, vectors
from pyvox.kernels.launch import kernel, locate
from pyvox.kernels.projection import load_points, project


@triton.jit
def _assign(count: tl.tensor, REPEATS: tl.constexpr, POINTS: tl.constexpr, TEAM: tl.constexpr) -> tl.tuple:
    """The scene; each thread's point and whether it exists; and [repeat, thread] which vectors it takes."""
    scene, first = locate(count, POINTS)
    thread = tl.arange(0, POINTS * TEAM)
    slot = tl.arange(0, REPEATS)[:, None] * TEAM + thread[None, :] % TEAM
    return scene, scene * count + first + thread // TEAM, first + thread // TEAM < count, slot


@triton.jit
def _footprint(
    cameras: tl.tuple,
    mask: tl.tensor,
    view: tl.tensor,
    slot: tl.tensor,
    SLOTS: tl.constexpr,
    LAST: tl.constexpr,
) -> tl.tuple:
    """Indices and weights of the four pixels around each point, validity, and the offset from the camera."""
    table, xyz, height, width = cameras
    u, v, valid, offset = project(table, view, xyz, height, width)
    x, y = u.to(tl.int32), v.to(tl.int32)
    across, down = (u - x).to(tl.float32), (v - y).to(tl.float32)
    right, below = tl.minimum(x + 1, width - 1), tl.minimum(y + 1, height - 1)
    pixels = y * width + x, y * width + right, below * width + x, below * width + right
    inside = valid
    indices = ()  # type: tl.tuple
    for corner in tl.static_range(4):
        pixel = pixels[corner].to(tl.uint32).to(tl.int64)
        indices += (pixel * SLOTS + slot if LAST else slot.to(tl.int64) * (height * width) + pixel,)
        if mask is not None:
            valid &= tl.load(mask + view * (height * width) + pixel, inside, 0) != 0
    weights = (1 - across) * (1 - down), across * (1 - down), (1 - across) * down, across * down
    return indices, weights, valid, offset


@triton.jit
def _interpolate(
    image: tl.tensor,
    footprint: tl.tuple,
    exists: tl.tensor,
    pivot: tl.tensor,
    fresh: tl.tensor,
    TEAM: tl.constexpr,
) -> tl.tuple:
    """The sample less `pivot`, the pivot, and whether all is valid and finite. `fresh` points get a new one.

    Subtracting before interpolating keeps the spread accurate when the mean dwarfs it.
    """
    indices, weights, valid, _ = footprint
    zeros = tl.full(pivot.shape, 0, tl.float32)
    value = zeros
    for corner in tl.static_range(4):
        texel = vectors.load(image, indices[corner], valid & exists, zeros)
        if corner == 0 and fresh is not None:
            pivot = tl.where(fresh, texel, pivot)
        value += weights[corner] * (texel - pivot)
    poison = tl.reshape(tl.sum(tl.sum(value * 0.0, 0), 0), (valid.numel // TEAM, TEAM))
    poison = tl.broadcast_to(tl.sum(poison, 1)[:, None], poison.shape)
    return value, pivot, valid & (tl.reshape(poison, valid.shape) == 0)


@kernel("features", "table", "prior_mean", "prior_variance", "out_mean", "out_variance")
def gather(
    features: tl.tensor,
    mask: tl.tensor,
    table: tl.tensor,
    points: tl.tensor,
    views: tl.int32,
    count: tl.int64,
    height: tl.int32,
    width: tl.int32,
    prior_mean: tl.tensor,
    prior_variance: tl.tensor,
    prior_count: tl.tensor,
    prior_direction: tl.tensor,
    out_mean: tl.tensor,
    out_variance: tl.tensor,
    out_count: tl.tensor,
    out_direction: tl.tensor,
    CHANNELS: tl.constexpr,
    LAST: tl.constexpr,
    VECTOR: tl.constexpr,
    REPEATS: tl.constexpr,
    POINTS: tl.constexpr,
    TEAM: tl.constexpr,
) -> None:
    SLOTS: tl.constexpr = CHANNELS // VECTOR
    scene, point, present, slot = _assign(count, REPEATS, POINTS, TEAM)
    cameras = table, load_points(points, point, present), height, width
    seen, zeros = tl.zeros(point.shape, tl.float32), tl.zeros((VECTOR, REPEATS, POINTS * TEAM), tl.float32)
    pivot, mean, squares, toward_x, toward_y, toward_z = zeros, zeros, zeros, seen, seen, seen
    for index in range(views):
        view = scene * views + index
        image, footprint = (
            features + view * height * width * CHANNELS,
            _footprint(cameras, mask, view, slot, SLOTS, LAST),
        )
        value, pivot, valid = _interpolate(image, footprint, slot < SLOTS, pivot, seen == 0, TEAM)
        # Welford's update.
        seen += valid.to(tl.float32)
        change, share = tl.where(valid, value - mean, 0.0), 1 / tl.maximum(seen, 1.0)
        mean += change * share
        squares += change * (change * (1 - share))
        offset = footprint[3]
        x, y, z = offset[0].to(tl.float32), offset[1].to(tl.float32), offset[2].to(tl.float32)
        shrink = tl.rsqrt(x * x + y * y + z * z)
        toward_x += tl.where(valid, x * shrink, 0.0)
        toward_y += tl.where(valid, y * shrink, 0.0)
        toward_z += tl.where(valid, z * shrink, 0.0)

    entry, stored = point * SLOTS + slot, present & (slot < SLOTS)
    pivot = tl.where(seen > 0, pivot, 0.0)
    earlier = 0.0 if prior_count is None else tl.load(prior_count + point, present, 0.0)
    scale = 1 / tl.maximum(seen + earlier, 1.0)
    variance = squares * scale
    if prior_count is None:
        mean += pivot
    else:
        old, new, old_mean = earlier * scale, seen * scale, vectors.load(prior_mean, entry, stored, zeros)
        gap = pivot - old_mean + mean
        variance += old * vectors.load(prior_variance, entry, stored, zeros) + old * new * gap * gap
        mean = tl.where(old > new, old_mean + new * gap, pivot + (mean - old * gap))
    vectors.store(out_mean, entry, stored, mean)
    vectors.store(out_variance, entry, stored, variance)
    leads, toward = present & (tl.arange(0, POINTS * TEAM) % TEAM == 0), (toward_x, toward_y, toward_z)
    tl.store(out_count + point, seen + earlier, leads)
    for axis in tl.static_range(3):
        total = toward[axis]
        if prior_count is not None:
            total += earlier * tl.load(prior_direction + 3 * point + axis, leads)
        tl.store(out_direction + 3 * point + axis, total * scale, leads)


@kernel("features", "table", "means", "d_mean", "d_variance", "d_features")
def spread(
    features: tl.tensor,
    mask: tl.tensor,
    table: tl.tensor,
    points: tl.tensor,
    views: tl.int32,
    count: tl.int64,
    height: tl.int32,
    width: tl.int32,
    means: tl.tensor,
    counts: tl.tensor,
    d_mean: tl.tensor,
    d_variance: tl.tensor,
    d_features: tl.tensor,
    scales: tl.tensor,
    CHANNELS: tl.constexpr,
    LAST: tl.constexpr,
    VECTOR: tl.constexpr,
    REPEATS: tl.constexpr,
    POINTS: tl.constexpr,
    TEAM: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    SLOTS: tl.constexpr = CHANNELS // VECTOR
    scene, point, present, slot = _assign(count, REPEATS, POINTS, TEAM)
    cameras = table, load_points(points, point, present), height, width
    entry, stored = point * SLOTS + slot, present & (slot < SLOTS)
    zeros = tl.zeros((VECTOR, REPEATS, POINTS * TEAM), tl.float32)
    mean, total = vectors.load(means, entry, stored, zeros), tl.load(counts + point, present, 0.0)
    share = 1 / tl.maximum(total, 1.0)
    constant = zeros if d_mean is None else share * vectors.load(d_mean, entry, stored, zeros)
    if d_variance is not None:
        # The saved mean is rounded, perhaps by more than the spread. If it has no other views, these say how.
        seen, rounding = tl.zeros(point.shape, tl.float32), zeros
        for index in range(views):
            view = scene * views + index
            image, footprint = (
                features + view * height * width * CHANNELS,
                _footprint(cameras, mask, view, slot, SLOTS, LAST),
            )
            value, _pivot, valid = _interpolate(image, footprint, slot < SLOTS, mean, None, TEAM)
            seen += valid.to(tl.float32)
            rounding += tl.where(valid, value, 0.0)
        gain = 2 * share * vectors.load(d_variance, entry, stored, zeros)
        constant -= gain * tl.where(seen == total, rounding * share, 0.0)

    scale = 1.0
    if MODE == "fixed":
        channel = slot * VECTOR + tl.arange(0, VECTOR)[:, None, None]
        scale = tl.load(scales + scene * CHANNELS + channel, channel < CHANNELS)
    magnitude = zeros.to(tl.float64)
    for index in range(views):
        view = scene * views + index
        first, footprint = (
            view * height * width * CHANNELS,
            _footprint(cameras, mask, view, slot, SLOTS, LAST),
        )
        value, _pivot, valid = _interpolate(features + first, footprint, slot < SLOTS, mean, None, TEAM)
        by_value, due = constant if d_variance is None else constant + gain * value, valid & (slot < SLOTS)
        for corner in tl.static_range(4):
            scatter.add(
                d_features + first, footprint[0][corner], due, footprint[1][corner] * by_value, scale, MODE
            )
        if MODE == "measure":
            magnitude += tl.where(due, tl.abs(by_value), 0.0)
    if MODE == "measure":
        totals = tl.sum(tl.reshape(magnitude, (VECTOR, REPEATS, POINTS, TEAM)), 2)
        every = tl.reshape(tl.arange(0, REPEATS * TEAM), (REPEATS, TEAM))
        vectors.store(scales + tl.program_id(0).to(tl.int64) * CHANNELS, every, every < SLOTS, totals)
