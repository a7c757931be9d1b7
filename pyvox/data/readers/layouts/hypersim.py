"""Hypersim: one scene, with poses in _detail/ and HDF5 or JPEG frames in images/."""

from pathlib import Path

import numpy as np

from pyvox.data.frames import OPENGL_TO_OPENCV
from pyvox.data.readers import images, text
from pyvox.data.readers.folder import Folder
from pyvox.data.readers.lens import Lens
from pyvox.data.readers.scan import Scan, Shot, no_poses, numbered_shots
from pyvox.errors import InputError

_PARAMETERS = "metadata_camera_parameters.csv"
_FRAME = r"frame\.(\d+)\."


def matches(folder: Folder) -> bool:
    return "_detail" in folder or bool((folder / "images").matching(r"scene_cam_\d+_\w+"))


def scan(folder: Folder) -> Scan:
    """A scene's trajectories share one world, and are read one after another."""
    cameras = sorted((folder / "_detail").numbered(r"cam_(\d+)").items())
    if not cameras:
        raise no_poses(folder.path, "_detail/cam_NN is missing")
    parameters = _parameters(folder)
    lens, metres = parameters and _lens(*parameters), _metres_per_unit(folder, parameters)
    shots: list[Shot] = []
    for _, camera in cameras:
        preview, final, geometry = (
            folder / "images" / f"scene_{camera.name}_{kind}"
            for kind in ("final_preview", "final_hdf5", "geometry_hdf5")
        )
        colors = (
            preview.numbered(_FRAME + r"tonemap\.jpe?g")
            or preview.numbered(_FRAME + r"color\.jpe?g")
            or final.numbered(_FRAME + r"color\.hdf5")
        )
        depths = geometry.numbered(_FRAME + r"depth_meters\.hdf5")
        if colors or depths:
            # The release leaves some frames out on purpose, so a pose without images is not a loss.
            poses = {
                n: pose for n, pose in enumerate(_poses(Folder(camera), metres)) if n in colors or n in depths
            }
            shots += numbered_shots(poses, colors, depths, lens, prefix=f"{camera.name}/")
    return Scan(
        shots,
        depth_scale=1,
        depth_kind="ray",
        has_color=any(shot.color for shot in shots),
        has_depth=any(shot.depth for shot in shots),
        why_no_lens=f"no {_PARAMETERS} here or above lists this scene. Copy it from contrib/mikeroberts3000 "
        "in the ml-hypersim repository, and keep the folder's name",
    )


def _poses(camera: Folder, metres: float) -> np.ndarray:
    positions, rotations = (
        images.read_array(_pose_file(camera, kind)) for kind in ("positions", "orientations")
    )
    if positions.shape[1:] != (3,) or rotations.shape != (*positions.shape, 3):
        raise InputError(f"{camera.path} must hold N×3 positions and N×3×3 orientations")
    poses = np.tile(np.eye(4), (len(positions), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = rotations, positions.astype(np.float64) * metres
    return poses * OPENGL_TO_OPENCV


def _pose_file(camera: Folder, kind: str) -> Path:
    if path := camera.file(f"camera_keyframe_{kind}.hdf5"):
        return path
    raise no_poses(camera.path, f"camera_keyframe_{kind}.hdf5 is missing")


def _parameters(folder: Folder) -> tuple[str, dict[str, str]] | None:
    """This scene's row in the table of all scenes' cameras."""
    scene = folder.path.resolve().name.lower()
    for above in [folder / "_detail", *folder.upwards(3)]:
        if path := above.file(_PARAMETERS):
            for where, row in text.records(path, "scene_name"):
                if row["scene_name"].lower() == scene:
                    return where, row
    return None


def _lens(where: str, row: dict[str, str]) -> Lens:
    if row.get("camera_physical_distortion") and text.field(row, "camera_physical_distortion", where):
        raise InputError(f"{where}: this scene was rendered with lens distortion, which pyvox cannot undo")
    height, width = (
        max(text.field(row, f"settings_output_img_{side}", where), 1) for side in ("height", "width")
    )
    from_uv = np.array(
        [[text.field(row, f"m_cam_from_uv_{i}{j}", where) for j in range(3)] for i in range(3)]
    )
    to_uv = np.array([[2 / width, 0, 1 / width - 1], [0, -2 / height, 1 - 1 / height], [0, 0, 1]])
    to_ray = np.diag(OPENGL_TO_OPENCV[:3]) @ from_uv @ to_uv
    if not np.linalg.det(to_ray):
        raise InputError(f"{where}: M_cam_from_uv is not invertible")
    return Lens.of(np.linalg.inv(to_ray), where, (int(height), int(width)))


def _metres_per_unit(folder: Folder, parameters: tuple[str, dict[str, str]] | None) -> float:
    if path := folder.file("_detail/metadata_scene.csv"):
        for where, row in text.records(path, "parameter_name", "parameter_value"):
            if row["parameter_name"] == "meters_per_asset_unit":
                return text.field(row, "parameter_value", where)
    if parameters:
        return text.field(parameters[1], "settings_units_info_meters_scale", parameters[0])
    raise InputError(
        f"{folder.path}: neither _detail/metadata_scene.csv nor a {_PARAMETERS} here or above "
        "gives this scene's meters_per_asset_unit"
    )
