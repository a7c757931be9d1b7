import pytest
import torch

import pyvox
from pyvox.data.rooms import SensorModel, generate_scan
from pyvox.model.floaters import trusted_points, without_floaters
from pyvox.model.keyframes import make_keyframes

PATCH = (slice(20, 30), slice(30, 42))


def facing_a_wall(count, size=(48, 64)):
    poses = torch.eye(4).repeat(count, 1, 1)
    poses[:, 0, 3] = torch.linspace(0, 0.1, count)
    cameras = pyvox.Cameras([[60.0, 0, 31.5], [0, 60, 23.5], [0, 0, 1]], poses, (48, 64)).resized(size)
    return torch.full((count, *size), 3.0), cameras


def frames_of(depth, cameras):
    return pyvox.Frames(torch.zeros(len(depth), 3, *cameras.size), depth, cameras, "planar")


@pytest.mark.parametrize("count", [3, 8, 35])
def test_a_patch_that_one_frame_invents_is_dropped(count):
    depth, cameras = facing_a_wall(count)
    depth[1][PATCH] = 1.5
    kept = without_floaters(make_keyframes(frames_of(depth, cameras)))
    assert torch.equal(torch.stack([frame.depth for frame in kept]) == 0, depth == 1.5)


def test_one_frame_cannot_overrule_another():
    depth, cameras = facing_a_wall(2)
    depth[1][PATCH] = 1.5
    assert trusted_points(make_keyframes(frames_of(depth, cameras))).isfinite().all()


def test_frames_that_lost_a_thing_do_not_deny_it():
    depth, cameras = facing_a_wall(6)
    depth[:, 10:40, 20:50] = 0
    depth[1][PATCH] = 1.5
    assert torch.equal(without_floaters(make_keyframes(frames_of(depth, cameras)))[1].depth > 0, depth[1] > 0)


def test_frames_of_several_sizes_judge_each_other():
    keyframes = []
    for size in [(48, 64), (240, 320), (12, 16), (150, 40)]:
        depth, cameras = facing_a_wall(1, size)
        depth[0][PATCH] = 3 if keyframes else 1.5
        keyframes += make_keyframes(frames_of(depth, cameras))
    assert [int((frame.depth == 0).sum()) for frame in without_floaters(keyframes)] == [120, 0, 0, 0]


@pytest.mark.parametrize("seed", range(4))
def test_true_measurements_stay(seed):
    keyframes = make_keyframes(generate_scan(seed, frames=10, size=(48, 64), sensor=SensorModel()))
    measured = sum(int((frame.depth > 0).sum()) for frame in keyframes)
    assert trusted_points(keyframes)[:, 0].isfinite().sum() > 0.999 * measured


def test_a_scene_does_not_show_the_patch():
    depth, cameras = facing_a_wall(5)
    depth[1][PATCH] = 1.5
    scene = pyvox.Scene()
    scene.add(frames_of(depth, cameras))
    planar = cameras[1].to_planar_depth(scene.view(cameras[1]).depth)
    torch.testing.assert_close(planar, torch.full_like(planar, 3), rtol=0.03, atol=0)
