"""render's forward kernel.

A warp marches 32 neighbouring rays, whose samples share cache lines. Each of a program's warps takes its own
stretch of those rays, so that few rays still fill the card, and the stretches are composited at the end.
"""

import triton
import triton.language as tl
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

RAYS = tl.constexpr(32)
STRETCHES = tl.constexpr(4)


@triton.jit
def _composite(sums: tl.tensor, light: tl.tensor) -> tl.tensor:
    return tl.sum(tl.reshape(sums, (STRETCHES, RAYS)) * light, 0)


@kernel("density")
def march(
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
    out_color: tl.tensor,
    out_depth: tl.tensor,
    out_opacity: tl.tensor,
    out_band: tl.tensor,
    LANES: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ZEROS: tl.constexpr,
) -> None:
    THREADS: tl.constexpr = STRETCHES * RAYS
    layer, first = locate(rays, RAYS)
    scene, channel, is_color = group_channels(layer, groups, channels, LANES)
    sides, voxels = (side_x, side_y, side_z), side_x * side_y * side_z
    thread = tl.arange(0, THREADS)
    ray, present = scene * rays + first + thread % RAYS, first + thread % RAYS < rays
    x, y, z, stride_x, stride_y, stride_z, start, step = clip_rays(
        bounds + 6 * scene, origins, directions, limits, ray, present, sides, samples
    )

    blended, nothing = tl.zeros((LANES, THREADS), tl.float32), tl.zeros((LANES, 8, THREADS), tl.float32)
    thickness = tl.zeros((THREADS,), tl.float32)
    depth, opacity, band = thickness, thickness, thickness
    stretch = tl.cdiv(samples, STRETCHES)
    for turn in range(tl.where(tl.max(step) > 0, stretch, 0)):
        sample = thread // RAYS * stretch + turn
        live, index = (step > 0) & (sample < samples), sample.to(tl.float32)
        cell_x, weight_x, _ = along_axis(x + index * stride_x, side_x, 0, ZEROS)
        cell_y, weight_y, _ = along_axis(y + index * stride_y, side_y, 1, ZEROS)
        cell_z, weight_z, _ = along_axis(z + index * stride_z, side_z, 2, ZEROS)
        voxel = corner_voxels(cell_x, cell_y, cell_z, sides)
        corners = read_corners(density, color, voxel, live, nothing, layer, groups, channels, voxels, LANES)
        values = tl.sum(corners * (weight_x * weight_y * weight_z), 1)
        tau, _slope, alpha = extinction(values, density_scale * step, live, ACTIVATION)
        weight, distance = tl.exp(-thickness) * alpha, start + index * step
        thickness += tau
        blended += weight[None, :] * values
        depth += weight * distance
        opacity += weight
        if out_band is not None:
            band += tl.where(in_band(limits, ray, present, distance), weight, 0.0)

    order = tl.arange(0, STRETCHES)
    earlier = order[:, None, None] < order[None, :, None]
    light = tl.exp(-tl.sum(tl.where(earlier, tl.reshape(thickness, (STRETCHES, 1, RAYS)), 0.0), 0))
    out, stored = scene * rays + first + tl.arange(0, RAYS), first + tl.arange(0, RAYS) < rays
    if LANES > 1:
        shown = tl.sum(tl.reshape(blended, (LANES, STRETCHES, RAYS)) * light[None, :, :], 1)
        pointers = out_color + out[None, :] * channels + channel[:, None]
        tl.store(pointers, shown, is_color[:, None] & stored[None, :])
    stored = first + tl.arange(0, RAYS) < tl.where(
        layer % groups == 0, rays, 0
    )  # The first group stores the rest.
    tl.store(out_depth + out, _composite(depth, light), stored)
    tl.store(out_opacity + out, _composite(opacity, light), stored)
    if out_band is not None:
        tl.store(out_band + out, _composite(band, light), stored)
