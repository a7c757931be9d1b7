"""Catching depth in the wrong unit, and poses in the wrong convention, from a few frames."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pyvox.cameras import Cameras
from pyvox.data.frames import FARTHEST_SCENE, OPENGL_TO_OPENCV
from pyvox.data.readers.decode import NEAREST_SURFACE, Decoder, wrong_unit
from pyvox.data.readers.scan import Shot
from pyvox.errors import InputError
from pyvox.reference.projection import nearest_pixels

KNOWN_SCALES = (1.0, 100.0, 256.0, 1000.0, 4000.0, 5000.0, 6553.5, 10000.0)
FARTHEST_CAMERA = 8192.0  # Metres from the origin. Beyond it, float32 cannot hold a millimetre.
_PROBE_SIZE = (36, 48)


def check_units(
    decoder: Decoder, shots: list[Shot], cameras: Cameras, trust_scale: bool, trust_poses: bool
) -> None:
    """Refuse depth that is absurd or, unless trusted, that fits the poses only in another unit or convention."""
    pairs = _pairs(cameras)
    probed = sorted({position for pair in pairs for position in pair})
    cameras = cameras[probed].resized(_PROBE_SIZE)
    depth = decoder.depth([shots[position] for position in probed], cameras)
    if not depth.any():
        return
    path, scale = shots[probed[int(depth.flatten(1).any(1).int().argmax())]].depth, decoder.depth_scale
    assert path is not None
    typical = float(depth[depth > 0].median())
    if not NEAREST_SURFACE <= typical <= FARTHEST_SCENE:
        raise wrong_unit(path, typical, scale)
    placed = [[probed.index(position) for position in pair] for pair in pairs]
    if not trust_poses:
        _check_convention(decoder.root, depth, cameras, placed)
    # Over a shorter step, errors in the poses outweigh the parallax.
    moved = [pair for pair in placed if torch.dist(*cameras.centers[pair]) > 0.08]
    if trust_scale or not moved:
        return

    # Depth that is k times too large disagrees across views exactly as if the cameras had moved 1/k as far.
    strides = depth.new_tensor([1.0, 0.0, *(known / scale for known in KNOWN_SCALES)])
    errors = torch.stack([_disagreement(depth[pair], cameras[pair], strides) for pair in moved])
    stated, unmoved, *others = errors.nan_to_num(1.0).quantile(0.5, 0).tolist()
    best = int(np.argmin(others))
    # Any huge scale fits a scene that shows no parallax, so the best must also beat not moving at all.
    if others[best] < 0.015 < stated and 2.5 * others[best] < min(stated, unmoved):
        if typical * scale / KNOWN_SCALES[best] > FARTHEST_SCENE:
            factor = scale / KNOWN_SCALES[best]
            raise InputError(
                f"{decoder.root}: the poses are not in metres; divide their positions by {factor:g}"
            )
        raise InputError(
            f"{path}: depth is in the wrong unit, or the poses are not in metres. Neighbouring frames agree "
            f"to {others[best]:.1%} at {KNOWN_SCALES[best]:g} units per metre, but not at this layout's "
            f"{scale:g}; give depth_scale={KNOWN_SCALES[best]:g}"
        )


def check_positions(root: Path, cameras: Cameras) -> None:
    if (farthest := float(cameras.centers.abs().max())) > FARTHEST_CAMERA:
        raise InputError(
            f"{root}: a camera is {farthest:,.0f} m from the origin, and the limit is {FARTHEST_CAMERA:,.0f}. "
            "Give positions in metres; from georeferenced ones, subtract the first"
        )


def _check_convention(root: Path, depth: Tensor, cameras: Cameras, pairs: list[list[int]]) -> None:
    def error(poses: Tensor) -> float:
        posed = Cameras(cameras.intrinsics, poses, cameras.size)
        errors = torch.cat([_disagreement(depth[pair], posed[pair], depth.new_ones(1)) for pair in pairs])
        return float(errors.nan_to_num(1.0).quantile(0.5))

    poses = cameras.cam_to_world
    if (stated := error(poses)) < 0.03:
        return
    mistakes = {
        "be world-to-camera; invert them": torch.linalg.inv(poses),
        "have the other axes (OpenGL or OpenCV); negate their second and third columns": (
            poses * poses.new_tensor(OPENGL_TO_OPENCV)
        ),
    }
    best, mistake = min((error(corrected), mistake) for mistake, corrected in mistakes.items())
    if best < min(0.012, stated / 4):
        raise InputError(
            f"{root}: the poses seem to {mistake}. Neighbouring frames then agree to "
            f"{best:.1%}, but not as they are. To read them unchanged, name the layout"
        )


def _pairs(cameras: Cameras) -> list[tuple[int, int]]:
    """Three frames across the scan, each with the next that has moved or turned appreciably."""
    pairs = []
    for first in sorted({len(cameras) * third // 3 for third in range(3)}):
        poses = cameras.cam_to_world[first:]
        moved = (poses[:, :3, 3] - poses[0, :3, 3]).norm(dim=1) > 0.25
        turned = (poses[:, :3, 2] * poses[0, :3, 2]).sum(1) < 0.96
        far = (moved | turned).nonzero()
        pairs.append((first, first + (int(far[0]) if len(far) else len(poses) - 1)))
    return pairs


def _disagreement(depth: Tensor, cameras: Cameras, strides: Tensor) -> Tensor:
    """For each multiple of the step between two frames, their median relative depth error, or NaN."""
    points = cameras[0].unproject(depth[:1])[depth[:1] > 0]
    if not len(points):
        return torch.full_like(strides, torch.nan)
    poses = cameras.cam_to_world[1].repeat(len(strides), 1, 1)
    poses[:, :3, 3] = torch.lerp(cameras.centers[0], cameras.centers[1], strides[:, None])
    pixel, distance, valid = nearest_pixels(Cameras(cameras.intrinsics[1], poses, cameras.size), points)
    measured = depth[1].take(pixel)
    shared = valid & (measured > 0)
    errors = torch.where(shared, (distance / measured - 1).abs(), torch.nan).nanmedian(1).values
    return torch.where(shared.sum(1) >= 150, errors, torch.nan)
