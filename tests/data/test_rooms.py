import dataclasses
import functools

import numpy as np
import pytest
import torch

import pyvox
from pyvox import native
from pyvox.data.rooms import PATHS, SensorModel, generate_room, generate_scan, plan_cameras, scans
from pyvox.data.rooms.builder import Shape
from pyvox.data.rooms.plan import contains
from pyvox.errors import InputError

SMALL = (24, 30)


def gap(solids, points):
    """A convex function of the point, negative inside the solid. For a box it is the distance."""
    solids = solids.astype(np.float64)
    local = np.einsum("...ij,...j->...i", solids[:, 3:12].reshape(-1, 3, 3), points - solids[:, :3])
    half, shape, parameter = solids[:, 12:15], solids[:, 15], solids[:, 16]
    rounding = np.where(shape == Shape.ROUNDED_BOX, parameter, 0)
    beyond = np.abs(local) - half + rounding[:, None]
    box = np.linalg.norm(beyond.clip(0), axis=-1) + beyond.max(-1).clip(max=0) - rounding
    x, y, z = np.moveaxis(local / half, -1, 0)
    radius = 1 + (parameter - 1) * (z + 1) / 2
    cone = np.maximum((np.hypot(x, y) - radius) * half[:, 0], (np.abs(z) - 1) * half[:, 2])
    ellipsoid = (np.sqrt(x * x + y * y + z * z) - 1) * half.min(-1)
    return np.select([shape == Shape.CONE, shape == Shape.ELLIPSOID], [cone, ellipsoid], box)


@functools.cache
def searched(seed):
    """Cameras, and their depth, normals and shapes by a search along each ray, with no formula for a hit."""
    room, cameras = generate_room(seed), plan_cameras(seed, 16, (19, 27), path="orbit")[::8]
    origins, directions = (part.reshape(-1, 3).numpy() for part in cameras.to(torch.float64).rays())
    offsets = room.solids[:, :3] - origins[:, None]
    along, radii = np.einsum("rsi,ri->rs", offsets, directions), np.linalg.norm(room.solids[:, 12:15], axis=1)
    ray, solid = np.nonzero(((offsets**2).sum(-1) - along**2 < radii**2) & (along > -radii))
    low, high = (along[ray, solid] - radii[solid]).clip(0), along[ray, solid] + radii[solid]

    def at(distance):
        return gap(room.solids[solid], origins[ray] + distance[..., None] * directions[ray])

    for _ in range(20):  # The deepest point.
        middle = (low + high) / 2
        falling = at(middle + 1e-7) < at(middle)
        low, high = np.where(falling, middle, low), np.where(falling, high, middle)
    hit = at(high) < 0
    ray, solid, low, high = ray[hit], solid[hit], np.zeros(hit.sum()), high[hit]
    for _ in range(28):  # The way in.
        middle = (low + high) / 2
        outside = at(middle) > 0
        low, high = np.where(outside, middle, low), np.where(outside, high, middle)
    order = np.lexsort([high, ray])
    first = order[np.unique(ray[order], return_index=True)[1]]
    depth, solids = high[first], room.solids[solid[first]]
    points, steps = origins + depth[:, None] * directions, 1e-6 * np.eye(3)[:, None]
    slopes = (gap(solids, points + steps) - gap(solids, points - steps)).T
    return cameras, depth, slopes / np.linalg.norm(slopes, axis=1, keepdims=True), solids[:, 15]


@pytest.mark.parametrize("instruction_set", native.instruction_sets())
def test_depth_and_normals_match_a_search_along_each_ray(instruction_set):
    errors, shapes = [], []
    for seed in range(4):
        cameras, depth, normals, shape = searched(seed)
        with native.use_instruction_set(instruction_set):
            out = generate_room(seed).render(cameras)
        turned = np.linalg.norm(out.normals.reshape(-1, 3).numpy() - normals, axis=1)
        errors.append([np.abs(out.depth.flatten().numpy() - depth), turned])
        shapes.append(shape)
    (depth_error, normal_error), shapes = np.concatenate(errors, 1), np.concatenate(shapes)
    assert set(shapes) == set(Shape)
    # A ray that grazes an outline or a crease may fall on either side in single precision.
    assert (depth_error > 1e-4).sum() <= 2
    assert (normal_error > 1e-2).sum() <= 4


