import json
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.optimize import newton

from pyvox.data.readers import LAYOUTS, SkippedFramesWarning, is_scan, read
from pyvox.errors import InputError


def test_each_layout_shows_the_room(record, layout, shows_room):
    root = record(layout)
    assert layout in LAYOUTS and is_scan(root) and not is_scan(root.parent)
    frames = read(root)
    assert frames.skipped == ()
    assert frames.color.dtype == frames.depth.dtype == torch.float32
    shows_room(frames)
    shows_room(read(root, layout=layout, start=1, stop=5, stride=2), [1, 3])
    shows_room(read(root.parent))  # As an archive unpacks.


@pytest.mark.parametrize("size", [(21, 40), (75, 100)])
def test_resizing_keeps_the_geometry(record, layout, shows_room, size):
    frames = read(record(layout), size)
    assert frames.color.shape == (6, 3, *size)
    shows_room(frames, color_error=0.015)


def test_a_folder_as_people_leave_it(record, layout):
    root = record(layout)
    clean = read(root)
    expected = clean.color, clean.depth, clean.cameras.intrinsics, clean.cameras.cam_to_world
    for position, path in enumerate(sorted(root.parent.rglob("*.*"))):
        if path.suffix in (".txt", ".log", ".csv", ".json"):
            content = path.read_text()
            if path.suffix in (".txt", ".log"):
                content = re.sub(r"(?<=\d)[ \t]", ",\t"[position % 2], content)
            if path.suffix != ".json":
                content = "# saved by hand\n\n" + content.replace("\n", "  \n\n", 2)
            path.write_text(content, encoding="utf-8-sig", newline="\r\n")
        (path.parent / f"._{path.name}").write_bytes(b"\0\5\26\7")
        for junk in (".DS_Store", "Thumbs.db"):
            (path.parent / junk).write_bytes(b"\0\0\0\1")
        unpadded = path.stem if layout == "tum" else re.sub(r"(?<!\d)0+(?=\d)", "", path.stem)
        path.rename(path.with_name(unpadded + path.suffix.upper()))
    messy = read(root)
    found = messy.color, messy.depth, messy.cameras.intrinsics, messy.cameras.cam_to_world
    assert all(map(torch.equal, found, expected))


def files_of(root, kind):
    """A recording's depth or colour files, in order."""
    images = [path for path in root.rglob("*") if path.suffix in (".png", ".jpg") or "meters" in path.name]
    chosen = [path for path in images if ("depth" in str(path.relative_to(root))) == (kind == "depth")]
    return sorted(chosen, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(12), str(path)))


@pytest.mark.parametrize("lost", [0, 2, 5])
@pytest.mark.parametrize("kind", ["color", "depth"])
def test_a_missing_partner_shifts_nothing(record, layout, shows_room, kind, lost):
    root = record(layout)
    files_of(root, kind)[lost].unlink()  # For a video, the confidence map.
    with pytest.warns(SkippedFramesWarning, match="left out 1 of 6"):
        frames = read(root)
    assert re.fullmatch("no (colour image|depth image|confidence map)", frames.skipped[0].reason)
    shows_room(frames, [n for n in range(6) if n != lost])


@pytest.mark.parametrize("layout", ["deepvideomvs", "redwood", "replica", "scannet", "tum"])
def test_a_frame_with_neither_image_shifts_nothing(record, layout, shows_room):
    root = record(layout)
    for kind in ("color", "depth"):
        files_of(root, kind)[2].unlink()
    with pytest.warns(SkippedFramesWarning):
        shows_room(read(root), [0, 1, 3, 4, 5])


def replace_line(path, number, *content):
    lines = path.read_text().splitlines()
    lines[number : number + 1] = content
    path.write_text("\n".join(lines))


