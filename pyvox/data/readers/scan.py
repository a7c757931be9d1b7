"""What a layout finds in a folder: files and poses, paired, with no pixel decoded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from pyvox.data.frames import Skipped
from pyvox.data.readers.folder import Folder
from pyvox.data.readers.lens import Lens
from pyvox.errors import InputError


class VideoFrame(NamedTuple):
    path: Path
    time: int  # In the stream's own ticks.
    keyframe: int  # The time of the keyframe that decoding starts from.


@dataclass(frozen=True)
class Shot:
    """One frame. A file that is missing is None; a pose that is missing is the reason why."""

    name: str
    pose: np.ndarray | str  # [4,4] camera-to-world, OpenCV axes, metres
    color: Path | VideoFrame | None
    depth: Path | None
    lens: Lens | None
    depth_lens: Lens | None = None  # If it differs from the colour's.
    confidence: Path | None = None  # Depth counts only where this image is high enough.


@dataclass(frozen=True)
class Scan:
    shots: list[Shot]
    depth_scale: float = 1000.0  # Stored units per metre.
    depth_kind: Literal["planar", "ray"] = "planar"
    has_color: bool = True
    has_depth: bool = True
    min_confidence: int = 1
    why_no_lens: str = ""  # Raised if a shot has no lens and the caller gave none.
    usual_sizes: tuple[tuple[int, int], ...] = ()  # Sizes that intrinsics may be for, besides the images'.
    skipped: list[Skipped] = field(default_factory=list)


def no_poses(path: Path, detail: str) -> InputError:
    return InputError(
        f"{path} has no camera poses: {detail}. pyvox does not track the camera; compute poses first, "
        "for example with Open3D's reconstruction system (RGB-D) or COLMAP (colour only)"
    )


def mentions_depth(folder: Folder) -> bool:
    """Whether depth was recorded. If so, and it is not where the layout keeps it, reading must fail."""
    return bool(folder.matching(".*depth.*"))


def numbered_shots(
    poses: Mapping[int, np.ndarray | str],
    colors: Mapping[int, Path | VideoFrame],
    depths: Mapping[int, Path],
    lens: Lens | None,
    depth_lens: Lens | None = None,
    prefix: str = "",
) -> list[Shot]:
    """Pair by frame number, so that a missing file shifts nothing."""
    return [
        Shot(f"{prefix}{n}", poses.get(n, "no pose"), colors.get(n), depths.get(n), lens, depth_lens)
        for n in sorted({*poses, *colors, *depths})
    ]
