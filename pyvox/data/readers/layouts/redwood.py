"""Redwood and Open3D: image/ or color/, depth/, a .log trajectory and perhaps Open3D's intrinsics JSON."""

import re
from pathlib import Path

import numpy as np

from pyvox.data.readers import poses, text
from pyvox.data.readers.folder import COLOR, DEPTH, NUMBER, Folder
from pyvox.data.readers.lens import VGA, Lens
from pyvox.data.readers.scan import Scan, mentions_depth, no_poses, numbered_shots
from pyvox.errors import InputError

_COLOR_FOLDERS = ("image", "color", "rgb")


def matches(folder: Folder) -> bool:
    return any(name in folder for name in _COLOR_FOLDERS) and bool(folder.matching(r"depth|.*traj.*\.log"))


def scan(folder: Folder) -> Scan:
    trajectory = _trajectory(folder)
    labels, matrices = _entries(trajectory)
    color_folder = next((name for name in _COLOR_FOLDERS if name in folder), "images")
    colors = (folder / color_folder).numbered(NUMBER + COLOR)
    depths = (folder / "depth").numbered(NUMBER + DEPTH)
    by_frame = poses.assign(matrices, [*colors, *depths], trajectory, labels)
    lens, scale, problem = None, 1000.0, ""
    try:
        lens, scale = _camera(folder)
    except InputError as error:  # The caller may give intrinsics instead.
        problem = str(error)
    shots = numbered_shots(by_frame, colors, depths, lens)
    return Scan(shots, depth_scale=scale, has_depth=mentions_depth(folder), why_no_lens=problem)


def _camera(folder: Folder) -> tuple[Lens, float]:
    """The lens and depth units per metre. The default serves only if no file so much as looks like intrinsics."""
    named = folder.matching(r".*intrinsic.*\.(?:json|txt)|camera.*\.json|k\.txt")
    lenses, scale = {}, 1000.0
    for path in folder.matching(r".*\.(?:json|txt)"):
        content = text.read_text(path) if path.suffix.lower() == ".json" else ""
        if (path in named or "intrinsic_matrix" in content) and '"extrinsic"' not in content:
            lenses[Lens.from_file(path)] = path.name
            if content:  # Open3D's RealSense reader states the unit here: 4000 for an L515.
                scale = text.positive(text.json_object(path), "depth_scale", path, scale)
    if len(lenses) > 1:
        raise InputError(f"{' and '.join(lenses.values())} hold different intrinsics")
    return next(iter(lenses), Lens.pinhole(525, 525, 319.5, 239.5, "Redwood's default", VGA)), scale


def _trajectory(folder: Folder) -> Path:
    # Open3D's reconstruction system writes its result to scene/, and odometry.log beside it is a draft.
    if final := folder.file("trajectory.log") or folder.file("scene/trajectory.log"):
        return final
    logs = [path for path in folder.matching(r".*\.log") if _starts_with_numbers(path)]
    if not logs:
        raise no_poses(folder.path, "there is no .log trajectory")
    if len(logs) > 1:
        names = ", ".join(path.name for path in logs)
        raise InputError(f"{folder.path} has several trajectories ({names}); name one trajectory.log")
    return logs[0]


def _starts_with_numbers(path: Path) -> bool:
    return re.fullmatch(r"[-+\d.,;\s]+", next(text.lines(path), ("", ""))[1]) is not None


def _entries(path: Path) -> tuple[list[int], np.ndarray]:
    """Each entry is a line of three integers, the first its frame, and then the four rows of a pose."""
    labels, rows = [], []
    for position, (where, content) in enumerate(text.lines(path)):
        if position % 5:
            rows.append(text.numbers(content, where, 4))
        else:
            labels.append(int(text.field({"frame": text.numbers(content, where, 3)[0]}, "frame", where)))
    if not labels:
        raise no_poses(path.parent, f"{path.name} is empty")
    if len(rows) != 4 * len(labels):
        raise InputError(f"{path} is truncated: its last pose has {len(rows) % 4} of 4 rows")
    return labels, np.reshape(rows, (-1, 4, 4))