LOSE_POSE = {
    "deepvideomvs": lambda root: replace_line(root / "poses.txt", 2, "nan " * 16),
    "redwood": lambda root: [replace_line(root / "scan.log", 10) for _ in range(5)],
    "tum": lambda root: replace_line(root / "groundtruth.txt", 3),
    "7scenes": lambda root: (root / "seq-01/frame-000002.pose.txt").write_text(""),
    "scannet": lambda root: (root / "pose/8.txt").write_text("-inf -inf -inf -1.#INF\n" * 4),
    "replica": lambda root: replace_line(root / "traj.txt", 2, "0 " * 16),
    "stray": lambda root: replace_line(root / "odometry.csv", 3, "500.03, 000002" + ", nan" * 7),
}


@pytest.mark.parametrize("layout", LOSE_POSE)
def test_a_lost_pose_is_left_out_and_reported(record, layout, shows_room):
    root = record(layout)
    LOSE_POSE[layout](root)
    with pytest.warns(SkippedFramesWarning, match="pose"):
        frames = read(root)
    assert len(frames.skipped) == 1 and frames[1:].skipped == frames.skipped
    shows_room(frames, [0, 1, 3, 4, 5])


@pytest.mark.parametrize(("layout", "name"), [("deepvideomvs", "poses.txt"), ("replica", "traj.txt")])
def test_a_deleted_line_of_unnumbered_poses_is_refused(record, layout, name):
    root = record(layout)
    replace_line(root / name, 2)
    with pytest.raises(InputError, match=f"{name} has 5 poses for 6 frames"):
        read(root)


@pytest.mark.parametrize("label", [lambda n: n, lambda n: n + 1, lambda n: 6 * n + 6, lambda n: 0])
def test_log_headers_need_not_be_the_file_numbers(record, shows_room, label):
    root = record("redwood")
    for n in range(6):
        replace_line(root / "scan.log", 5 * n, f"{label(n)} {label(n)} 6")
    (root / "run.log").write_text("INFO started\n")
    shows_room(read(root))


POSE_FILES = {
    "deepvideomvs": "poses.txt",
    "redwood": "*.log",
    "tum": "groundtruth.txt",
    "7scenes": "*/*.pose.txt",
    "scannet": "pose/*",
    "replica": "traj.txt",
    "nerfstudio": "transforms.json",
    "hypersim": "_detail/cam_00/*",
    "stray": "odometry.csv",
}


def test_no_poses_names_a_tool(record, layout):
    root = record(layout)
    for path in root.glob(POSE_FILES[layout]):
        path.unlink()
    with pytest.raises(InputError, match=r"no camera poses.*Open3D.*COLMAP"):
        read(root)


@pytest.mark.parametrize(
    ("layout", "name", "expected"),
    [
        ("redwood", "camera.json", (52.5, 31.5, 23.5)),
        ("7scenes", "camera-intrinsics.txt", (58.5, 31.55, 23.55)),
    ],
)
def test_default_intrinsics_follow_the_image_size(record, layout, name, expected):
    root = record(layout)
    (root / name).unlink()
    focal, cx, cy = expected
    np.testing.assert_allclose(read(root).cameras.intrinsics[0], [[focal, 0, cx], [0, focal, cy], [0, 0, 1]])


def test_one_sequence_finds_the_intrinsics_above_it(record, shows_room):
    shows_room(read(record("7scenes") / "seq-02"), [4, 5])


def test_65535_is_no_depth(record):
    root = record("7scenes")
    path = root / "seq-01/frame-000000.depth.png"
    depth = np.array(Image.open(path))
    depth[:10] = 65535
    Image.fromarray(depth).save(path)
    assert (read(root).depth[0] == 0).sum() == 640
    assert read(root, (20, 30)).depth.max() < 5


def test_tum_camera_comes_from_headers_or_folder(record, shows_room):
    root = record("tum")
    for path in root.glob("*.txt"):
        replace_line(path, 0)
    with pytest.raises(InputError, match=r"freiburg1, 2 or 3.*intrinsics="):
        read(root)
    shows_room(read(root.rename(root.with_name("fr2_desk"))))


