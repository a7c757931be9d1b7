"""Building camera poses, and deciding which frame each belongs to."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pyvox.data.readers import text
from pyvox.errors import InputError


def from_quaternions(rows: np.ndarray) -> np.ndarray:
    """[N,7] as x y z qx qy qz qw, to [N,4,4]. A row without a unit quaternion becomes NaN."""
    from scipy.spatial.transform import Rotation

    poses = np.full((len(rows), 4, 4), np.nan)
    known = np.abs(np.linalg.norm(rows[:, 3:], axis=1) - 1) < 0.05
    if known.any():
        poses[known] = np.eye(4)
        poses[known, :3, :3] = Rotation.from_quat(rows[known, 3:]).as_matrix()
        poses[known, :3, 3] = rows[known, :3]
    return poses


def from_files(files: dict[int, Path]) -> dict[int, np.ndarray | str]:
    """A pose a file. One that cannot be read costs only its own frame."""
    poses: dict[int, np.ndarray | str] = {}
    for number, path in files.items():
        try:
            poses[number] = text.matrix(path, 4)
        except InputError as error:
            poses[number] = str(error)
    return poses


def fault(pose: np.ndarray | str) -> str | None:
    """Why a pose is unusable, if it is."""
    if isinstance(pose, str):
        return pose
    rotation = pose[:3, :3]
    if not (np.abs(pose).max() < 1e12 and rotation.any()):
        return "the pose is lost"
    if np.abs(pose[3] - (0, 0, 0, 1)).max() > 1e-3:
        return "the pose does not end in the row 0 0 0 1; is it transposed?"
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > 0.02 or np.linalg.det(rotation) < 0:
        return "the pose is not a rotation and a translation"
    return None


def assign(
    poses: Iterable[np.ndarray], frames: Iterable[int], path: Path, labels: Sequence[int] | None = None
) -> dict[int, np.ndarray]:
    """Give a list of poses their frame numbers, or refuse where a gap could shift them.

    `labels` are numbers that the file gives its poses, which may or may not be the images' numbers.
    """
    rows, numbers = list(poses), sorted(set(frames))
    if not numbers:
        return {}
    owners = _owners(len(rows), numbers, labels)
    if owners is None:
        raise InputError(
            f"{path} has {len(rows)} poses for {len(numbers)} frames, and their numbers do not show which "
            "belong together; restore what is missing, or write a lost pose as nan"
        )
    return dict(zip(owners, rows, strict=True))


def _owners(count: int, numbers: list[int], labels: Sequence[int] | None) -> Sequence[int] | None:
    shared = 0
    if labels is not None and len(set(labels)) == count:
        shared = len(set(labels) & set(numbers))
    if count == len(numbers):
        if labels is not None and 2 * shared > count:
            # Labels that merely count from elsewhere differ from the numbers by a constant.
            offsets = {label - number for label, number in zip(labels, numbers, strict=True)}
            return labels if len(offsets) > 1 else numbers
        return numbers
    if shared == min(count, len(numbers)):
        return labels
    step = math.gcd(*(number - numbers[0] for number in numbers)) or 1
    if (numbers[-1] - numbers[0]) // step + 1 == count:
        return range(numbers[0], numbers[-1] + 1, step)
    # Frames 0, 6, 12 are those lines of a full list, or the first three of a thinned one. Only images
    # without gaps, or that reach the list's end, rule out the second.
    widest = np.diff(numbers).max(initial=1)
    if numbers[0] == 0 and numbers[-1] < count and (widest == 1 or count <= numbers[-1] + widest):
        return range(count)
    return None
