import numpy as np
import pytest
import torch

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames, Skipped
from pyvox.errors import InputError


def cameras(count=4):
    poses = torch.eye(4).repeat(count, 1, 1)
    poses[:, 0, 3] = torch.arange(count)
    return Cameras([[40.0, 0, 23.5], [0, 40, 17.5], [0, 0, 1]], poses, (36, 48))


COLOR = torch.rand(4, 3, 36, 48, generator=torch.Generator().manual_seed(0))
DEPTH = torch.arange(1.0, 5)[:, None, None].repeat(1, 36, 48)


@pytest.fixture
def frames():
    return Frames(COLOR, DEPTH, cameras(), "ray", names="abcd", skipped=[Skipped("e", "no pose")])


def test_numpy_channel_last_bytes_planar_depth_and_opengl_poses():
    pixels = (COLOR * 255).round().byte().permute(0, 2, 3, 1).numpy()[..., ::-1]
    frames = Frames(pixels, DEPTH.double().numpy(), cameras(), "planar", axes="opengl")
    torch.testing.assert_close(frames.color, COLOR.flip(1), atol=0.002, rtol=0)
    points = frames.cameras.unproject(frames.depth)
    torch.testing.assert_close(points[..., 2], -DEPTH)
    assert (points[:, 0, :, 1] > 0).all()  # The top row looks up, which is +y.


def test_unusable_depth_becomes_zero_and_the_input_is_untouched():
    depth = DEPTH.clone()
    depth[0, 0, :4] = torch.tensor([torch.nan, torch.inf, -torch.inf, -1])
    frames = Frames(COLOR, depth, cameras(), "planar")
    assert (frames.depth == 0).sum() == 4 and frames.resized((50, 70)).depth.isfinite().all()
    assert depth[0, 0, 0].isnan()


def test_colour_and_depth_may_differ_in_size():
    assert Frames(COLOR, DEPTH[:, ::2, ::2], cameras(), "ray").depth.equal(DEPTH)
    assert Frames(COLOR[..., ::2, ::2], DEPTH, cameras(), "ray").color.shape == COLOR.shape


@pytest.mark.parametrize(
    ("color", "depth", "kind", "message"),
    [
        (COLOR, DEPTH, None, "depth_kind"),
        (COLOR * 255, None, None, "0..1"),
        (COLOR * torch.nan, None, None, "0..1"),
        (COLOR[:3], None, None, r"\[4,3,H,W\]"),
        (COLOR, DEPTH[:, None], "ray", r"\[4,H,W\]"),
        (COLOR, DEPTH.numpy().astype(np.uint16), "planar", "metres"),
        (COLOR, DEPTH * 1000, "planar", "millimetres"),
        (COLOR[..., :20], DEPTH[..., :20], "ray", "cameras.resized"),
    ],
)
def test_bad_input_is_named(color, depth, kind, message):
    with pytest.raises(InputError, match=message):
        Frames(color, depth, cameras(), kind)


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (-1, [3]),
        (np.int64(1), [1]),
        (torch.tensor(2), [2]),
        (slice(1, None, 2), [1, 3]),
        (slice(None, None, -1), [3, 2, 1, 0]),
        ([2, -4, 2], [2, 0, 2]),
        (range(2), [0, 1]),
        (torch.tensor([True, False, False, True]), [0, 3]),
        ([], []),
    ],
)
def test_indexing_keeps_everything_together(frames, index, expected):
    chosen = frames[index]
    assert chosen.names == tuple("abcd"[n] for n in expected) and chosen.skipped == frames.skipped
    assert chosen.color.equal(COLOR[expected]) and chosen.depth.equal(DEPTH[expected])
    assert chosen.cameras.centers[:, 0].tolist() == expected


@pytest.mark.parametrize("index", [4, -5, [0, 4]])
def test_an_index_out_of_range(frames, index):
    with pytest.raises(IndexError):
        frames[index]


def test_chunks_and_single_frames_join_up_again(frames):
    assert [len(chunk) for chunk in frames.chunks(3)] == [3, 1]
    for parts in (list(frames), list(frames.chunks(3))):
        joined = Frames.cat(parts)
        assert joined.color.equal(COLOR) and joined.depth.equal(DEPTH)
        assert (joined.names, joined.skipped) == (frames.names, frames.skipped)


def test_joining_with_frames_that_have_no_depth(frames):
    bare = Frames(COLOR, None, cameras())
    assert Frames.cat([bare, bare]).depth is None
    assert Frames.cat([frames, bare]).depth.equal(torch.cat([DEPTH, 0 * DEPTH]))


@pytest.mark.parametrize("size", [(9, 12), (17, 31), (80, 100)])
def test_resizing_blends_neither_edges_nor_holes(size):
    depth = torch.randint(3, (4, 36, 48), generator=torch.Generator().manual_seed(0)).float()
    assert Frames(COLOR, depth, cameras(), "ray").resized(size).depth.unique().tolist() == [0, 1, 2]


@pytest.mark.parametrize("size", [(9, 12), (17, 31)])
def test_resizing_leaves_a_slanted_plane_where_it_was(size):
    normal = torch.tensor([0.2, 0.1, 1.0])
    depth = 2 / (cameras(1).rays()[1] @ normal)
    small = Frames(COLOR[:1], depth, cameras(1), "ray").resized(size)
    assert (small.cameras.unproject(small.depth) @ normal - 2).abs().max() < 1e-3


def test_big_endian_depth_is_read_and_transposed_depth_refused():
    cameras, color = Cameras(np.eye(3), np.eye(4), (4, 6)), torch.zeros(1, 3, 4, 6)
    assert (Frames(color, np.full((1, 4, 6), 2, ">f4"), cameras, "ray").depth == 2).all()
    with pytest.raises(InputError, match="transposed"):
        Frames(color, torch.ones(1, 6, 4), cameras, "ray")
