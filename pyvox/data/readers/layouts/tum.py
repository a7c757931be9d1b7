"""TUM RGB-D: rgb.txt, depth.txt and groundtruth.txt, each on its own clock."""

import re
from pathlib import Path

import numpy as np

from pyvox.data.frames import Skipped
from pyvox.data.readers import poses, text
from pyvox.data.readers.folder import Folder
from pyvox.data.readers.lens import VGA, Lens
from pyvox.data.readers.scan import Scan, Shot, no_poses
from pyvox.errors import InputError

MAX_GAP = 0.02  # Seconds between a colour image and its depth or pose, as in the benchmark's own tools.
_CAMERAS = {
    "1": (517.3, 516.5, 318.6, 255.3),
    "2": (520.9, 521.0, 325.1, 249.7),
    "3": (535.4, 539.2, 320.1, 247.6),
}


def matches(folder: Folder) -> bool:
    return "rgb.txt" in folder or "groundtruth.txt" in folder


def scan(folder: Folder) -> Scan:
    trajectory, rgb_list, depth_list = map(folder.file, ("groundtruth.txt", "rgb.txt", "depth.txt"))
    if rgb_list is None or depth_list is None:
        raise InputError(f"{folder.path} lacks {'depth.txt' if rgb_list else 'rgb.txt'}")
    if trajectory is None or not len(rows := text.table(trajectory, 8)):
        raise no_poses(folder.path, "groundtruth.txt is missing or empty")
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    matrices = poses.from_quaternions(rows[:, 1:])
    (color_times, colors), (depth_times, depths) = _listed(rgb_list), _listed(depth_list)
    lens = _lens(folder, [rgb_list, depth_list, trajectory])

    # Each must be the other's nearest, so that a frame whose partner is missing cannot take its neighbour's.
    depth_of, color_of = _nearest(color_times, depth_times), _nearest(depth_times, color_times)
    shots, paired = [], set()
    for position, pose_row in enumerate(_nearest(color_times, rows[:, 0])):
        partner, depth = depth_of[position], None
        if partner >= 0 and color_of[partner] == position:
            depth = folder.file(depths[partner])
            paired.add(partner)
        pose = matrices[pose_row] if pose_row >= 0 else f"no pose within {MAX_GAP} s"
        shots.append(Shot(f"{color_times[position]:.6f}", pose, folder.file(colors[position]), depth, lens))
    unpaired = [time for position, time in enumerate(depth_times) if position not in paired]
    return Scan(
        shots,
        depth_scale=5000,
        why_no_lens="neither the folder's name nor the lists' headers name the camera (freiburg1, 2 or 3)",
        skipped=[Skipped(f"{time:.6f}", "no colour image") for time in unpaired],
    )


def _listed(path: Path) -> tuple[np.ndarray, list[str]]:
    """Times, in order, and their files."""
    files = {}
    for where, content in text.lines(path):
        time, *name = re.split(f"[{text.SEPARATORS}]+", content.lstrip(text.SEPARATORS), maxsplit=1)
        if not name:
            raise InputError(f"{where}: expected a time and a file name")
        if re.match(rf"\d+[{text.SEPARATORS}]", name[0]):
            raise InputError(f"{where}: write the time with a decimal point")
        files[text.field({"time": time}, "time", where)] = name[0].strip('"')
    if not files:
        raise InputError(f"{path} lists no images")
    return np.array(sorted(files)), [files[time] for time in sorted(files)]


def _nearest(times: np.ndarray, others: np.ndarray) -> list[int]:
    """For each time, the position of the nearest among the sorted others, or -1 if it is too far."""
    after = np.searchsorted(others, times).clip(max=len(others) - 1)
    before = (after - 1).clip(min=0)
    nearest = np.where(np.abs(others[after] - times) < np.abs(others[before] - times), after, before)
    return np.where(np.abs(others[nearest] - times) <= MAX_GAP + 1e-6, nearest, -1).tolist()


def _lens(folder: Folder, lists: list[Path]) -> Lens | None:
    headers = [line for path in lists for line in text.read_text(path).split("\n", 9)[:9] if "#" in line]
    for clue in [*headers, *(above.path.resolve().name for above in folder.upwards(1))]:
        if match := re.search(r"(?<![a-z])(?:freiburg|fr)_?([123])(?!\d)", clue.lower()):
            return Lens.pinhole(*_CAMERAS[match[1]], f"TUM's freiburg{match[1]}", VGA)
    return None