@pytest.mark.parametrize("instruction_set", native.instruction_sets())
def test_instruction_sets_agree(instruction_set):
    room, cameras = generate_room(5), plan_cameras(5, 2, (67, 45))
    expected = room.render(cameras)
    with native.use_instruction_set(instruction_set):
        out = room.render(cameras)
    assert (out.solid != expected.solid).float().mean() < 0.002
    assert ((out.color - expected.color).abs() > 1 / 255).float().mean() < 0.005


@pytest.mark.parametrize("seed", range(3))
def test_another_view_sees_the_same_surfaces(seed):
    room, cameras = generate_room(seed), plan_cameras(seed, 3, (96, 120), speed=0.1)
    first, second = room.render(cameras[0]), room.render(cameras[2])
    points = cameras[0].unproject(first.depth).view(-1, 3)
    pixels, _, valid = (part[0] for part in cameras[2].project(points))
    x, y = pixels[valid].round().long().T
    normals = first.normals.view(-1, 3)[valid]
    same = first.solid.flatten()[valid] == second.solid[0, y, x]
    off_plane = ((cameras[2].unproject(second.depth)[0, y, x] - points[valid]) * normals).sum(-1)
    assert same.float().mean() > 0.7
    assert off_plane[same].abs().quantile(0.8) < 1e-3
    assert (second.normals[0, y, x] * normals).sum(-1)[same].quantile(0.2) > 0.99
    assert (first.color.view(3, -1)[:, valid] - second.color[0, :, y, x])[:, same].abs().median() < 0.02


@pytest.mark.parametrize("seed", range(12))
def test_rooms_are_closed_lit_and_face_the_camera(seed):
    cameras = plan_cameras(seed, 8, SMALL)
    out = generate_room(seed).render(cameras)
    assert out.depth.min() > 0
    assert out.solid.min() >= 0
    assert 0 <= out.color.min() < out.color.max() <= 1
    assert out.color.std() > 0.03
    assert (out.normals.norm(dim=-1) - 1).abs().max() < 1e-4
    assert (out.normals * cameras.rays()[1]).sum(-1).max() < 0.01


def test_a_ray_that_meets_nothing_has_no_depth():
    pose = torch.eye(4)
    pose[2, 3] = 50
    out = generate_room(0).render(pyvox.Cameras(torch.eye(3), pose, (3, 5)))
    assert (out.depth == 0).all()
    assert (out.solid == -1).all()
    assert out.color.isfinite().all()


def test_a_seed_gives_the_same_scan_on_any_number_of_threads():
    def scan(threads):
        generate_room.cache_clear(), scans._poses.cache_clear()
        torch.set_num_threads(threads)
        return generate_scan(7, 4, (70, 30), SensorModel())

    threads = torch.get_num_threads()
    try:
        first, second = scan(1), scan(3)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(first.color, second.color)
    assert torch.equal(first.depth, second.depth)
    assert torch.equal(first.cameras.cam_to_world, second.cameras.cam_to_world)


@pytest.mark.parametrize(
    ("seed", "solids", "mean_depth", "mean_color"),
    [(0, 324, 3.1306, 0.5811), (1, 305, 2.6086, 0.4956), (1000, 547, 2.3069, 0.5796)],
)
def test_seeds_keep_their_meaning(seed, solids, mean_depth, mean_color):
    """Trained weights, manifests and recorded studies all name rooms by their seeds."""
    scan = generate_scan(seed, 16, SMALL)
    assert len(generate_room(seed).solids) == solids
    assert scan.depth.mean() == pytest.approx(mean_depth, abs=2e-3)
    assert scan.color.mean() == pytest.approx(mean_color, abs=2e-3)


