import pytest
import torch

import pyvox
from pyvox.data.rooms import SensorModel, generate_scan
from pyvox.errors import InputError
from pyvox.evaluate.metrics import absrel, psnr
from pyvox.model import keyframes
from pyvox.model.checkpoint import save_checkpoint
from pyvox.model.classical import ReprojectAndFill

UNSEEN = 900_000  # Rooms that the shipped model was not trained on.


@pytest.fixture(scope="module")
def scan():
    return generate_scan(UNSEEN, sensor=SensorModel(), path="orbit", speed=0.08)


def scene_of(frames, *args):
    scene = pyvox.Scene(*args)
    scene.add(frames)
    return scene


def same_views(a, b, cameras):
    return all(torch.equal(x, y) for x, y in zip(a.view(cameras), b.view(cameras), strict=True))


def test_it_beats_reproject_and_fill_in_new_rooms():
    ours, theirs = [], []
    for seed in range(UNSEEN, UNSEEN + 12):
        frames = generate_scan(seed, sensor=SensorModel(), indices=[0, 5, 10, 13])
        query = frames[3]
        for scores, model in (
            (ours, scene_of(frames[:3])),
            (theirs, ReprojectAndFill(keyframes.make_keyframes(frames[:3]))),
        ):
            view = model.view(query.cameras)
            scores.append([absrel(view.depth, query.depth), -psnr(view.color, query.color)])
    assert (torch.tensor(ours).mean(0) < torch.tensor(theirs).mean(0)).all()


def test_the_mask_tells_measured_from_guessed(scan):
    half = scan.depth[:1].clone()
    half[..., 80:] = 0
    view = scene_of(pyvox.Frames(scan.color[:1], half, scan.cameras[0], "ray")).view(scan.cameras[0])
    assert view.measured[half > 0].float().mean() > 0.9
    assert not view.measured[..., 81:].any()
    assert view.depth.min() > 0


@pytest.mark.parametrize("size", [(1, 1), (37, 23), (125, 163), (300, 500)])
def test_any_size_and_lens(scan, size):
    truth = generate_scan(UNSEEN, size=size, path="orbit", speed=0.08, fov=50, indices=[6])
    view = scene_of(scan).view(truth.cameras)
    assert view.color.shape == (1, 3, *size)
    assert absrel(view.depth, truth.depth) < 0.08


def test_a_tabletop_far_from_the_origin_is_a_small_room(scan):
    poses = scan.cameras.cam_to_world.clone()
    poses[:, :3, 3] = poses[:, :3, 3] / 16 + 3
    small = pyvox.Frames(
        scan.color, scan.depth / 16, pyvox.Cameras(scan.cameras.intrinsics, poses, scan.size), "ray"
    )
    shrunk, whole = (scene_of(frames[:3]).view(frames.cameras[8]).depth for frames in (small, scan))
    assert absrel(16 * shrunk, whole) < 0.01


def test_a_view_of_nothing_is_all_guessed(scan):
    away = scan.cameras.cam_to_world[0] * torch.tensor([-1, 1, -1, 1])
    view = scene_of(scan[0]).view(pyvox.Cameras(scan.cameras.intrinsics[0], away, scan.size))
    assert not view.measured.any()
    assert 0 < view.depth.min() <= view.depth.max() < 100
    assert view.color.min() > 0


@pytest.mark.parametrize("model", [None, "grid"])
def test_a_saved_scene_goes_on_as_if_unbroken(scan, tmp_path, model, monkeypatch):
    monkeypatch.setattr("pyvox.model.fitted_grid.STEPS", 3)
    monkeypatch.setattr(keyframes, "RECENT", 2)
    first = scene_of(scan[:4], model)
    first.save(tmp_path / "scene")
    resumed = pyvox.Scene.load(tmp_path / "scene")
    assert same_views(first, resumed, scan.cameras[5])
    with torch.inference_mode():
        resumed.add(scan[4])
        resumed.add(scan[5:7])
        assert same_views(scene_of(scan[:7], model), resumed, scan.cameras[8])


def test_the_fitted_grid_is_far_better_than_a_constant(scan):
    frames = scan.resized((32, 40))
    depth, truth = scene_of(frames[::2], "grid").view(frames.cameras[7]).depth, frames.depth[7:8]
    assert absrel(depth, truth) < 0.5 * absrel(truth[truth > 0].median().expand_as(truth), truth)


def test_memory_follows_the_space_covered():
    frames, store = generate_scan(UNSEEN, 120, (32, 40), SensorModel(), path="orbit"), keyframes.Keyframes()
    sizes = []
    for _ in range(3):
        store.add(frames)
        sizes.append(len(store.all()))
    assert sizes[1] == sizes[2] < 120 + keyframes.RECENT


def test_a_long_scan_remembers_its_start():
    frames = generate_scan(UNSEEN + 1, 150, (64, 80), path="walk", speed=0.15)
    assert absrel(scene_of(frames).view(frames.cameras[3]).depth, frames.depth[3:4]) < 0.03


def test_a_blank_frame_adds_nothing_and_frames_are_copied(scan):
    mine = pyvox.Frames(scan.color[:3].clone(), scan.depth[:3].clone(), scan.cameras[:3], "ray")
    scene = scene_of(mine)
    mine.depth.zero_()
    scene.add(mine)
    assert same_views(scene, scene_of(scan[:3]), scan.cameras[4])
    with pytest.raises(InputError, match="empty"):
        scene_of(mine).view(scan.cameras[0])


def test_bad_input_is_named(scan, tmp_path):
    with pytest.raises(InputError, match="empty"):
        pyvox.Scene().view(scan.cameras)
    with pytest.raises(InputError, match="depth"):
        scene_of(pyvox.Frames(scan.color, None, scan.cameras))
    with pytest.raises(TypeError, match="cameras"):
        scene_of(scan[0]).view(scan)
    save_checkpoint(tmp_path / "odd", "scene", {}, {"model": "completion"})
    with pytest.raises(InputError, match="damaged"):
        pyvox.Scene.load(tmp_path / "odd")


def test_sparse_depth_at_a_high_resolution():
    frames = generate_scan(UNSEEN, 2, (480, 640), path="orbit", speed=0.02)
    sparse = torch.zeros_like(frames.depth[:1])
    sparse[:, ::8, ::8] = frames.depth[:1, ::8, ::8]
    scene = scene_of(pyvox.Frames(frames.color[:1], sparse, frames.cameras[0], "ray"))
    assert absrel(scene.view(frames.cameras[0]).depth, frames.depth[:1]) < 0.05


@pytest.mark.parametrize("model", [None, "grid"])
def test_torchs_default_dtype_changes_nothing(model):
    frames = generate_scan(0, frames=4, size=(12, 16))

    def depth():
        scene = pyvox.Scene(model)
        scene.add(frames[:3])
        return scene.view(frames[3].cameras).depth

    expected = depth()
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(depth(), expected, rtol=0.02, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)
