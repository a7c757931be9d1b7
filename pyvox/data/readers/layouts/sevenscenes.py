"""7-Scenes and 3DMatch: frame-N.color.png, .depth.png and .pose.txt, perhaps under seq-NN/."""

from pyvox.data.readers import poses
from pyvox.data.readers.folder import COLOR, DEPTH, Folder
from pyvox.data.readers.lens import VGA, Lens
from pyvox.data.readers.scan import Scan, Shot, no_poses, numbered_shots

_FRAME = r"frame-(\d+)\."
_CALIBRATIONS = ("camera-intrinsics.txt", "intrinsics.K.txt")


def _sequences(folder: Folder) -> list[Folder]:
    inside = [folder / path.name for _, path in sorted(folder.numbered(r"seq-(\d+)").items())]
    return [sequence for sequence in (folder, *inside) if sequence.matching(_FRAME + "(?:color|depth).*")]


def matches(folder: Folder) -> bool:
    return bool(_sequences(folder))


def scan(folder: Folder) -> Scan:
    """A scene's sequences share one world, and are read one after another."""
    shots: list[Shot] = []
    for sequence in _sequences(folder):
        files = [above.file(name) for above in sequence.upwards(1) for name in _CALIBRATIONS]
        calibration = next(filter(None, files), None)
        default = Lens.pinhole(585, 585, 320, 240, "7-Scenes' default", VGA)
        shots += numbered_shots(
            poses.from_files(sequence.numbered(_FRAME + r"pose\.txt")),
            sequence.numbered(_FRAME + "color" + COLOR),
            sequence.numbered(_FRAME + "depth" + DEPTH),
            Lens.from_file(calibration) if calibration else default,
            prefix="" if sequence is folder else f"{sequence.path.name}/",
        )
    if shots and all(isinstance(shot.pose, str) and shot.pose == "no pose" for shot in shots):
        raise no_poses(folder.path, "there are no frame-N.pose.txt files")
    return Scan(shots)