def test_numpy_seeds_and_takes():
    generate_room.cache_clear(), scans._poses.cache_clear()
    first = generate_scan(np.int64(3), 2, SMALL, SensorModel(), take=np.int64(1))
    generate_room.cache_clear(), scans._poses.cache_clear()
    assert torch.equal(first.depth, generate_scan(3, 2, SMALL, SensorModel(), take=1).depth)
    assert not torch.allclose(first.cameras.centers, plan_cameras(3, 2).centers, atol=0.05)


def test_some_frames_of_a_scan_equal_those_of_the_whole():
    whole = generate_scan(1, 8, SMALL, SensorModel())
    part = generate_scan(1, 8, SMALL, SensorModel(), indices=[5, 2, -1])
    assert part.names == ("5", "2", "7")
    torch.testing.assert_close(part.depth, whole[[5, 2, 7]].depth)
    torch.testing.assert_close(part.color, whole[[5, 2, 7]].color)
    assert generate_scan(1, 8, SMALL, SensorModel(), indices=[]).depth.shape == (0, *SMALL)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("seed", range(6))
def test_paths_move_indoors_and_stay_clear(seed, path):
    room, poses = generate_room(seed), plan_cameras(seed, 24, path=path, speed=0.15).cam_to_world.numpy()
    centres, rotations = poses[:, :3, 3], poses[:, :3, :3]
    assert gap(room.solids, centres[:, None]).min() > 0.02
    assert gap(room.solids, (centres[1:] + centres[:-1])[:, None] / 2).min() > 0.02
    assert np.mean([any(contains(o, x, y) for o in room.outlines) for x, y, _ in centres]) > 0.75  # Doorways.
    steps = np.linalg.norm(np.diff(centres, axis=0), axis=1)
    assert 0.02 < steps.mean() < steps.max() < 0.3
    assert np.abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max() < 1e-5
    assert np.linalg.det(rotations).min() > 0
    assert rotations[:, 2, 1].max() < 0  # The image's down is the room's.


def test_rooms_and_lenses_vary():
    rooms = [generate_room(seed) for seed in range(12)]
    lenses = torch.cat([plan_cameras(seed, 8).intrinsics[:1] for seed in range(12)])
    assert len({len(room.solids) for room in rooms}) > 9
    assert len({len(room.outlines) for room in rooms}) > 1
    assert lenses[:, 0, 0].max() > 1.4 * lenses[:, 0, 0].min()
    assert (lenses[:, 0, 0] != lenses[:, 1, 1]).any()


def test_fov_spans_the_longer_side():
    expected = torch.tensor([[20, 0, 9.5], [0, 20, 19.5], [0, 0, 1]])
    torch.testing.assert_close(plan_cameras(0, 1, (40, 20), fov=90).intrinsics[0], expected)


def only(**faults):
    return SensorModel(**dict.fromkeys(dataclasses.asdict(SensorModel()), 0) | faults)


def walls(left, right=None, count=4):
    """Grey frames whose halves face the camera at these planar depths."""
    depth = torch.full((count, 40, 60), float(left))
    depth[..., 30:] = right or left
    cameras = pyvox.Cameras(
        [[50, 0, 29.5], [0, 50, 19.5], [0, 0, 1]], torch.eye(4).repeat(count, 1, 1), (40, 60)
    )
    return pyvox.Frames(torch.full((count, 3, 40, 60), 0.5), depth, cameras, "planar")


def test_a_sensor_without_faults_changes_nothing():
    exact = generate_scan(0, 2, SMALL)
    sensed = only().apply(exact)
    torch.testing.assert_close(sensed.depth, exact.depth)
    assert torch.equal(sensed.color, exact.color)
    assert torch.equal(sensed.cameras.cam_to_world, exact.cameras.cam_to_world)


def test_a_sensor_leaves_its_input_alone_and_takes_frames_without_depth():
    exact = walls(1, 2)
    SensorModel().apply(exact)
    assert torch.equal(exact.depth, walls(1, 2).depth)
    assert torch.equal(exact.color, walls(1, 2).color)
    assert torch.equal(exact.cameras.cam_to_world, walls(1, 2).cameras.cam_to_world)
    assert SensorModel().apply(pyvox.Frames(exact.color, None, exact.cameras)).depth is None


