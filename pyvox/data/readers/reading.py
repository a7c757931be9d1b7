"""`read`: from a folder to checked frames."""

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from numbers import Integral, Real
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames, Skipped
from pyvox.data.readers import images, layouts, poses, text, video
from pyvox.data.readers.decode import Decoder
from pyvox.data.readers.lens import OFF_CENTRE, Lens, same_shape
from pyvox.data.readers.limits import check_frames, check_pixels
from pyvox.data.readers.scan import Scan, Shot, VideoFrame, no_poses
from pyvox.data.readers.stored import StoredFrames
from pyvox.data.readers.units import check_positions, check_units
from pyvox.data.resample import Size
from pyvox.errors import InputError


class SkippedFramesWarning(UserWarning):
    """Some frames of a recording were left out; `Frames.skipped` lists them."""


def read(
    path: str | os.PathLike[str],
    size: Sequence[int] | None = None,
    *,
    start: int | None = None,
    stop: int | None = None,
    stride: int = 1,
    layout: str | None = None,
    intrinsics: ArrayLike | str | os.PathLike[str] | None = None,
    depth_scale: float | None = None,
    min_confidence: int | None = None,
) -> Frames:
    """Read a posed RGB-D recording. Pixels are decoded when `color`, `depth` or `chunks` asks for them.

    Args:
        path: the recording's folder.
        size: (height, width); by default that of the depth images. Resizing never crops.
        start, stop, stride: the same as `read(path)[start:stop:stride]`.
        layout: one of `LAYOUTS`; by default recognised from the files.
        intrinsics: (fx, fy, cx, cy), a 3×3 matrix or a file with one, for the images as they are stored.
            It replaces the recording's intrinsics and distortion.
        depth_scale: stored depth units per metre; 1000 for millimetres.
        min_confidence: for phone scans, keep depth of at least this confidence: 0, 1 (default) or 2.

    Raises:
        InputError: with the file and the cause.
    """
    _check_options(size, start, stop, stride, depth_scale, min_confidence)
    root, scan = layouts.find(Path(path).expanduser(), layout)
    usable, skipped = _usable(root, scan)
    shots = usable[start:stop:stride]
    if not shots:
        raise InputError(
            f"{root} has {len(usable)} usable frames, and none from start={start} to stop={stop}"
        )
    for shot in shots:
        for file in (shot.color, shot.depth, shot.confidence):
            if isinstance(file, Path):
                images.check_complete(file)

    color_size, depth_size = _stored_size(shots[0].color), _stored_size(shots[0].depth)
    shots = _with_lenses(root, shots, scan, _given_lens(intrinsics), color_size, depth_size)
    scale = scan.depth_scale if depth_scale is None else depth_scale
    confidence = scan.min_confidence if min_confidence is None else min_confidence
    decoder = Decoder(root.absolute(), shots[0], color_size, depth_size, scale, scan.depth_kind, confidence)
    cameras = _cameras(shots, (int(size[0]), int(size[1])) if size is not None else depth_size or color_size)
    check_positions(root, cameras)
    if scan.has_depth:
        check_units(
            decoder, shots, cameras, trust_scale=depth_scale is not None, trust_poses=layout is not None
        )
    if skipped:
        examples = "; ".join(map(str, skipped[:3])) + ("; ..." if len(skipped) > 3 else "")
        message = f"{root}: left out {len(skipped)} of {len(skipped) + len(usable)} frames ({examples})"
        warnings.warn(message, SkippedFramesWarning, stacklevel=2)
    return StoredFrames(decoder, shots, cameras, skipped)


def _check_options(
    size: Sequence[int] | None,
    start: object,
    stop: object,
    stride: int,
    scale: float | None,
    confidence: object,
) -> None:
    if size is not None:
        if np.shape(size) != (2,) or not all(isinstance(side, Integral) and side > 0 for side in size):
            raise InputError(f"size must be (height, width) in whole pixels, got {size}")
        check_pixels("size", int(size[0]), int(size[1]))
    if not all(end is None or isinstance(end, Integral) for end in (start, stop)):
        raise InputError(f"start and stop must be whole numbers, got {start} and {stop}")
    if not isinstance(stride, Integral) or stride < 1:
        raise InputError(f"stride must be a whole number of at least 1, got {stride}")
    if scale is not None and not (isinstance(scale, Real) and 0 < scale < math.inf):
        raise InputError(f"depth_scale must be a positive number of units per metre, got {scale}")
    if confidence not in (None, 0, 1, 2):
        raise InputError(f"min_confidence must be 0, 1 or 2, got {confidence}")


