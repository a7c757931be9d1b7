"""ScanNet's export: color/N.jpg, depth/N.png, pose/N.txt and intrinsic/."""

from pyvox.data.readers import poses
from pyvox.data.readers.folder import COLOR, DEPTH, NUMBER, Folder
from pyvox.data.readers.lens import VGA, Lens
from pyvox.data.readers.scan import Scan, mentions_depth, no_poses, numbered_shots


def matches(folder: Folder) -> bool:
    return "color" in folder and ("pose" in folder or "intrinsic" in folder)


def scan(folder: Folder) -> Scan:
    pose_files = (folder / "pose").numbered(NUMBER + r"\.txt")
    if not pose_files:
        raise no_poses(folder.path, "pose/ is missing or empty")
    color_lens, depth_lens = (_lens(folder, kind) for kind in ("color", "depth"))
    shots = numbered_shots(
        poses.from_files(pose_files),
        (folder / "color").numbered(NUMBER + COLOR),
        (folder / "depth").numbered(NUMBER + DEPTH),
        color_lens if depth_lens else None,
        depth_lens,
    )
    # The exporter can resize the images, but always writes the sensors' own intrinsics.
    missing = f"intrinsic/intrinsic_{'depth' if color_lens else 'color'}.txt is missing"
    return Scan(shots, has_depth=mentions_depth(folder), why_no_lens=missing, usual_sizes=((968, 1296), VGA))


def _lens(folder: Folder, kind: str) -> Lens | None:
    path = folder.file(f"intrinsic/intrinsic_{kind}.txt") or folder.file(f"intrinsics_{kind}.txt")
    return Lens.from_file(path) if path else None
