"""The Stray Scanner app: rgb.mp4, depth/, confidence/ and odometry.csv, whose poses have OpenCV axes."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pyvox.data.readers import poses, text, video
from pyvox.data.readers.folder import DEPTH, NUMBER, Folder
from pyvox.data.readers.lens import Lens
from pyvox.data.readers.scan import Scan, no_poses, numbered_shots
from pyvox.data.resample import Size
from pyvox.errors import InputError

_POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")
_INTRINSICS = ("fx", "fy", "cx", "cy")


@dataclass(frozen=True)
class LookupTable:
    """Apple's lens model: magnifications at even radii, from a centre out to the farthest corner."""

    path: Path
    intrinsics: tuple[float, ...]
    centre: tuple[float, float]
    size: Size

    def __call__(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = np.fromfile(self.path, "<f4", count=min(self.path.stat().st_size // 4, 2**16))
        if not len(table) or not (np.abs(table) < 1).all():
            raise InputError(f"{self.path} is not a lens distortion table")
        fx, _, cx, _, fy, cy = self.intrinsics[:6]
        across, down = x * fx + cx - self.centre[0], y * fy + cy - self.centre[1]
        farthest = math.hypot(
            *(max(at, side - at) for at, side in zip(self.centre, self.size[::-1], strict=True))
        )
        gain = np.interp(np.hypot(across, down), np.linspace(0, farthest, len(table)), table)
        return x + gain * across / fx, y + gain * down / fy


def matches(folder: Folder) -> bool:
    return sum(name in folder for name in ("rgb.mp4", "odometry.csv", "camera_matrix.csv")) >= 2


def scan(folder: Folder) -> Scan:
    odometry, movie, calibration = map(folder.file, ("odometry.csv", "rgb.mp4", "camera_matrix.csv"))
    rows = _rows(odometry) if odometry else {}
    values = [[text.number(row[key] or "nan", where) for key in _POSE] for where, row in rows.values()]
    matrices = poses.from_quaternions(np.reshape(values, (-1, 7)))
    if not np.isfinite(matrices).any():
        raise no_poses(folder.path, "odometry.csv is missing or has none, as in the app's low-res depth mode")
    if movie is None:
        raise InputError(f"{folder.path} lacks rgb.mp4")
    depths, confidences = ((folder / name).numbered(NUMBER + DEPTH) for name in ("depth", "confidence"))
    tables = (folder / "distortion").numbered(NUMBER + r"\.bin")
    colors, size = video.index(movie, max([*rows, *depths]) + 1), video.read_size(movie)

    last_lens = Lens.from_file(calibration) if calibration else None
    shots = numbered_shots(dict(zip(rows, matrices, strict=True)), colors, depths, None)
    for position, shot in enumerate(shots):
        number = int(shot.name)
        if depths and confidences and number not in confidences and shot.depth:
            shots[position] = replace(shot, pose="no confidence map")
        elif number in rows and not poses.fault(shot.pose):
            lens = _lens(*rows[number], last_lens, tables.get(number), size)
            shots[position] = replace(shot, lens=lens, confidence=confidences.get(number))
    missing = "camera_matrix.csv is missing"
    return Scan(shots, has_depth=bool(depths), why_no_lens=missing, usual_sizes=((1440, 1920),))


def _rows(path: Path) -> dict[int, tuple[str, dict[str, str]]]:
    rows = {}
    for position, (where, row) in enumerate(text.records(path, *_POSE)):
        # The app's first version wrote no frame column.
        number = int(text.field(row, "frame", where)) if "frame" in row else position
        if number in rows:
            raise InputError(f"{where}: frame {number} is listed twice")
        rows[number] = where, row
    return rows


def _lens(where: str, row: dict[str, str], lens: Lens | None, table: Path | None, size: Size) -> Lens | None:
    """The phone refocuses as it records, so a frame's own intrinsics come before the last frame's."""
    if row.get("fx"):
        fx, fy, cx, cy = (text.field(row, key, where) for key in _INTRINSICS)
        lens = Lens.pinhole(fx, fy, cx, cy, where)
    if lens is None or table is None:
        return lens
    x, y = (
        text.field(row, key, where) if row.get(key) else principal
        for key, principal in (
            ("distortion_center_x", lens.values[2]),
            ("distortion_center_y", lens.values[5]),
        )
    )
    return replace(lens, distortion=LookupTable(table, lens.values, (x, y), size))
