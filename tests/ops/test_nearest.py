"""depth_cue and reproject."""

import math

import pytest
import torch

import pyvox
from tests.ops.oracle import assert_matches_reference, cue_inputs, moved, relative_error, ring_cameras


def plain_cameras(views, device):
    return pyvox.Cameras(torch.eye(3), torch.eye(4).repeat(views, 1, 1), (2, 3)).to(device)


def test_a_cue_averages_the_views_that_measured(device):
    depth = torch.tensor([2.0, 2.5, 0, math.nan, math.inf], device=device)[:, None, None].expand(5, 2, 3)
    points = torch.tensor([[0.0, 0, 2], [0, 0, -2]], device=device)
    cue = pyvox.depth_cue(depth, plain_cameras(5, device), points, 0.5)
    assert cue[0].tolist() == pytest.approx(
        [(1 + math.exp(-0.5)) / 2, (0.5 + 1 / (1 + math.exp(-1))) / 2, 0.4], 1e-5
    )
    assert not cue[1].any()


@pytest.mark.parametrize("batch", [(), (2,)])
def test_cues_match_the_reference(device, batch):
    assert_matches_reference(pyvox.depth_cue, cue_inputs(batch=batch), ["sigma"], device)


def test_a_prior_cue_equals_all_views_at_once(device):
    def in_parts(depth, cameras, points, sigma):
        cue = None
        for part in (slice(0, 2), slice(2, 2), slice(2, 5)):
            cue = pyvox.depth_cue(depth[part], cameras[part], points, sigma, prior=cue)
        return cue

    inputs = cue_inputs(views=5)
    parts, whole = (
        assert_matches_reference(op, inputs, ["sigma"], device) for op in (in_parts, pyvox.depth_cue)
    )
    assert all(relative_error(parts[name], whole[name]) < 1e-5 for name in whole)


def test_a_copied_prior_needs_its_view_count(device):
    inputs = moved(cue_inputs(), device)
    cue = pyvox.depth_cue(**inputs)
    with pytest.raises(ValueError, match="prior_views"):
        pyvox.depth_cue(**inputs, prior=cue.clone())
    assert relative_error(pyvox.depth_cue(**inputs, prior=cue.clone(), prior_views=3), cue) < 1e-6


def test_the_nearest_point_wins_its_pixel(device):
    nan = math.nan
    points = [
        [0, 0, 3],
        [0, 0, 2],
        [0, 0, -1],
        [1.6, 0.9, 1],
        [-0.1, 1, 1],
        [2.2, 0, 1],
        [nan, 0, 1],
        [0, 0, 0],
    ]
    depth = pyvox.reproject(torch.tensor(points, device=device), plain_cameras(1, device))
    assert depth.flatten().tolist() == pytest.approx([2, 0, 0, 0, 0, math.hypot(1.6, 0.9, 1)])


@pytest.mark.parametrize("batch", [(), (2,)])
def test_z_buffers_match_the_reference(device, batch):
    inputs = {"points": torch.randn(*batch, 301, 3), "cameras": ring_cameras(3, batch=batch)}
    assert_matches_reference(pyvox.reproject, inputs, device=device)


@pytest.mark.parametrize(("batch", "count"), [((), 0), ((), 9), ((2,), 300)])
def test_indices_name_the_first_nearest_point(device, batch, count):
    inputs = cue_inputs(points=count, batch=batch)
    points, cameras = inputs["points"].repeat(*[1] * len(batch), 2, 1), inputs["cameras"]
    depth, indices = pyvox.reproject(points.to(device), cameras.to(device), return_indices=True)
    assert torch.equal(depth, pyvox.reproject(points.to(device), cameras.to(device)))
    assert torch.equal(indices == -1, depth == 0) and indices.max() < max(count, 1)
    expected = pyvox.reproject(points.double(), cameras, return_indices=True)[1]
    assert torch.equal(indices.cpu(), expected)
    if count:
        kept = cameras.project(points).depth.gather(-1, expected.flatten(-2).clamp(min=0)).view_as(depth)
        assert torch.allclose(kept * (expected >= 0), depth.cpu())


def test_the_z_buffer_of_a_union_is_the_minimum_bit_for_bit(device):
    points, cameras = torch.randn(700, 3, device=device), ring_cameras(2).to(device)
    a, b = pyvox.reproject(points[:333], cameras), pyvox.reproject(points[333:], cameras)
    assert torch.equal(pyvox.reproject(points, cameras), torch.where(a * b > 0, a.minimum(b), a + b))


@pytest.mark.parametrize(("views", "points"), [(0, 5), (2, 0)])
def test_no_views_or_no_points(device, views, points):
    inputs = moved(cue_inputs(views, points), device)
    assert torch.equal(pyvox.depth_cue(**inputs).cpu(), torch.zeros(points, 3))
    assert torch.equal(pyvox.reproject(inputs["points"], inputs["cameras"]).cpu(), torch.zeros(views, 13, 17))


@pytest.mark.parametrize("views", [1, 2, 5])
def test_many_points_on_several_threads(cpu_kernels, threads, views):
    inputs = cue_inputs(views, 30_011, (61, 83))
    assert_matches_reference(pyvox.depth_cue, inputs, ["sigma"])
    assert_matches_reference(pyvox.reproject, {name: inputs[name] for name in ("points", "cameras")})


def test_vmap_over_sigma_keeps_its_gradient():
    inputs, sigmas = cue_inputs(), torch.tensor([0.1, 0.3], requires_grad=True)

    def cue(sigma):
        return pyvox.depth_cue(**inputs | {"sigma": sigma})

    mapped, looped = torch.vmap(cue)(sigmas), torch.stack([cue(sigma) for sigma in sigmas])
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), sigmas) for each in (mapped, looped)))