def _usable(root: Path, scan: Scan) -> tuple[list[Shot], list[Skipped]]:
    """The shots that have a pose and all their files, and why the others are left out."""
    check_frames(root, len(scan.shots))
    if not any(shot.color or shot.depth for shot in scan.shots):
        raise InputError(f"{root} has no images that are named as its layout requires")
    usable, skipped, posed = [], list(scan.skipped), False
    for shot in scan.shots:
        reason = poses.fault(shot.pose)
        posed = posed or reason is None
        reason = reason or ("no colour image" if scan.has_color and not shot.color else None)
        reason = reason or ("no depth image" if scan.has_depth and not shot.depth else None)
        if reason:
            skipped.append(Skipped(shot.name, reason))
        else:
            usable.append(shot)
    if not posed:
        raise no_poses(root, f"none is usable (frame {skipped[0]})")
    if not usable:
        raise InputError(f"{root} has no frame with colour, depth and a pose (frame {skipped[0]})")
    return usable, skipped


def _stored_size(source: Path | VideoFrame | None) -> Size | None:
    if isinstance(source, VideoFrame):
        return video.read_size(source.path)
    return images.read_size(source) if source else None


def _given_lens(intrinsics: ArrayLike | str | os.PathLike[str] | None) -> Lens | None:
    if intrinsics is None:
        return None
    if isinstance(intrinsics, str | os.PathLike):
        return Lens.from_file(Path(intrinsics).expanduser())
    values = text.array(intrinsics.tolist() if hasattr(intrinsics, "tolist") else intrinsics, "intrinsics")
    if values.shape == (4,):
        fx, fy, cx, cy = values
        return Lens.pinhole(fx, fy, cx, cy, "the intrinsics option")
    if values.shape != (3, 3):
        raise InputError(
            f"intrinsics must be (fx, fy, cx, cy) or a 3×3 matrix, got shape {list(values.shape)}"
        )
    return Lens.of(values, "the intrinsics option")


def _with_lenses(
    root: Path, shots: list[Shot], scan: Scan, given: Lens | None, color: Size | None, depth: Size | None
) -> list[Shot]:
    """Give each shot a colour and a depth lens that know their image size, and check that they fit."""
    stored = [size for size in (color, depth) if size]

    @cache
    def sized(lens: Lens, *sizes: Size) -> Lens:
        size = lens.likeliest_size([*sizes, *scan.usual_sizes])
        if not (lens.size or given) and lens.off_centre(size) > OFF_CENTRE:
            raise InputError(
                f"{lens.origin}: the principal point does not fit images of {sizes[0][0]}×{sizes[0][1]}. "
                "If they were resized or cropped, give intrinsics=(fx, fy, cx, cy) as they are now"
            )
        return lens.sized(size)

    result = []
    for shot in shots:
        lens = given or shot.lens
        if lens is None:
            raise InputError(f"{root}: {scan.why_no_lens}; give intrinsics=(fx, fy, cx, cy)")
        if shot.depth_lens and depth and not given:
            lens, depth_lens = sized(lens, stored[0]), sized(shot.depth_lens, depth)
        else:
            lens = depth_lens = sized(lens, *stored)
        result.append(replace(shot, lens=lens, depth_lens=depth_lens))

    for lens, size in ((result[0].lens, color), (result[0].depth_lens, depth)):
        assert lens and lens.size
        if size and lens.size not in scan.usual_sizes and not same_shape(lens.size, size):
            raise InputError(
                f"{root} has images of {size[0]}×{size[1]}, but the intrinsics ({lens.origin}) are for "
                f"{lens.size[0]}×{lens.size[1]}; give intrinsics=(fx, fy, cx, cy)"
            )
    return result


def _cameras(shots: list[Shot], size: Size | None) -> Cameras:
    assert size is not None
    at_size = cache(lambda lens: lens.at(size))
    matrices = np.stack([at_size(shot.depth_lens) for shot in shots])
    return Cameras(matrices, np.stack([shot.pose for shot in shots]), size)
