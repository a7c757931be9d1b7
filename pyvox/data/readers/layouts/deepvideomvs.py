"""DeepVideoMVS: images/, depth/, poses.txt with 16 numbers a line, and K.txt."""

from pyvox.data.readers import poses, text
from pyvox.data.readers.folder import COLOR, DEPTH, NUMBER, Folder
from pyvox.data.readers.lens import Lens
from pyvox.data.readers.scan import Scan, mentions_depth, no_poses, numbered_shots


def matches(folder: Folder) -> bool:
    return "images" in folder and any(name in folder for name in ("poses.txt", "K.txt", "depth"))


def scan(folder: Folder) -> Scan:
    trajectory, calibration = folder.file("poses.txt"), folder.file("K.txt")
    if trajectory is None or not len(rows := text.table(trajectory, 16)):
        raise no_poses(folder.path, "poses.txt is missing or empty")
    colors, depths = (folder / "images").numbered(NUMBER + COLOR), (folder / "depth").numbered(NUMBER + DEPTH)
    by_frame = poses.assign(rows.reshape(-1, 4, 4), [*colors, *depths], trajectory)
    lens = Lens.from_file(calibration) if calibration else None
    shots = numbered_shots(by_frame, colors, depths, lens)
    return Scan(shots, has_depth=mentions_depth(folder), why_no_lens="K.txt is missing")
