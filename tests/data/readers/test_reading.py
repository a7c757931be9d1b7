import copy
import struct
import threading
import weakref
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

import pyvox
from pyvox.data.readers import images, limits, read
from pyvox.errors import InputError


@pytest.fixture
def root(record):
    return record("deepvideomvs")


@pytest.fixture
def decoded(monkeypatch):
    """The names of the colour files that are decoded from now on."""
    names, read_color = [], images.read_color
    monkeypatch.setattr(
        images, "read_color", lambda path, size: names.append(path.stem) or read_color(path, size)
    )
    return names


def change_depth(root, change, pattern="*"):
    for path in root.glob(f"depth/{pattern}.png"):
        Image.fromarray(change(np.array(Image.open(path)))).save(path)


def test_only_the_selected_frames_are_decoded_and_only_once(root, decoded):
    frames = pyvox.read(root)
    chosen = frames[1:].resized((24, 32)).to("cpu")[[0, 3]]
    assert isinstance(chosen, pyvox.Frames) and chosen.names == ("9", "15") and chosen.has_depth
    assert chosen.depth.shape == (2, 24, 32) and decoded == []
    assert chosen.color is chosen.color
    assert torch.equal(chosen[1].color[0], chosen.color[1])
    assert sorted(decoded) == ["00009", "00015"]


def test_chunks_stream_and_keep_nothing(root, decoded):
    frames = read(root)
    chunks = frames.chunks(4)
    first = weakref.ref(next(chunks).color)
    assert len(decoded) == 4
    last = next(chunks)
    assert first() is None and last.names == frames.names[4:]
    assert torch.equal(last.depth, frames.depth[4:]) and torch.equal(last.color, frames.color[4:])


def test_frames_are_decoded_side_by_side(root, monkeypatch):
    expected = read(root).color
    together, read_color = threading.Barrier(3, timeout=20), images.read_color
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(images, "read_color", lambda *given: (together.wait(), read_color(*given))[1])
    assert torch.equal(read(root).color, expected)


def test_frames_survive_a_copy_and_a_change_of_directory(root, monkeypatch, shows_room):
    monkeypatch.chdir(root)
    frames = copy.deepcopy(read("."))
    monkeypatch.chdir(root.parent)
    shows_room(frames)
    assert frames[:0].color.shape == (0, 3, 48, 64) and frames[[]].depth.shape == (0, 48, 64)


def test_intrinsics_can_be_given(root, shows_room):
    path = (root / "K.txt").rename(root / "mine.txt")
    with pytest.raises(InputError, match=r"K\.txt is missing"):
        read(root)
    for given in ((55, 57, 32.5, 22.75), np.loadtxt(path), torch.tensor(np.loadtxt(path)), path):
        shows_room(read(root, intrinsics=given))


@pytest.mark.parametrize("colour_intrinsics", [False, True])
def test_one_matrix_serves_colour_and_depth_of_two_sizes(root, shows_room, colour_intrinsics):
    for path in root.glob("images/*"):
        Image.open(path).resize((128, 96), Image.Resampling.BILINEAR).save(path)
    if colour_intrinsics:
        (root / "K.txt").write_text("110 0 65.5\n0 114 46\n0 0 1")
    shows_room(read(root))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("550 0 320\n0 570 240\n0 0 1", "does not fit images of 48×64"),
        ("55 0 0\n0 57 0\n32 24 1", "transposed"),
        ("55,0 0,0 32,5\n0,0 57,0 22,75\n0,0 0,0 1,0", "3×3 matrix, but has 18"),
        ("0 " * 9, "invertible"),
        ("fx 55", "line 1: 'fx' is not a number"),
    ],
)
def test_bad_intrinsics_are_named(root, content, message):
    (root / "K.txt").write_text(content)
    with pytest.raises(InputError, match=rf"K\.txt.*{message}"):
        read(root)


def test_transposed_poses_are_named(root):
    np.savetxt(
        root / "poses.txt", np.loadtxt(root / "poses.txt").reshape(-1, 4, 4).swapaxes(1, 2).reshape(-1, 16)
    )
    with pytest.raises(InputError, match="transposed"):
        read(root)


