"""lift's kernels. A program takes a block of points, with all their channels, through every view.

Tiles are [repeat, point, span]. A span of adjacent channels is read by adjacent threads, VECTOR channels each;
repeats give a thread more channels for each projection that it computes.
"""

import triton
import triton.language as tl

from pyvox.kernels import scatter
from pyvox.kernels.launch import kernel, locate
from pyvox.kernels.projection import load_points, project


@triton.jit
def _channels(REPEATS: tl.constexpr, SPAN: tl.constexpr, VECTOR: tl.constexpr) -> tl.tensor:
    # The hint gives every access the same layout, whatever its dtype, so that none is shuffled to suit another.
    channel = tl.arange(0, REPEATS)[:, None, None] * SPAN + tl.arange(0, SPAN)[None, None, :]
    return tl.max_contiguous(channel, [1, 1, VECTOR])


@triton.jit
def _footprint(
    table: tl.tensor, mask: tl.tensor, view: tl.tensor, xyz: tl.tuple, height: tl.tensor, width: tl.tensor
) -> tl.tuple:
    """The four pixels around each point and their weights, validity, and the offset from the camera."""
    u, v, valid, offset = project(table, view, xyz, height, width)
    x, y = u.to(tl.int32), v.to(tl.int32)
    across, down = (u - x).to(tl.float32), (v - y).to(tl.float32)
    right, below = tl.minimum(x + 1, width - 1), tl.minimum(y + 1, height - 1)
    pixels = y * width + x, y * width + right, below * width + x, below * width + right
    if mask is not None:
        inside = valid
        for corner in tl.static_range(4):
            valid &= tl.load(mask + view * (height * width) + pixels[corner], inside, 0) != 0
    weights = (1 - across) * (1 - down), across * (1 - down), (1 - across) * down, across * down
    return pixels, weights, valid, offset


@triton.jit
def _address(
    images: tl.tensor, image: tl.tuple, pixel: tl.tensor, CHANNELS: tl.constexpr, LAST: tl.constexpr
) -> tl.tensor:
    view, area, channel = image
    pixel = pixel.to(tl.uint32).to(tl.int64)
    offset = pixel * CHANNELS + channel if LAST else channel.to(tl.int64) * area + pixel
    return images + view * area * CHANNELS + offset


