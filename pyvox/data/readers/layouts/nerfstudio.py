"""nerfstudio: transforms.json, with OpenGL poses and pixel centres at halves."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pyvox.data.frames import OPENGL_TO_OPENCV
from pyvox.data.readers import text
from pyvox.data.readers.folder import Folder
from pyvox.data.readers.lens import Lens, Polynomial
from pyvox.data.readers.limits import check_frames
from pyvox.data.readers.scan import Scan, Shot, no_poses
from pyvox.errors import InputError

_INTRINSICS = ("fl_x", "fl_y", "cx", "cy", "h", "w")
_COEFFICIENTS = ("k1", "k2", "k3", "k4", "p1", "p2")
_PERSPECTIVE = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")


def matches(folder: Folder) -> bool:
    return "transforms.json" in folder


def scan(folder: Folder) -> Scan:
    path = folder.file("transforms.json")
    if path is None:
        raise no_poses(folder.path, "transforms.json is missing")
    shared = text.json_object(path)
    frames = shared.get("frames")
    if not isinstance(frames, list) or not frames:
        raise no_poses(folder.path, 'transforms.json lists no "frames"')
    check_frames(path, len(frames))
    if not all(isinstance(frame, dict) and isinstance(frame.get("file_path"), str) for frame in frames):
        raise InputError(f'{path}: every frame needs a "file_path"')
    # COLMAP lists frames in the order that it registered them; their names hold the order of capture.
    frames = sorted(frames, key=lambda frame: re.sub(r"\d+", lambda n: n[0].zfill(20), frame["file_path"]))
    # instant-ngp's dialect has its own key for depth, and states metres per unit.
    frames = [{"depth_file_path": frame.get("depth_path")} | frame for frame in frames]
    has_depth = any(frame["depth_file_path"] for frame in frames)
    return Scan(
        [_shot(folder, path, shared | frame) for frame in frames],
        depth_scale=1 / text.positive(shared, "integer_depth_scale", path, 0.001) if has_depth else 1000,
        has_depth=has_depth,
        why_no_lens=f"transforms.json lacks one of {', '.join(_INTRINSICS)}",
    )


def _shot(folder: Folder, path: Path, frame: dict[str, Any]) -> Shot:
    name = frame["file_path"].replace("\\", "/")
    where = f"{path}, frame {name}"
    color, depth, mask = (
        folder.file(str(frame[key])) if frame.get(key) else None
        for key in ("file_path", "depth_file_path", "mask_path")
    )
    pose = "no mask image" if depth and frame.get("mask_path") and not mask else _pose(frame, where)
    return Shot(name, pose, color, depth, _lens(frame, where), confidence=mask)


def _pose(frame: dict[str, Any], where: str) -> np.ndarray | str:
    if frame.get("transform_matrix") is None:
        return "no pose"
    matrix = text.array(frame["transform_matrix"], f"{where}: transform_matrix")
    if matrix.shape not in ((3, 4), (4, 4)):
        raise InputError(f"{where}: transform_matrix must be 4×4, got {list(matrix.shape)}")
    return np.vstack([matrix, [0, 0, 0, 1]])[:4] * OPENGL_TO_OPENCV


def _lens(frame: dict[str, Any], where: str) -> Lens | None:
    model = frame.get("camera_model") or ("OPENCV_FISHEYE" if frame.get("is_fisheye") else "OPENCV")
    if model not in (*_PERSPECTIVE, "OPENCV_FISHEYE") or frame.get("k5") or frame.get("k6"):
        raise InputError(f"{where}: the lens distortion of camera_model {model} cannot be undone by pyvox")
    if not all(key in frame for key in _INTRINSICS):
        return None
    fx, fy, cx, cy, height, width = (text.field(frame, key, where) for key in _INTRINSICS)
    lens = Lens.pinhole(fx, fy, cx - 0.5, cy - 0.5, where, (int(height), int(width)))
    if listed := frame.get("distortion_params"):
        if text.array(listed, f"{where}: distortion_params").shape != (6,):
            raise InputError(f"{where}: distortion_params must be {', '.join(_COEFFICIENTS)}")
        frame = dict(zip(_COEFFICIENTS, listed, strict=True))
    *radial, p1, p2 = (text.field(frame, key, where) if key in frame else 0.0 for key in _COEFFICIENTS)
    if model == "OPENCV_FISHEYE":
        return replace(lens, distortion=Polynomial(tuple(radial), fisheye=True))
    return replace(lens, distortion=Polynomial(tuple(radial), p1, p2)) if any([*radial, p1, p2]) else lens