def test_scannet_exported_at_another_size(record, shows_room):
    root = record("scannet")
    full_size = np.array([[10, 0, 4.5, 0], [0, 10, 4.5, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    path = root / "intrinsic/intrinsic_depth.txt"
    np.savetxt(path, full_size @ np.loadtxt(path))
    shows_room(read(root))


def edit_frames(root, edit):
    path = root / "transforms.json"
    content = json.loads(path.read_text())
    for frame in content["frames"]:
        edit(frame)
    path.write_text(json.dumps(content))


def test_nerfstudio_frames_override_shared_intrinsics_and_need_no_depth(record):
    root = record("nerfstudio")
    edit_frames(root, lambda frame: frame.update(fl_x=40 + len(frame["file_path"]), depth_file_path=None))
    frames = read(root / "transforms.json")
    assert frames.depth is None and not frames.has_depth and next(frames.chunks(2)).depth is None
    assert frames.cameras.intrinsics[:, 0, 0].tolist() == [60, 60, 60, 61, 61, 61]


def test_nerfstudio_masks_remove_depth(record):
    root = record("nerfstudio")
    Image.fromarray(np.tile(np.uint8([0] * 32 + [255] * 96), (96, 1))).save(root / "mask.png")
    edit_frames(root, lambda frame: frame.update(mask_path="mask.png"))
    assert ((read(root).depth > 0) == (torch.arange(64) >= 16)).all()


def test_radial_and_tangential_distortion_is_undone(record, shows_room, lens_rays):
    k1, k2, p1, p2 = 0.15, -0.05, 0.02, -0.015
    x, y = seen_x, seen_y = lens_rays[..., 0], lens_rays[..., 1]
    for _ in range(30):
        square = x * x + y * y
        radial = 1 + k1 * square + k2 * square**2
        x, y = (
            (seen_x - 2 * p1 * x * y - p2 * (square + 2 * x * x)) / radial,
            (seen_y - p1 * (square + 2 * y * y) - 2 * p2 * x * y) / radial,
        )
    root = record("nerfstudio", rays=np.stack([x, y, np.ones_like(x)], -1), k1=k1, k2=k2, p1=p1, p2=p2)
    shows_room(read(root), coverage=0.85, color_error=0.004)
    shows_room(read(root, (24, 32)), coverage=0.85)
    with pytest.raises(AssertionError):
        shows_room(read(root, intrinsics=(55, 57, 32.5, 22.75)), coverage=0.85, color_error=0.004)


def test_fisheye_distortion_is_undone(record, shows_room, lens_rays):
    seen = np.hypot(lens_rays[..., 0], lens_rays[..., 1])
    angle = newton(lambda angle: angle * (1 + 0.03 * angle**2 + 0.01 * angle**8) - seen, seen)
    lens_rays[..., :2] *= (np.tan(angle) / seen)[..., None]
    root = record("nerfstudio", rays=lens_rays, camera_model="OPENCV_FISHEYE", k1=0.03, k4=0.01)
    shows_room(read(root), color_error=0.004)


def test_other_camera_models_are_refused(record):
    with pytest.raises(InputError, match="EQUIRECTANGULAR"):
        read(record("nerfstudio", camera_model="EQUIRECTANGULAR"))


def test_hypersim_linear_colour_is_tone_mapped(record):
    root = record("hypersim")
    preview = read(root).color[0]
    shutil.rmtree(root)
    color = read(record("hypersim", hdr=True)).color[0]
    brightness = torch.einsum("c,chw->hw", torch.tensor([0.3, 0.59, 0.11]), color**2.2)
    assert brightness.quantile(0.9) ** (1 / 2.2) == pytest.approx(0.8, abs=0.01)
    assert (color / color.mean() - preview / preview.mean()).abs().mean() < 0.02


def test_hypersim_never_guesses_its_camera(record):
    root = record("hypersim")
    (root.parent / "metadata_camera_parameters.csv").unlink()
    with pytest.raises(InputError, match=r"metadata_camera_parameters\.csv"):
        read(root)


@pytest.mark.parametrize("content", ["", '{"fx": 55}'])
def test_unreadable_intrinsics_never_fall_back_to_the_default(record, shows_room, content):
    root = record("redwood")
    (root / "camera.json").write_text(content)
    with pytest.raises(InputError, match=r"camera\.json"):
        read(root)
    shows_room(read(root, intrinsics=(55, 57, 32.5, 22.75)))
