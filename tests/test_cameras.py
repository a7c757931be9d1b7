import numpy as np
import pytest
import torch

from pyvox import Cameras
from tests.ops.oracle import ring_cameras

LENS = [[2.0, 0, 1], [0, 2, 1], [0, 0, 1]]


def test_rays_of_a_turned_camera():
    pose = np.array([[0, 0, 1, 5], [0, 1, 0, 6], [-1, 0, 0, 7], [0, 0, 0, 1.0]])
    origins, directions = Cameras(LENS, pose, (3, 4)).rays()
    assert origins.shape == directions.shape == (1, 3, 4, 3)
    assert origins[0, 2, 3].tolist() == [5, 6, 7]
    assert directions[0, 1, 1].tolist() == [1, 0, 0]
    assert directions[0, 1, 3].tolist() == pytest.approx([0.5**0.5, 0, -(0.5**0.5)])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("scale", [1, -3])
def test_project_undoes_unproject_for_any_invertible_lens(seed, scale):
    torch.manual_seed(seed)
    ring = ring_cameras(1, (5, 7)).to(torch.float64)
    cameras = Cameras(scale * ring.intrinsics, ring.cam_to_world, ring.size)
    depth = 1 + torch.rand(1, 5, 7, dtype=torch.float64)
    points = cameras.unproject(depth)
    pixels, distance, valid = cameras.project(points.view(-1, 3))
    grid = torch.cartesian_prod(torch.arange(5), torch.arange(7)).flip(-1)
    torch.testing.assert_close(pixels[0], grid.double())
    torch.testing.assert_close(distance.view_as(depth), depth)
    assert valid.view(5, 7)[1:-1, 1:-1].all()
    along_axis = (points - cameras.centers) @ cameras.cam_to_world[0, :3, 2]
    torch.testing.assert_close(cameras.to_planar_depth(depth), along_axis, atol=1e-6, rtol=0)
    torch.testing.assert_close(cameras.to_ray_depth(cameras.to_planar_depth(depth)), depth)


def test_resizing_keeps_the_field_of_view():
    cameras = ring_cameras(2, (4, 6))
    torch.testing.assert_close(cameras.resized((12, 30)).rays()[1][:, 1::3, 2::5], cameras.rays()[1])


def test_indexing_keeps_the_view_axis():
    cameras = ring_cameras(4)
    assert [len(cameras[index]) for index in (0, -1, np.int64(2), slice(1, 3), [3, 0, 0], [])] == [
        1,
        1,
        1,
        2,
        3,
        0,
    ]
    assert torch.equal(Cameras.cat([cameras[3], cameras[0]]).centers, cameras[[3, 0]].centers)
    assert Cameras.stack([cameras, cameras])[1].shape == (4,)


def test_autocast_does_not_round_the_geometry():
    cameras = ring_cameras(2)
    with torch.autocast("cpu", torch.bfloat16):
        directions = cameras.rays()[1]
    assert torch.equal(directions, cameras.rays()[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"intrinsics": torch.eye(4)}, "intrinsics"),
        ({"intrinsics": torch.zeros(3, 3)}, "intrinsics.*invertible"),
        ({"intrinsics": torch.eye(3).repeat(3, 1, 1)}, "intrinsics"),
        ({"cam_to_world": torch.eye(4)[:3]}, "cam_to_world"),
        ({"cam_to_world": torch.full((2, 4, 4), -torch.inf)}, "cam_to_world.*finite"),
        ({"cam_to_world": torch.eye(4) + torch.eye(4).roll(3, 0).tril()}, "transposed"),
        ({"size": (0, 4)}, "size"),
        ({"size": 4}, "size"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        Cameras(**{"intrinsics": LENS, "cam_to_world": torch.eye(4).repeat(2, 1, 1), "size": (3, 4)} | change)


def test_poses_as_people_hold_them():
    poses = ring_cameras(3).cam_to_world
    for given in (list(poses.flip(0)), poses.numpy()[::-1], list(poses.numpy()[::-1])):
        assert torch.equal(Cameras(LENS, given, (3, 4)).cam_to_world, poses.flip(0))


def test_ambiguous_indices_and_points_are_refused():
    with pytest.raises(TypeError, match="one axis at a time"):
        ring_cameras(2, batch=(2,))[0, 1]
    for points in (torch.ones(5, 1), torch.ones(2, 4, 4, 3)):
        with pytest.raises(ValueError, match="points"):
            ring_cameras(2).project(points)
