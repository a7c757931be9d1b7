"""A camera path with some of its frames marked."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from pyvox.cameras import Cameras
from pyvox.report import plots

_MOST_LABELS = 40


def camera_path(cameras: Cameras, marks: Mapping[str, Sequence[int]]) -> Figure:
    """The path in the plane of its two widest directions. Marked frames show their number and heading."""
    poses = cameras.cam_to_world.double().cpu().numpy()
    centers, headings = poses[:, :3, 3] - poses[:, :3, 3].mean(0), poses[:, :3, 2]
    # The headings decide the plane where the path does not: on a straight line, or on a tripod.
    plane = np.linalg.eigh(centers.T @ centers + 0.01 * headings.T @ headings).eigenvectors[:, [2, 1]]
    if np.cross(*plane.T) @ poses[:, :3, 1].mean(0) > 0:  # Look from above the cameras, not from below.
        plane[:, 1] *= -1
    centers, headings = centers @ plane, headings @ plane
    arrow = 0.12 * max(np.ptp(centers, axis=0).max(), 0.1)

    figure, axes = plots.figure(size=(7.5, 5))
    axes.plot(*centers.T, ".-", color=plots.PALETTE[-1], linewidth=1, markersize=3, label="camera path")
    axes.plot(*centers[0], "s", color=plots.PALETTE[-1], markersize=11, fillstyle="none", label="start")
    for (label, frames), color in zip(marks.items(), plots.PALETTE, strict=False):
        if not (frames := list(frames)):
            continue
        at, towards = centers[frames], arrow * headings[frames]
        axes.plot(*at.T, "o", color=color, markersize=7, label=plots.literal(label))
        axes.quiver(*at.T, *towards.T, color=color, angles="xy", scale_units="xy", scale=1, width=0.004)
        axes.update_datalim(at + towards)
        for frame in frames if len(frames) <= _MOST_LABELS else ():
            axes.annotate(str(frame), centers[frame], xytext=(6, 6), textcoords="offset points", color=color)
    axes.set(xlabel="Along the path's widest direction (m)", ylabel="Across it (m)")
    axes.set_aspect("equal", adjustable="datalim")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
