"""7-Scenes, 3DMatch and unpacked .sens files: frame-N.color.png, .depth.png and .pose.txt, perhaps under seq-NN/."""

from pathlib import Path

import numpy as np

from pyvox.data.readers import poses, text
from pyvox.data.readers.folder import COLOR, DEPTH, Folder
from pyvox.data.readers.lens import VGA, Lens
from pyvox.data.readers.scan import Scan, Shot, mentions_depth, no_poses, numbered_shots
from pyvox.errors import InputError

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
    sequences, scales = _sequences(folder), set()
    for sequence in sequences:
        lens, depth_lens, scale = _camera(sequence)
        scales.add(scale)
        shots += numbered_shots(
            poses.from_files(sequence.numbered(_FRAME + r"pose\.txt")),
            sequence.numbered(_FRAME + "color" + COLOR),
            sequence.numbered(_FRAME + "depth" + DEPTH),
            lens,
            depth_lens,
            prefix="" if sequence is folder else f"{sequence.path.name}/",
        )
    if shots and all(isinstance(shot.pose, str) and shot.pose == "no pose" for shot in shots):
        raise no_poses(folder.path, "there are no frame-N.pose.txt files")
    if len(scales) > 1:
        raise InputError(f"{folder.path}: the sequences differ in m_depthShift; read them one at a time")
    return Scan(shots, depth_scale=max(scales, default=1000), has_depth=any(map(mentions_depth, sequences)))


def _camera(sequence: Folder) -> tuple[Lens, Lens | None, float]:
    """The colour lens, the depth's if it has its own, and depth units per metre."""
    for path in sequence.matching(r"_?info\.txt"):
        if "m_calibration" in text.read_text(path):
            return _sensor_info(path)
    files = [above.file(name) for above in sequence.upwards(1) for name in _CALIBRATIONS]
    if calibration := next(filter(None, files), None):
        return Lens.from_file(calibration), None, 1000
    return Lens.pinhole(585, 585, 320, 240, "7-Scenes' default", VGA), None, 1000


def _sensor_info(path: Path) -> tuple[Lens, Lens, float]:
    """The `key = value` header of a .sens file, as in ScanNet's C++ export, BundleFusion and 3RScan."""
    entries = (content.partition("=") for _, content in text.lines(path))
    info = {key.strip(): value.strip() for key, _, value in entries}

    def lens(kind: str) -> Lens:
        key = f"m_calibration{kind.title()}Intrinsic"
        matrix = np.reshape(text.numbers(info.get(key, ""), f"{path}, {key}", 16), (4, 4))
        height, width = (int(text.field(info, f"m_{kind}{side}", path)) for side in ("Height", "Width"))
        return Lens.of(matrix[:3, :3], path, (height, width))

    return lens("color"), lens("depth"), text.positive(info, "m_depthShift", path, 1000)