@triton.jit
def _interpolate(
    features: tl.tensor,
    image: tl.tuple,
    pixels: tl.tuple,
    weights: tl.tuple,
    valid: tl.tensor,
    pivot: tl.tensor,
    fresh: tl.tensor,
    CHANNELS: tl.constexpr,
    LAST: tl.constexpr,
) -> tl.tuple:
    """The sample less `pivot`, the pivot, and whether all is valid and finite. `fresh` points get a new pivot.

    Subtracting before interpolating keeps the spread accurate when the mean dwarfs it.
    """
    wanted = valid & (image[2] < CHANNELS)
    value = tl.zeros(pivot.shape, tl.float32)
    for corner in tl.static_range(4):
        texel = tl.load(_address(features, image, pixels[corner], CHANNELS, LAST), wanted, 0.0).to(tl.float32)
        if corner == 0 and fresh is not None:
            pivot = tl.where(fresh, texel, pivot)
        value += weights[corner] * (texel - pivot)
    return value, pivot, valid & (tl.sum(tl.sum(value * 0.0, 0, keep_dims=True), 2, keep_dims=True) == 0)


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
    REPEATS: tl.constexpr,
    POINTS: tl.constexpr,
    SPAN: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    scene, first = locate(count, POINTS)
    within = first + tl.arange(0, POINTS)[None, :, None]
    point, present = scene * count + within, within < count
    xyz, channel = load_points(points, point, present), _channels(REPEATS, SPAN, VECTOR)
    seen, pivot = tl.zeros((1, POINTS, 1), tl.float32), tl.zeros((REPEATS, POINTS, SPAN), tl.float32)
    mean, squares, toward_x, toward_y, toward_z = pivot, pivot, seen, seen, seen
    for index in range(views):
        view = scene * views + index
        pixels, weights, valid, offset = _footprint(table, mask, view, xyz, height, width)
        image = view, height * width, channel
        value, pivot, valid = _interpolate(
            features, image, pixels, weights, valid, pivot, seen == 0, CHANNELS, LAST
        )
        # Welford's update.
        seen += valid.to(tl.float32)
        change = tl.where(valid, value - mean, 0.0)
        share = 1 / tl.maximum(seen, 1.0)
        mean += change * share
        squares += change * (change * (1 - share))
        x, y, z = offset[0].to(tl.float32), offset[1].to(tl.float32), offset[2].to(tl.float32)
        shrink = tl.rsqrt(x * x + y * y + z * z)
        toward_x += tl.where(valid, x * shrink, 0.0)
        toward_y += tl.where(valid, y * shrink, 0.0)
        toward_z += tl.where(valid, z * shrink, 0.0)

    entry, stored = point * CHANNELS + channel, present & (channel < CHANNELS)
    pivot = tl.where(seen > 0, pivot, 0.0)
    earlier = 0.0 if prior_count is None else tl.load(prior_count + point, present, 0.0)
    scale = 1 / tl.maximum(seen + earlier, 1.0)
    variance = squares * scale
    if prior_count is None:
        mean += pivot
    else:
        old, new = earlier * scale, seen * scale
        old_mean = tl.load(prior_mean + entry, stored)
        gap = pivot - old_mean + mean
        variance += old * (tl.load(prior_variance + entry, stored) + new * gap * gap)
        mean = tl.where(old > new, old_mean + new * gap, pivot + (mean - old * gap))
    tl.store(out_mean + entry, mean, stored)
    tl.store(out_variance + entry, variance, stored)
    tl.store(out_count + point, seen + earlier, present)
    toward = toward_x, toward_y, toward_z
    for axis in tl.static_range(3):
        total = toward[axis]
        if prior_count is not None:
            total += earlier * tl.load(prior_direction + 3 * point + axis, present)
        tl.store(out_direction + 3 * point + axis, total * scale, present)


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
    REPEATS: tl.constexpr,
    POINTS: tl.constexpr,
    SPAN: tl.constexpr,
    VECTOR: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    scene, first = locate(count, POINTS)
    within = first + tl.arange(0, POINTS)[None, :, None]
    point, present = scene * count + within, within < count
    xyz, channel = load_points(points, point, present), _channels(REPEATS, SPAN, VECTOR)
    entry, stored = point * CHANNELS + channel, present & (channel < CHANNELS)
    mean, total = tl.load(means + entry, stored, 0.0), tl.load(counts + point, present, 0.0)
    share = 1 / tl.maximum(total, 1.0)
    constant = tl.zeros(mean.shape, tl.float32)
    if d_mean is not None:
        constant = tl.load(d_mean + entry, stored, 0.0) * share
    if d_variance is not None:
        # The saved mean is rounded, perhaps by more than the spread. Without a prior, these views say by how much.
        seen, rounding = tl.zeros((1, POINTS, 1), tl.float32), tl.zeros(mean.shape, tl.float32)
        for index in range(views):
            view = scene * views + index
            pixels, weights, valid, _offset = _footprint(table, mask, view, xyz, height, width)
            image = view, height * width, channel
            value, _pivot, valid = _interpolate(
                features, image, pixels, weights, valid, mean, None, CHANNELS, LAST
            )
            seen += valid.to(tl.float32)
            rounding += tl.where(valid, value, 0.0)
        rounding = tl.where(seen == total, rounding * share, 0.0)
        gain = 2 * share * tl.load(d_variance + entry, stored, 0.0)

    scale = 1.0
    if MODE == "fixed":
        scale = tl.load(scales + scene * CHANNELS + channel, channel < CHANNELS)
    magnitude = tl.zeros(mean.shape, tl.float64)
    for index in range(views):
        view = scene * views + index
        pixels, weights, valid, _offset = _footprint(table, mask, view, xyz, height, width)
        image = view, height * width, channel
        value, _pivot, valid = _interpolate(
            features, image, pixels, weights, valid, mean, None, CHANNELS, LAST
        )
        by_value = constant if d_variance is None else constant + gain * (value - rounding)
        due = valid & (channel < CHANNELS)
        for corner in tl.static_range(4):
            pointers = _address(d_features, image, pixels[corner], CHANNELS, LAST)
            scatter.add(pointers, weights[corner] * by_value, due, scale, MODE)
        if MODE == "measure":
            magnitude += tl.where(due, tl.abs(by_value), 0.0)
    if MODE == "measure":
        pointers = scales + tl.program_id(0).to(tl.int64) * CHANNELS + channel
        tl.store(pointers, tl.sum(magnitude, 1, keep_dims=True), channel < CHANNELS)
