"""A coloured mesh and point cloud of what keyframes measured, and PLY files of them."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from skimage.measure import marching_cubes
from torch import Tensor

import pyvox
from pyvox.files import atomic_path
from pyvox.model.keyframes import Keyframe
from pyvox.model.painting import paint

BLOCK = 32  # Voxels along the side of a block. Only blocks that hold measurements are visited.
FRAMES_PER_BLOCK = 12
VOXELS_PER_REACH = 100


class Surface(NamedTuple):
    vertices: np.ndarray  # [N,3] metres
    colors: np.ndarray  # [N,3] uint8
    faces: np.ndarray  # [F,3]; none in a point cloud

    def save(self, path: str | os.PathLike[str]) -> None:
        """As binary PLY."""
        vertices = np.empty(len(self.vertices), [("xyz", "<f4", 3), ("rgb", "u1", 3)])
        vertices["xyz"], vertices["rgb"] = self.vertices, self.colors
        faces = np.empty(len(self.faces), [("count", "u1"), ("corners", "<i4", 3)])
        faces["count"], faces["corners"] = 3, self.faces
        header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
        header += [f"property float {axis}" for axis in "xyz"]
        header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
        if len(faces):
            header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        with atomic_path(path) as temporary:
            temporary.write_bytes(
                "\n".join([*header, "end_header\n"]).encode() + vertices.tobytes() + faces.tobytes()
            )


def _voxel_size(keyframes: Sequence[Keyframe]) -> float:
    return float(np.median([frame.reach for frame in keyframes])) / VOXELS_PER_REACH


def _cell_keys(cells: np.ndarray) -> np.ndarray:
    """One integer for each row of whole coordinates [N,3]. They repeat only two million cells apart."""
    return (cells.astype(np.int64) & (2**21 - 1)) @ (1 << np.array([0, 21, 42]))


def _first_in_each_cell(points: np.ndarray, size: float) -> np.ndarray:
    return np.unique(_cell_keys(np.floor(points / size)), return_index=True)[1]


def point_cloud(keyframes: Sequence[Keyframe]) -> Surface:
    """One measured point for each half voxel."""
    size, parts = _voxel_size(keyframes) / 2, []
    for frame in keyframes:
        rows = (
            torch.cat([frame.points(), frame.color.flatten(1).T], 1)[frame.depth.flatten() > 0].cpu().numpy()
        )
        parts.append(rows[_first_in_each_cell(rows[:, :3], size)])
    rows = np.concatenate(parts)
    rows = rows[_first_in_each_cell(rows[:, :3], size)]
    return Surface(rows[:, :3], rows[:, 3:].astype(np.uint8), np.empty((0, 3), int))


def mesh(keyframes: Sequence[Keyframe]) -> Surface:
    """Marching cubes on a truncated signed distance. Faces are anticlockwise from the side that was seen."""
    size = _voxel_size(keyframes)
    witnesses: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
    for index, frame in enumerate(keyframes):
        cells = np.floor(frame.sketch[frame.thumbnail > 0].cpu().numpy() / (size * BLOCK)).astype(int)
        _, first, counts = np.unique(_cell_keys(cells), return_index=True, return_counts=True)
        for cell, count in zip(cells[first].tolist(), counts.tolist(), strict=True):
            witnesses[tuple(cell)].append((count, index))

    corners, colors, faces = [np.empty((0, 3))], [np.empty((0, 3), np.uint8)], [np.empty((0, 3), int)]
    total = 0
    for block, seen_by in witnesses.items():
        frames = [keyframes[index] for _, index in sorted(seen_by, reverse=True)[:FRAMES_PER_BLOCK]]
        if (piece := _block_mesh(BLOCK * np.array(block), size, frames)) is None:
            continue
        points = torch.from_numpy(piece[0] * size).to(frames[0].depth)
        colors.append(paint(points, frames, [1.0] * len(frames))[0].mul(255).round().byte().cpu().numpy())
        corners.append(piece[0])
        faces.append(piece[1] + total)
        total += len(points)
    vertices, color, triangles = np.concatenate(corners), np.concatenate(colors), np.concatenate(faces)
    # Neighbouring blocks share the voxel edges on their faces. A vertex is known by its edge.
    edges = _cell_keys(np.floor(vertices) + np.ceil(vertices))
    _, kept, renumbered = np.unique(edges, return_index=True, return_inverse=True)
    triangles = renumbered[triangles]
    return Surface(
        size * vertices[kept], color[kept], triangles[(triangles != np.roll(triangles, 1, 1)).all(1)]
    )


def _signed_distance(points: Tensor, size: float, frames: Sequence[Keyframe]) -> tuple[Tensor, Tensor]:
    """Positive in front of the surface, and whether any frame saw a surface near each point."""
    total, nearness = points.new_zeros(len(points)), points.new_zeros(len(points))
    for frame in frames:
        surface, free, measured = pyvox.depth_cue(frame.depth[None], frame.camera, points, 1.5 * size).unbind(
            1
        )
        # A frame has no say on what lies well behind its surface.
        total.addcmul_(free - 0.5, torch.where(free > 0.5, 0.2 * measured + 0.8 * surface, surface))
        nearness = torch.maximum(nearness, surface)
    return total, nearness > 0.1


def _block_mesh(
    low: np.ndarray, size: float, frames: Sequence[Keyframe]
) -> tuple[np.ndarray, np.ndarray] | None:
    """Vertices, in voxels, and faces of the block whose lowest voxel is `low`."""
    axes = [torch.arange(start, start + BLOCK + 1).to(frames[0].depth) for start in low.tolist()]
    results = _signed_distance(size * torch.cartesian_prod(*axes), size, frames)
    distance, known = (part.view(BLOCK + 1, BLOCK + 1, BLOCK + 1).cpu().numpy() for part in results)
    if not ((distance[known] > 0).any() and (distance[known] < 0).any()):
        return None
    try:
        vertices, faces, *_ = marching_cubes(distance, 0, mask=known)
    except RuntimeError:  # Its way of saying that no cube holds a surface.
        return None
    trusted = known[*np.floor(vertices).astype(int).T] & known[*np.ceil(vertices).astype(int).T]
    used, faces = np.unique(faces[trusted[faces].all(1)], return_inverse=True)
    return (vertices[used] + low, faces.reshape(-1, 3)) if len(used) else None
