import numpy as np
import pytest
import torch
import trimesh

import pyvox
from pyvox.data.rooms import generate_scan
from pyvox.model import surfaces
from pyvox.model.completion.clues import Surroundings
from pyvox.model.keyframes import make_keyframes


@pytest.fixture(scope="module")
def wall():
    """A red wall, 2.01 m ahead."""
    cameras = pyvox.Cameras([[80, 0, 39.5], [0, 80, 31.5], [0, 0, 1]], torch.eye(4), (64, 80))
    color = torch.tensor([1.0, 0, 0])[:, None, None].expand(1, 3, 64, 80)
    return make_keyframes(pyvox.Frames(color, torch.full((1, 64, 80), 2.01), cameras, "planar"))


def test_a_wall_becomes_one_flat_sheet_that_faces_the_camera(wall, tmp_path):
    surfaces.mesh(wall).save(tmp_path / "mesh.ply")
    mesh = trimesh.load(tmp_path / "mesh.ply", process=False)
    assert np.abs(mesh.vertices[:, 2] - 2.01).max() < 0.01
    assert mesh.area == pytest.approx(79 * 63 * (2.01 / 80) ** 2, rel=0.08)
    assert (mesh.face_normals[:, 2] < -0.8).all()
    assert mesh.euler_number == 1
    assert (mesh.visual.vertex_colors[:, :3] == [255, 0, 0]).all()


def test_a_point_cloud_holds_each_place_once(wall, tmp_path):
    surfaces.point_cloud(wall * 3).save(tmp_path / "points.ply")
    cloud = trimesh.load(tmp_path / "points.ply")
    assert len(cloud.vertices) == 64 * 80
    assert np.allclose(cloud.vertices[:, 2], 2.01)
    assert (cloud.colors[:, :3] == [255, 0, 0]).all()


def test_the_plane_of_a_wall(wall):
    planes = Surroundings(wall).planes
    assert planes.shares.tolist() == pytest.approx([1] + [0] * 7, abs=1e-4)
    assert planes.normals[0].tolist() == pytest.approx([0, 0, -1], abs=1e-3)
    assert planes.up.tolist() == pytest.approx([0, -1, 0], abs=1e-3)


def test_mirrored_clues_are_those_of_the_mirrored_scene():
    frames, flip = generate_scan(1, 3, (32, 40), fov=70), torch.tensor([-1, 1, 1, 1])
    cameras = pyvox.Cameras(
        frames.cameras.intrinsics, flip[:, None] * frames.cameras.cam_to_world * flip, frames.size
    )
    mirror = pyvox.Frames(frames.color.flip(-1), frames.depth.flip(-1), cameras, "ray")
    ours, theirs = (Surroundings(make_keyframes(f[:2])).clues(f.cameras[2]) for f in (frames, mirror))
    assert (ours.mirrored().subpixels.isnan() == theirs.subpixels.isnan()).float().mean() > 0.999
    assert (ours.mirrored().filled - theirs.filled).abs().mean() < 1e-3
