import json

import numpy as np
import pytest
import torch

from pyvox.data.datasets import GeneratedRooms, ScanFolder, open_dataset
from pyvox.data.rooms import SensorModel, generate_scan
from pyvox.errors import InputError

SIZE = (24, 32)


def test_rooms_load_with_the_sensor_and_score_without_it():
    rooms = GeneratedRooms(2, first=5, frames=6, size=SIZE, sensor=SensorModel())
    assert list(rooms) == ["room-000005", "room-000006"]
    assert rooms.length("room-000006") == len(rooms["room-000006"]) == 6
    sensed, exact = generate_scan(6, 6, SIZE, SensorModel()), generate_scan(6, 6, SIZE)
    torch.testing.assert_close(rooms.load("room-000006", [1, 4]).depth, sensed[[1, 4]].depth)
    assert torch.equal(rooms.truth("room-000006", [1, 4]).depth, exact[[1, 4]].depth)
    assert json.loads(json.dumps(rooms.describe()))["sensor"]["far"] == 6


@pytest.mark.parametrize("count", [3, 4, 7, 32, 101])
@pytest.mark.parametrize("shares", [{}, {"a": 100, "b": 1, "c": 1}, {"a": 1, "b": 2}])
def test_splits_share_out_whole_scenes(count, shares):
    rooms = GeneratedRooms(count)
    splits = rooms.split(**shares)
    assert sorted(name for part in splits.values() for name in part) == list(rooms)
    shares = shares or {"train": 3, "dev": 1, "test": 1}
    for split, share in shares.items():
        assert len(splits[split]) >= 1
        assert abs(len(splits[split]) - count * share / sum(shares.values())) < 2


def test_splits_follow_their_seed():
    first, again, other = (GeneratedRooms(32).split(train=24, dev=8, seed=seed)["dev"] for seed in (0, 0, 1))
    assert len(first) == 8
    assert first.names == again.names != other.names


def test_a_folder_of_scans_is_a_data_set(tmp_path, save_room):
    kitchen = save_room(tmp_path / "flat 1" / "küche", 0, 5)
    for name in ("hall", ".trash/old", "__MACOSX/hall"):
        save_room(tmp_path / name, 1, 3)
    (tmp_path / "notes").mkdir()
    scans = open_dataset(tmp_path, size=SIZE)
    assert {name: scans.length(name) for name in scans} == {"flat 1/küche": 5, "hall": 3}
    assert (scans.load("flat 1/küche", [3, 1]).depth - kitchen[[3, 1]].depth).abs().max() < 0.002
    assert ScanFolder(tmp_path / "hall", size=None, stride=2)["hall"].depth.shape == (2, *SIZE)
    assert str(tmp_path) not in json.dumps(scans.describe())
    with pytest.raises(InputError, match="no scene named 'attic'"):
        scans["attic"]


def test_without_a_path_the_data_set_is_generated():
    assert open_dataset(None, rooms=3, size=SIZE, frames=2)["room-000002"].color.shape == (2, 3, *SIZE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: GeneratedRooms(0), "1 to 1,000,000 rooms"),
        (lambda _: GeneratedRooms(10**9), "1 to 1,000,000 rooms"),
        (lambda _: GeneratedRooms(2)["attic"], "no scene named 'attic'"),
        (lambda _: GeneratedRooms(2).subset(["room-000002"]), "no scene named"),
        (lambda _: GeneratedRooms(2).split(), "need 3 scenes; found 2"),
        (lambda _: GeneratedRooms(9).split(train=1, dev=0), "above 0"),
        (lambda folder: ScanFolder(folder / "absent"), "not a folder"),
        (ScanFolder, "layout"),
    ],
)
def test_bad_input_is_refused(tmp_path, call, message):
    with pytest.raises(InputError, match=message):
        call(tmp_path)


def test_any_reader_option_is_described_as_json(tmp_path, save_room):
    save_room(tmp_path, 0, 2)
    described = ScanFolder(tmp_path, size=np.array(SIZE), intrinsics=tmp_path / "K.txt").describe()
    assert json.loads(json.dumps(described)).items() >= {"size": [24, 32], "intrinsics": "K.txt"}.items()
