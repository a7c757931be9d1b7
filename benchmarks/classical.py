"""Reproject + fill as one would write it with NumPy and SciPy: the baseline, and an independent oracle.

Arrays are float64. A camera is its intrinsics [3,3] and its cam_to_world [4,4].
"""

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import spsolve


def pixel_rays(intrinsics, size):
    """[H,W,3] unit directions in the camera's frame."""
    y, x = np.indices(size)
    rays = np.stack([x, y, np.ones(size)], -1) @ np.linalg.inv(intrinsics).T
    return rays * np.sign(rays[..., 2:]) / np.linalg.norm(rays, axis=-1, keepdims=True)


def unproject(depth, intrinsics, pose):
    """[H,W,3] world points of ray depth."""
    return (pixel_rays(intrinsics, depth.shape) * depth[..., None]) @ pose[:3, :3].T + pose[:3, 3]


def project(points, intrinsics, pose, size):
    """Which points are in view, and their flat pixel numbers and distances."""
    offsets = points - pose[:3, 3]
    local = offsets @ np.linalg.inv(pose[:3, :3]).T
    x, y, w = intrinsics @ local.T
    with np.errstate(all="ignore"):
        x, y = x / w, y / w
    valid = (local[:, 2] > 0) & (x >= 0) & (x <= size[1] - 1) & (y >= 0) & (y <= size[0] - 1)
    pixels = (np.rint(y[valid]) * size[1] + np.rint(x[valid])).astype(int)
    return valid, pixels, np.linalg.norm(offsets[valid], axis=1)


def reproject(points, intrinsics, pose, size):
    """[H,W] z-buffer, 0 where it is empty."""
    _, pixels, distances = project(points, intrinsics, pose, size)
    depth = np.full(size[0] * size[1], np.inf)
    np.minimum.at(depth, pixels, distances)
    return np.where(np.isfinite(depth), depth, 0).reshape(size)


def harmonic(values, known):
    """`values` [H,W] with each unknown pixel the mean of its neighbours, by a sparse direct solve."""
    if known.all() or not known.any():
        return np.where(known, values, 0)
    count = int((~known).sum())
    number = np.full(known.shape, -1)
    number[~known] = np.arange(count)
    number = np.pad(number, 1, constant_values=-2)
    given = np.pad(np.where(known, values, 0), 1).ravel()
    holes = np.flatnonzero(number >= 0)
    beside = holes + np.array([[-1], [1], [-number.shape[1]], [number.shape[1]]])
    neighbours = number.ravel()[beside]
    tied, own = neighbours >= 0, np.arange(count)
    rows, columns = np.r_[own, np.nonzero(tied)[1]], np.r_[own, neighbours[tied]]
    entries = np.r_[(neighbours > -2).sum(0), -np.ones(tied.sum())]
    filled = np.array(values, np.float64)
    filled[~known] = spsolve(csc_array((entries, (rows, columns))), given[beside].sum(0))
    return filled


def fill(depth, cosines):
    """Ray depth [H,W] with its holes filled; `cosines` is `pixel_rays(...)[..., 2]`."""
    known = np.isfinite(depth) & (depth > 0)
    if not known.any():
        return np.zeros_like(depth)
    inverse = harmonic(1 / (np.where(known, depth, 1) * cosines), known)
    return np.where(known, depth, 1 / (inverse * cosines))
