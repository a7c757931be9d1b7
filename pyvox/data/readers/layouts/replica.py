"""Replica as exported for iMAP and NICE-SLAM: results/frameN.jpg, results/depthN.png and traj.txt."""

from pyvox.data.readers import poses, text
from pyvox.data.readers.folder import COLOR, DEPTH, Folder
from pyvox.data.readers.lens import Lens
from pyvox.data.readers.scan import Scan, mentions_depth, no_poses, numbered_shots
from pyvox.errors import InputError

_CAMERA = {"fx": 600, "fy": 600, "cx": 599.5, "cy": 339.5, "h": 680, "w": 1200, "scale": 6553.5}


def matches(folder: Folder) -> bool:
    return bool((folder / "results").matching(r"frame\d+" + COLOR))


def scan(folder: Folder) -> Scan:
    trajectory = folder.file("traj.txt")
    if trajectory is None or not len(rows := text.table(trajectory, 16)):
        raise no_poses(folder.path, "traj.txt is missing or empty")
    results = folder / "results"
    colors, depths = results.numbered(r"frame(\d+)" + COLOR), results.numbered(r"depth(\d+)" + DEPTH)
    frames = [*colors, *depths]
    # Line N is frame N, but if lines are missing nothing says which.
    labels = range(len(rows)) if max(frames, default=0) < len(rows) else None
    by_frame = poses.assign(rows.reshape(-1, 4, 4), frames, trajectory, labels)

    path = next(filter(None, (above.file("cam_params.json") for above in folder.upwards(1))), None)
    camera, origin = (text.json_object(path).get("camera"), path) if path else (_CAMERA, "Replica's default")
    if not isinstance(camera, dict):
        raise InputError(f'{path} lacks "camera"')
    fx, fy, cx, cy, height, width = (text.field(camera, key, origin) for key in list(_CAMERA)[:6])
    scale = text.positive(camera, "scale", origin)
    lens = Lens.pinhole(fx, fy, cx, cy, origin, (int(height), int(width)))
    has_depth = mentions_depth(folder) or mentions_depth(results)
    return Scan(numbered_shots(by_frame, colors, depths, lens), depth_scale=scale, has_depth=has_depth)
