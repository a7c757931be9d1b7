"""Recordings as other exporters write them, and as people cut them down."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from pyvox.data.readers import SkippedFramesWarning, read
from pyvox.errors import InputError


def scale_depth(paths, factor):
    for path in list(paths):
        Image.fromarray(np.array(Image.open(path)) * factor).save(path)


def test_the_default_dtype_makes_no_difference(record):
    root = record("scannet")
    expected = read(root, (24, 32))
    expected = expected.color, expected.depth
    torch.set_default_dtype(torch.float64)
    try:
        frames = read(root, (24, 32))
        torch.testing.assert_close((frames.color, frames.depth), expected, rtol=0, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", ["_info.txt", "info.txt"])
def test_a_sens_export_has_its_own_cameras_and_unit(record, shows_room, name):
    root = record("scannet")
    out = root.with_name("sens")
    out.mkdir()
    for path in root.glob("*/[0-9]*"):
        path.rename(out / f"frame-{int(path.stem):06}.{path.parent.name}{path.suffix}")
    scale_depth(out.glob("*.depth.png"), 2)
    (out / name).write_text(
        "m_versionNumber = 4\nm_sensorName = StructureSensor (calibrated)\nm_colorWidth = 130\n"
        "m_colorHeight = 97\nm_depthWidth = 64\nm_depthHeight = 48\nm_depthShift = 2000\n"
        "m_calibrationColorIntrinsic = 102 0 62 0 0 104 50 0 0 0 1 0 0 0 0 1 \n"
        "m_calibrationDepthIntrinsic = 55 0 32.5 0 0 57 22.75 0 0 0 1 0 0 0 0 1 \n"
    )
    shows_room(read(out))
    (out / name).write_text("m_calibrationColorIntrinsic = 102 0 62")
    with pytest.raises(InputError, match=rf"{name}.*16 numbers"):
        read(out)


def test_open3d_states_a_realsense_unit(record, shows_room):
    root = record("redwood")
    scale_depth(root.glob("depth/*"), 4)
    camera = json.loads((root / "camera.json").read_text())
    (root / "camera.json").write_text(json.dumps(camera | {"depth_scale": 4000.0}))
    shows_room(read(root))


def test_instant_ngp_depth(record, shows_room):
    path = record("nerfstudio", integer_depth_scale=1 / 3000) / "transforms.json"
    path.write_text(path.read_text().replace("depth_file_path", "depth_path"))
    scale_depth(path.parent.glob("depths/*"), 3)
    shows_room(read(path))


def test_absolute_paths_list_each_folder_once(record, shows_room, monkeypatch):
    root = record("nerfstudio")
    path = root / "transforms.json"
    path.write_text(path.read_text().replace("./images", str(root / "images")), encoding="utf-8")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    shows_room(read(root))
    assert listed.count(root / "images") == 1


@pytest.mark.parametrize("maximum", [10_000, 65_535])
def test_a_pgm_keeps_its_unit(record, shows_room, maximum):
    root = record("deepvideomvs")
    for path in list(root.glob("depth/*")):
        pixels = np.array(Image.open(path)).astype(">u2").tobytes()
        path.rename(path.with_suffix(".pgm")).write_bytes(b"P5\n64 48\n%d\n" % maximum + pixels)
    shows_room(read(root))


def renumber(root, numbers):
    """Give the first frames these numbers, or delete them for None, and delete the rest."""
    for kind in ("images", "depth"):
        for position, path in enumerate(sorted((root / kind).iterdir())):
            number = numbers[position] if position < len(numbers) else None
            path.unlink() if number is None else path.rename(path.with_name(f"frame{number}.png"))


@pytest.mark.parametrize("numbers", [[0, 2, 4], [0, 2, 3, 5]])
def test_the_start_of_a_thinned_scan_is_not_paired_by_guess(record, numbers):
    root = record("deepvideomvs", count=10)
    renumber(root, numbers)
    with pytest.raises(InputError, match="10 poses for"):
        read(root)


@pytest.mark.parametrize("numbers", [[0, 1, 2], [0, None, 2, None, 4]])
def test_some_images_of_a_full_list_keep_their_poses(record, shows_room, numbers):
    root = record("deepvideomvs")
    renumber(root, numbers)
    with pytest.warns(SkippedFramesWarning):
        shows_room(read(root), [n for n in numbers if n is not None])


@pytest.mark.parametrize("size", [(128, 96), (48, 36), (40, 30)])
def test_resized_images_with_their_old_matrix_are_refused(record, size):
    root = record("deepvideomvs")
    for path in root.glob("*/*.png"):
        Image.open(path).resize(size, Image.Resampling.NEAREST).save(path)
    with pytest.raises(InputError, match=r"K\.txt.*resized"):
        read(root)


def test_cropped_images_are_read_with_given_intrinsics(record, shows_room):
    root = record("deepvideomvs")
    for path in root.glob("*/*.png"):
        Image.open(path).crop((0, 0, 40, 48)).save(path)
    shows_room(read(root, intrinsics=root / "K.txt"))


def test_normalised_intrinsics_are_named(record):
    with pytest.raises(InputError, match="in pixels"):
        read(record("deepvideomvs"), intrinsics=(0.86, 1.19, 0.5, 0.5))


def test_a_named_layout_is_found_inside_its_archive(record, shows_room):
    shows_room(read(record("tum").parent, layout="tum"))


@pytest.mark.parametrize("layout", ["deepvideomvs", "redwood", "7scenes", "scannet", "replica"])
def test_a_recording_without_depth(record, layout):
    root = record(layout)
    expected = read(root).cameras.cam_to_world
    shutil.rmtree(root / "depth", ignore_errors=True)
    for path in list(root.rglob("*depth*.png")):
        path.unlink()
    for path in list(root.glob("*.log")):
        path.rename(root / "trajectory.log")
    frames = read(root)
    assert frames.depth is None and frames.skipped == () and len(frames.color) == 6
    assert torch.equal(frames.cameras.cam_to_world, expected)


def test_misplaced_depth_is_not_taken_for_none(record):
    root = record("deepvideomvs")
    (root / "depth").rename(root / "depths")
    with pytest.raises(InputError, match="no depth image"):
        read(root)
