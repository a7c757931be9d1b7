import shutil

import numpy as np
import pytest
from PIL import Image

from pyvox.data.datasets import GeneratedRooms, ScanFolder
from pyvox.data.episodes import EpisodeConfig
from pyvox.data.manifest import Manifest
from pyvox.data.rooms import SensorModel
from pyvox.errors import InputError


@pytest.fixture(scope="module")
def manifest():
    return Manifest.build(GeneratedRooms(3).split())


def test_a_manifest_fixes_splits_and_episodes(manifest, tmp_path):
    manifest.save(tmp_path / "manifest.json")
    loaded = Manifest.load(tmp_path / "manifest.json")
    assert loaded == manifest == Manifest.build(GeneratedRooms(3).split())
    loaded.verify(GeneratedRooms(3))
    for split, rooms in GeneratedRooms(3).split().items():
        assert loaded.scenes(split) == list(rooms)
        loaded.verify(rooms, split)
    assert Manifest.build(GeneratedRooms(3).split(), seed=1).digest != manifest.digest


@pytest.mark.parametrize(
    "options", [{"size": (64, 80)}, {"sensor": SensorModel()}, {"speed": 0.3}, {"frames": 8}]
)
def test_other_rooms_are_caught(manifest, options):
    with pytest.raises(InputError, match="has changed"):
        manifest.verify(GeneratedRooms(3, **options))


def test_a_missing_scene_or_split_is_named(manifest):
    with pytest.raises(InputError, match="room-000002 is in the manifest but not"):
        manifest.verify(GeneratedRooms(2))
    with pytest.raises(InputError, match="no split named 'val'"):
        manifest.verify(GeneratedRooms(3), "val")


@pytest.mark.parametrize("part", ["images", "depth", "poses"])
def test_hashes_catch_a_changed_frame(tmp_path, save_room, part):
    save_room(tmp_path / "first" / "hall", 0)
    manifest = Manifest.build({"test": ScanFolder(tmp_path / "first", size=None)})
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    manifest.verify(ScanFolder(moved, size=None))
    if part == "poses":
        poses = np.loadtxt(moved / "hall/poses.txt")
        poses[13, 3] += 0.002
        np.savetxt(moved / "hall/poses.txt", poses)
    else:
        pixels = np.array(Image.open(moved / "hall" / part / "00013.png"))
        pixels[5, 5] ^= 2
        Image.fromarray(pixels).save(moved / "hall" / part / "00013.png")
    with pytest.raises(InputError, match="hall has changed"):
        manifest.verify(ScanFolder(moved, size=None))


def test_no_scene_is_in_two_splits(tmp_path, save_room):
    with pytest.raises(InputError, match="in two splits"):
        Manifest.build({"train": GeneratedRooms(2), "test": GeneratedRooms(2, first=1)})
    save_room(tmp_path / "hall", 0)
    shutil.copytree(tmp_path / "hall", tmp_path / "hall copy")
    with pytest.raises(InputError, match="hold the same frames"):
        Manifest.build(ScanFolder(tmp_path, size=None).split(train=1, test=1))


def test_a_short_scan_is_refused():
    with pytest.raises(InputError, match="has 16 frames"):
        Manifest.build({"test": GeneratedRooms(1)}, EpisodeConfig(stride=2))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_saving_it_again_on_windows_changes_nothing(manifest, tmp_path, encoding):
    path = tmp_path / "manifest.json"
    manifest.save(path)
    path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert Manifest.load(path) == manifest


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace("room-000001", "room-000009"), "changed after it was written"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "not pyvox-manifest 1"),
        (lambda text: text.replace('"hashes"', '"hash"'), "lacks 'hashes'"),
        (lambda text: text[:200], "line"),
        (lambda text: "[]", ""),
    ],
)
def test_a_damaged_manifest_is_refused(manifest, tmp_path, edit, message):
    path = tmp_path / "manifest.json"
    manifest.save(path)
    path.write_text(edit(path.read_text("utf-8")), "utf-8")
    with pytest.raises(InputError, match=f"manifest.json: .*{message}"):
        Manifest.load(path)