@pytest.mark.parametrize("distance", [1, 3])
def test_noise_grows_with_the_square_of_the_distance(distance):
    sensed = only(noise=0.002).apply(walls(distance))
    error = sensed.cameras.to_planar_depth(sensed.depth) - distance
    assert error.std() == pytest.approx(0.002 * distance**2, rel=0.05)
    assert error.mean().abs() < 0.05 * error.std()


def test_warp_is_smooth():
    exact = walls(2, count=32)
    error = only(warp=0.01).apply(exact).depth / exact.depth - 1
    assert error.std() == pytest.approx(0.01, rel=0.1)
    assert error.diff().std() < 0.4 * error.std()


def test_holes_come_in_patches_and_favour_dark_areas():
    frames = walls(2, count=32)
    lost = only(holes=0.2).apply(frames).depth == 0
    assert lost.float().mean() == pytest.approx(0.2, abs=0.03)
    assert lost[..., 1:][lost[..., :-1]].float().mean() > 0.7
    frames.color.fill_(0.05)
    assert (only(holes=0.2).apply(frames).depth == 0).float().mean() > 0.5


def test_edges_are_lost_only_beside_a_jump():
    lost = (only(lost_edges=0.6).apply(walls(1, 2, count=16)).depth == 0).float().mean((0, 1))
    assert lost.nonzero().flatten().tolist() == [29, 30]
    assert lost[29:31].mean() == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize(("limits", "left", "right"), [({"near": 1.05}, 0, 1), ({"far": 1.05}, 1, 0)])
def test_the_range_is_in_planar_depth(limits, left, right):
    kept = only(**limits).apply(walls(1, 2)).depth > 0
    assert (kept[..., :30] == left).all()
    assert (kept[..., 30:] == right).all()


def test_the_border_is_the_same_in_every_frame():
    lost = only(border=0.25).apply(walls(2)).depth == 0
    assert lost.any()
    assert (lost == lost[0]).all()
    assert not lost[:, 10:30, 15:45].any()


def test_pose_and_colour_faults_have_their_stated_sizes():
    sensor = only(position_jitter=0.01, rotation_jitter=0.5, color_noise=0.02, exposure=0.1)
    sensed = sensor.apply(walls(2, count=200))
    poses = sensed.cameras.cam_to_world
    assert poses[:, :3, 3].std() == pytest.approx(0.01, rel=0.15)
    assert poses[:, [0, 1, 2], [1, 2, 0]].rad2deg().std() == pytest.approx(0.5, rel=0.15)
    assert sensed.color.std((1, 2, 3)).mean() == pytest.approx(0.02, rel=0.05)
    assert sensed.color.mean((1, 2, 3)).log().std() == pytest.approx(0.1, rel=0.15)


def test_random_sensors_are_seeded():
    assert len({SensorModel.random(seed) for seed in (*range(50), *range(50))}) == 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed"),
        ({"seed": 1.5}, "seed"),
        ({"take": -1}, "take"),
        ({"frames": 0}, "1 to 100,000 frames"),
        ({"frames": 10**9}, "1 to 100,000 frames"),
        ({"size": (10**5, 10**5)}, "pixels"),
        ({"size": (0, 4)}, "size"),
        ({"path": "spiral"}, "orbit, pan, walk, tour"),
        ({"speed": float("nan")}, "speed"),
        ({"fov": 180}, "fov"),
        ({"indices": [16]}, "frame 16"),
    ],
)
def test_bad_scans_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        generate_scan(**{"seed": 0} | options)


@pytest.mark.parametrize("faults", [{"noise": -1}, {"holes": 6}, {"warp": "some"}, {"far": 0.2}])
def test_bad_sensors_are_refused(faults):
    with pytest.raises(InputError, match=next(iter(faults))):
        SensorModel(**faults)