@pytest.mark.parametrize("share", [0, 0.01, 0.6])
@pytest.mark.parametrize("name", ["color/00018.jpg", "depth/00030.png"])
def test_a_truncated_image_is_named_at_once(record, name, share):
    root = record("redwood")
    content = (root / name).read_bytes()
    (root / name).write_bytes(content[: int(len(content) * share)])
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        read(root)


def test_bytes_after_an_image_do_no_harm(root, shows_room):
    path = root / "images/00009.png"
    path.write_bytes(path.read_bytes() + bytes(100))
    shows_room(read(root))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda depth: (depth // 20).astype(np.uint8), "8-bit"),
        (lambda depth: np.dstack([depth // 20] * 3).astype(np.uint8), "8-bit"),
        (lambda depth: depth // 1000, "wrong unit.*metres, give depth_scale=1$"),
        (lambda depth: depth // 10, "wrong unit.*depth_scale=100$"),
        (lambda depth: depth * 5, "wrong unit.*depth_scale=5000$"),
    ],
)
def test_wrong_depth_is_named_at_once(root, change, message):
    change_depth(root, change)
    with pytest.raises(InputError, match=rf"00007\.png.*{message}"):
        read(root)


def test_depth_scale_can_be_given(root, shows_room):
    change_depth(root, lambda depth: depth * 5)
    shows_room(read(root, depth_scale=5000))
    with pytest.raises(InputError, match="wrong unit"):
        read(root, depth_scale=1)


def test_constant_depth_is_not_mistaken_for_another_unit(root):
    change_depth(root, lambda depth: np.full_like(depth, 1500))
    frames = read(root)
    torch.testing.assert_close(frames.cameras.to_planar_depth(frames.depth), torch.full((6, 48, 64), 1.5))


def test_float_arrays_in_metres(root, shows_room):
    for path in root.glob("depth/*"):
        np.save(path.with_suffix(".npy"), np.array(Image.open(path)) / 1000)
        path.unlink()
    with pytest.raises(InputError, match=r"depth_scale=1$"):
        read(root)
    shows_room(read(root, depth_scale=1))


@pytest.mark.parametrize(
    ("change", "message"), [(lambda depth: depth // 1000, "wrong unit"), (lambda depth: depth[:40], "40×64")]
)
def test_one_odd_frame_is_named(root, change, message):
    change_depth(root, change, "00013")
    with pytest.raises(InputError, match=rf"00013\.png.*{message}"):
        list(read(root).chunks(2))


def test_a_frame_without_any_depth_is_kept(root):
    change_depth(root, np.zeros_like, "00007")
    assert read(root).depth.flatten(1).any(1).tolist() == [False] + [True] * 5


def test_two_files_for_one_frame_are_refused(root):
    (root / "images/9.jpg").write_bytes((root / "images/00009.png").read_bytes())
    with pytest.raises(InputError, match="both frame 9"):
        read(root)


def test_what_is_not_a_scan(record, tmp_path):
    root = record("tum")
    record("replica")
    (tmp_path / "empty").mkdir()
    for path, message in [
        (tmp_path / "absent", "does not exist"),
        (root / "rgb.txt", "is a file"),
        (tmp_path / "empty", "unknown layout"),
        (root.parent, "holds 2 recordings"),
    ]:
        with pytest.raises(InputError, match=message):
            read(path)


@pytest.mark.parametrize(
    "options",
    [
        {"size": (10**5, 10**5)},
        {"size": (0, 4)},
        {"size": 128},
        {"stride": 0},
        {"start": 6},
        {"stop": 1.5},
        {"layout": "kitti"},
        {"depth_scale": float("nan")},
        {"intrinsics": (1, 2, 3)},
        {"min_confidence": 3},
    ],
)
def test_bad_options_are_named(root, options):
    with pytest.raises(InputError, match=next(iter(options))):
        read(root, **options)


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_an_absurd_image_is_refused_from_its_header(root, side):
    path = root / "images/00007.png"
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match=r"00007\.png.*64,000,000"):
        read(root)


def test_more_than_fits_in_memory_is_refused_but_can_be_selected_from(root):
    frames = read(root, (6000, 8000))[[0] * 20_000]
    with pytest.raises(InputError, match="chunks"):
        _ = frames.color
    assert frames[:2].resized((6, 8)).color.shape == (2, 3, 6, 8)


def test_too_many_frames_are_refused(root, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FRAMES", 5)
    with pytest.raises(InputError, match="the limit is 5"):
        read(root)
