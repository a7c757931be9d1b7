"""Grids as [layers, voxels, lanes], where one 16-byte load or atomic add covers density and colour."""

import triton.language as tl
from pyvox.kernels.launch import kernel, locate
from pyvox.kernels.ray_samples import group_channels

VOXELS = tl.constexpr(512)


@kernel("packed", "zeroed")
def pack(
    density: tl.tensor,
    color: tl.tensor,
    packed: tl.tensor,
    zeroed: tl.tensor,
    voxels: tl.int32,
    channels: tl.int32,
    groups: tl.int32,
    LANES: tl.constexpr,
) -> None:
    """Also clears `zeroed`, of the same shape, which saves backward a launch."""
    layer, first = locate(voxels, VOXELS)
    scene, channel, is_color = group_channels(layer, groups, channels, LANES)
    voxel, lane = first + tl.arange(0, VOXELS)[None, :], tl.arange(0, LANES)[:, None]
    inside = voxel < voxels
    logits = tl.load(density + scene * voxels + voxel, inside).to(tl.float32)
    colors = tl.load(
        color + (scene * channels + channel[:, None]) * voxels + voxel, inside & is_color[:, None], 0.0
    )
    offsets = (layer * voxels + voxel) * LANES + lane
    tl.store(packed + offsets, tl.where(lane == 0, logits, colors.to(tl.float32)), inside)
    if zeroed is not None:
        tl.store(zeroed + offsets, 0.0, inside)


@kernel("packed")
def unpack(
    packed: tl.tensor,
    d_density: tl.tensor,
    d_color: tl.tensor,
    voxels: tl.int32,
    channels: tl.int32,
    groups: tl.int32,
    LANES: tl.constexpr,
) -> None:
    """Every group holds a part of the density's gradient."""
    scene, first = locate(voxels, VOXELS)
    voxel, lane = first + tl.arange(0, VOXELS)[None, :], tl.arange(0, LANES)[:, None]
    inside = voxel < voxels
    logits = tl.zeros((1, VOXELS), tl.float32)
    for group in range(groups):
        layer = scene * groups + group
        values = tl.load(packed + (layer * voxels + voxel) * LANES + lane, inside)
        logits += tl.sum(tl.where(lane == 0, values, 0.0), 0, keep_dims=True)
        if d_color is not None:
            _, channel, is_color = group_channels(layer, groups, channels, LANES)
            planes = d_color + (scene * channels + channel[:, None]) * voxels
            tl.store(planes + voxel, values, inside & is_color[:, None])
    if d_density is not None:
        tl.store(d_density + scene * voxels + voxel, logits, inside)
