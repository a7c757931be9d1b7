"""render's backward kernel.

Atomic adds limit its speed. A program takes a run of neighbouring rays in turn, with one thread per sample. A
thread's next sample mostly lies in the same cell as its last, so it keeps that cell's corners and their
gradients in registers, and touches memory only when it moves on. With a whole ray at hand, the light behind a
sample is a sum from the far end, in which nothing cancels.
"""

import triton
import triton.language as tl
from pyvox.kernels import scatter
from pyvox.kernels.launch import kernel, locate
from pyvox.kernels.ray_samples import (
    along_axis,
    clip_rays,
    corner_voxels,
    extinction,
    group_channels,
    in_band,
    read_corners,
)

LONGEST_RUN = tl.constexpr(32)


@triton.jit
def _flush(
    d_density: tl.tensor,
    d_color: tl.tensor,
    voxel: tl.tensor,
    pending: tl.tensor,
    due: tl.tensor,
    scale: tl.tensor,
    place: tl.tuple,
    PACKED: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    """Add `pending` [lanes,8,samples] to the grid's gradient, which if packed is all in `d_density`."""
    LANES: tl.constexpr = pending.shape[0]
    layer, groups, channels, voxels = place
    scene, channel, is_color = group_channels(layer, groups, channels, LANES)
    if d_density is not None:
        if PACKED:
            scatter.add(d_density + layer * voxels * LANES, voxel, due, pending, scale, MODE)
        else:
            logits = tl.sum(tl.where(tl.arange(0, LANES)[:, None, None] == 0, pending, 0.0), 0)
            scatter.add(d_density + scene * voxels, voxel, due, logits, scale, MODE)
    if d_color is not None:
        index, is_color = channel[:, None, None] * voxels + voxel, is_color[:, None, None]
        scatter.add(d_color + scene * channels * voxels, index, due & is_color, pending, scale, MODE)


@triton.jit
def _by_ray(
    by_voxel: tl.tuple,
    by_distance: tl.tensor,
    by_step: tl.tensor,
    index: tl.tensor,
    distance: tl.tensor,
    bounds: tl.tensor,
    sides: tl.tuple,
) -> tl.tensor:
    """[8,samples] each sample's part of the gradient of the origin, direction, first distance and step."""
    field = tl.arange(0, 8)[:, None]
    parts = tl.where(field == 6, by_distance[None, :], (by_step + index * by_distance)[None, :])
    for axis in tl.static_range(3):
        by_metre = by_voxel[axis] * (sides[axis] / (tl.load(bounds + 3 + axis) - tl.load(bounds + axis)))
        parts = tl.where(field == axis, by_metre[None, :], parts)
        parts = tl.where(field == 3 + axis, (by_metre * distance)[None, :], parts)
    return parts


@kernel("density", "d_density", "clipped")
def replay(
    density: tl.tensor,
    color: tl.tensor,
    bounds: tl.tensor,
    origins: tl.tensor,
    directions: tl.tensor,
    limits: tl.tensor,
    side_z: tl.int32,
    side_y: tl.int32,
    side_x: tl.int32,
    rays: tl.int64,
    samples: tl.int32,
    channels: tl.int32,
    groups: tl.int32,
    density_scale: tl.float32,
    d_shown: tl.tensor,
    d_depth: tl.tensor,
    d_opacity: tl.tensor,
    d_band: tl.tensor,
    d_density: tl.tensor,
    d_color: tl.tensor,
    d_clipped: tl.tensor,
    clipped: tl.tensor,
    scales: tl.tensor,
    run: tl.int32,
    LANES: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ZEROS: tl.constexpr,
    THREADS: tl.constexpr,
    LONG: tl.constexpr,
    MODE: tl.constexpr,
) -> None:
    """`clipped` [B,R,8] is scratch space, and `d_clipped` is per layer. LONG: more samples than THREADS."""
    layer, first = locate(rays, run)
    scene, channel, is_color = group_channels(layer, groups, channels, LANES)
    sides, voxels = (side_x, side_y, side_z), side_x * side_y * side_z
    place, lane = (layer, groups, channels, voxels), tl.arange(0, LANES)
    bounds += 6 * scene

    # The run's rays are clipped side by side, once, and handed to all threads through memory.
    length = tl.minimum(rays - first, run).to(tl.int32)
    members, present = scene * rays + first + tl.arange(0, LONGEST_RUN), tl.arange(0, LONGEST_RUN) < length
    fields = clip_rays(bounds, origins, directions, limits, members, present, sides, samples)
    for field in tl.static_range(8):
        tl.store(clipped + 8 * members + field, fields[field], present)
    tl.debug_barrier()

    scale = 1.0
    if MODE == "fixed":
        scale = tl.load(scales + layer * LANES + lane)[:, None, None]
    magnitude = tl.zeros((LANES, THREADS), tl.float64)
    corners, pending = tl.zeros((LANES, 8, THREADS), tl.float32), tl.zeros((LANES, 8, THREADS), tl.float32)
    held_x = tl.full((THREADS,), -1, tl.int32)
    held_y, held_z = held_x, held_x
    owed = held_x >= 0  # Whether anything is pending. In empty space and behind a surface, nothing is.
    for member in range(length):
        ray = scene * rays + first + member
        x, y, z = tl.load(clipped + 8 * ray), tl.load(clipped + 8 * ray + 1), tl.load(clipped + 8 * ray + 2)
        stride_x, stride_y = tl.load(clipped + 8 * ray + 3), tl.load(clipped + 8 * ray + 4)
        stride_z = tl.load(clipped + 8 * ray + 5)
        start, step = tl.load(clipped + 8 * ray + 6), tl.load(clipped + 8 * ray + 7)
        by_color = tl.zeros((LANES, 1), tl.float32)
        if d_shown is not None:
            by_color = tl.load(d_shown + ray * channels + channel, is_color, 0.0)[:, None]
        leads = layer % groups == 0  # Only a scene's first group answers for depth, opacity and band.
        by_depth = 0.0 if d_depth is None else tl.load(d_depth + ray, leads, 0.0)
        by_opacity = 0.0 if d_opacity is None else tl.load(d_opacity + ray, leads, 0.0)
        by_band = 0.0 if d_band is None else tl.load(d_band + ray, leads, 0.0)

        # A long ray is walked twice, a chunk at a time: first to total its loss, then to spend that total.
        chunks = tl.cdiv(samples, THREADS) if LONG else 1
        thickness, remaining = tl.zeros((), tl.float32), tl.zeros((), tl.float64)
        by_ray = tl.zeros((8,), tl.float32)
        for visit in range(tl.where(step > 0, 2 * chunks if LONG else 1, 0)):
            sample = tl.arange(0, THREADS)
            if LONG:
                sample += visit % chunks * THREADS
            live, index = sample < samples, sample.to(tl.float32)
            cell_x, weight_x, slope_x = along_axis(x + index * stride_x, side_x, 0, ZEROS)
            cell_y, weight_y, slope_y = along_axis(y + index * stride_y, side_y, 1, ZEROS)
            cell_z, weight_z, slope_z = along_axis(z + index * stride_z, side_z, 2, ZEROS)
            moved = live & ((cell_x != held_x) | (cell_y != held_y) | (cell_z != held_z))
            voxel = corner_voxels(held_x, held_y, held_z, sides)
            _flush(d_density, d_color, voxel, pending, moved & owed, scale, place, color is None, MODE)
            pending, owed = tl.where(moved, 0.0, pending), owed & ~moved
            held_x, held_y = tl.where(moved, cell_x, held_x), tl.where(moved, cell_y, held_y)
            held_z = tl.where(moved, cell_z, held_z)
            voxel = corner_voxels(cell_x, cell_y, cell_z, sides)
            corners = read_corners(
                density, color, voxel, moved, corners, layer, groups, channels, voxels, LANES
            )

            shares = weight_x * weight_y * weight_z
            values = tl.sum(corners * shares, 1)
            tau, slope, alpha = extinction(values, density_scale * step, live, ACTIVATION)
            through = tl.cumsum(tau, 0)
            if LONG:
                thickness = tl.where(visit == chunks, 0.0, thickness)
                through += thickness
                thickness += tl.sum(tau)
            weight, light, distance = tl.exp(tau - through) * alpha, tl.exp(-through), start + index * step
            worth = tl.sum(tl.where(lane[:, None] > 0, by_color * values, 0.0), 0)
            worth += by_depth * distance + by_opacity
            if d_band is not None:
                worth += tl.where(in_band(limits, ray, leads, distance), by_band, 0.0)
            loss = tl.where(live, weight * worth, 0.0).to(tl.float64)
            behind = tl.cumsum(loss, 0, reverse=True) - loss
            if LONG:
                remaining += tl.where(visit < chunks, 1.0, -1.0) * tl.sum(loss)
                behind += remaining
                live = sample < tl.where(visit < chunks, 0, samples)
            by_tau = tl.where(live & (light != 0), light * worth - behind.to(tl.float32), 0.0)
            weight = tl.where(live, weight, 0.0)
            by_value = tl.where(
                lane[:, None] == 0, tl.where(by_tau != 0, by_tau * slope, 0.0), by_color * weight
            )
            pending += shares * by_value[:, None, :]
            owed |= tl.sum(tl.abs(by_value), 0) != 0
            if MODE == "measure":
                magnitude += tl.abs(by_value)
            if d_clipped is not None:
                by_share = tl.sum(corners * by_value[:, None, :], 0)
                by_x = tl.where(live, tl.sum(by_share * (slope_x * weight_y * weight_z), 0), 0.0)
                by_y = tl.where(live, tl.sum(by_share * (weight_x * slope_y * weight_z), 0), 0.0)
                by_z = tl.where(live, tl.sum(by_share * (weight_x * weight_y * slope_z), 0), 0.0)
                by_distance = (by_x * stride_x + by_y * stride_y + by_z * stride_z) / step + by_depth * weight
                parts = _by_ray(
                    (by_x, by_y, by_z), by_distance, by_tau * tau / step, index, distance, bounds, sides
                )
                by_ray += tl.sum(parts, 1)
        if d_clipped is not None:
            tl.store(d_clipped + 8 * (layer * rays + first + member) + tl.arange(0, 8), by_ray)

    voxel = corner_voxels(held_x, held_y, held_z, sides)
    _flush(d_density, d_color, voxel, pending, owed, scale, place, color is None, MODE)
    if MODE == "measure":
        tl.store(scales + tl.program_id(0).to(tl.int64) * LANES + lane, tl.sum(magnitude, 1))
