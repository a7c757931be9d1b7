import sys

import numpy as np
import pytest
import torch

from pyvox.data.readers import SkippedFramesWarning, read, video
from pyvox.errors import InputError


@pytest.mark.parametrize(("minimum", "removed"), [(None, 16), (0, 0), (2, 32)])
def test_confidence_removes_depth(record, minimum, removed):
    assert (read(record("stray"), min_confidence=minimum).depth[3] == 0).sum() == removed


@pytest.mark.parametrize("dropped", [0, 2, 5])
def test_a_frame_dropped_from_the_video_shifts_nothing(record, shows_room, dropped):
    with pytest.warns(SkippedFramesWarning, match=f"{dropped}: no colour"):
        frames = read(record("stray", dropped=[dropped]))
    shows_room(frames, [n for n in range(6) if n != dropped])


def test_any_order_and_any_chunks_give_the_same_pixels(record, monkeypatch):
    root = record("stray", count=24, step=0.2)
    whole = read(root).color
    order = [22, 3, 3, 17, 0, 8, 7]
    assert torch.equal(read(root)[order].color, whole[order])
    assert torch.equal(torch.cat([chunk.color for chunk in read(root)[order].chunks(2)]), whole[order])
    opened, start = [], video.Player.__init__
    monkeypatch.setattr(video.Player, "__init__", lambda *arguments: opened.append(start(*arguments)))
    assert torch.equal(torch.cat([chunk.color for chunk in read(root).chunks(5)]), whole)
    assert len(opened) == 1


def test_older_exports_have_one_camera_matrix(record):
    root = record("stray")
    last = read(root).cameras.intrinsics[-1]
    path = root / "odometry.csv"
    path.write_text("\n".join(",".join(line.split(",")[:9]) for line in path.read_text().splitlines()))
    torch.testing.assert_close(read(root).cameras.intrinsics, last.expand(6, 3, 3))


def test_no_depth_mode(record):
    root = record("stray")
    for path in root.glob("*/*.png"):
        path.unlink()
    frames = read(root)
    assert frames.depth is None and frames.color.shape == (6, 3, 144, 192)


def test_lookup_tables_are_undone(record, shows_room):
    def bent(rays, matrix):
        # A gain that grows in step with the radius, to 0.08 at the farthest corner, has a quadratic inverse.
        centre = matrix[:2, 2]
        slope = 0.08 / np.hypot(*np.maximum(centre, (192, 144) - centre))
        seen = np.linalg.norm(rays[..., :2] * matrix.diagonal()[:2], axis=-1, keepdims=True)
        return np.concatenate([rays[..., :2] * 2 / (1 + np.sqrt(1 + 4 * slope * seen)), rays[..., 2:]], -1)

    root = record("stray", rays=bent)
    with pytest.raises(AssertionError):
        shows_room(read(root), coverage=0.8)
    (root / "distortion").mkdir()
    for n in range(6):
        np.linspace(0, 0.08, 42, dtype="<f4").tofile(root / f"distortion/{n:06}.bin")
    shows_room(read(root), coverage=0.8)


def test_a_truncated_video_is_named(record):
    path = record("stray") / "rgb.mp4"
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"rgb\.mp4 is truncated"):
        read(path.parent)


def test_without_pyav_the_message_says_what_to_install(record, monkeypatch):
    root = record("stray")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match="pip install av"):
        read(root)
