import math
import random

import pytest
import torch

import pyvox
from tests.ops.oracle import assert_matches_reference, moved, relative_error, render_inputs, ring_cameras

GRIDS = ("density", "color")
EVERYTHING = (*GRIDS, "origins", "directions")
UNIT_BOX = [[0.0, 0, 0], [1, 1, 1]]


def through_unit_box(device, density, origins, directions, **options):
    rays = (torch.tensor(values, dtype=torch.float32, device=device) for values in (origins, directions))
    return pyvox.render(density.to(device), None, UNIT_BOX, *rays, **options)


def test_uniform_fog_matches_the_closed_form(device):
    out = through_unit_box(
        device, torch.full((3, 4, 5), 2.0), [0.5, 0.5, -1], [0, 0, 7], samples=100, activation="relu"
    )
    assert out.color is None
    assert out.opacity.item() == pytest.approx(1 - math.exp(-2), rel=1e-5)
    assert out.depth.item() == pytest.approx(1.5 - 2.5 * math.exp(-2), rel=1e-4)


@pytest.mark.parametrize("padding", ["border", "zeros"])
@pytest.mark.parametrize("activation", ["softplus", "relu", "exp"])
def test_options_match_the_reference(device, activation, padding):
    inputs = render_inputs(
        activation=activation, padding=padding, density_scale=1.7, background=torch.rand(3)
    )
    assert_matches_reference(pyvox.render, inputs, (*EVERYTHING, "background"), device)


@pytest.mark.parametrize("channels", [0, 1, 4, 9])
def test_any_channel_count(device, channels):
    by = GRIDS if channels else ["density"]
    assert_matches_reference(pyvox.render, render_inputs(channels=channels), by, device)


@pytest.mark.parametrize("grid", [(1, 1, 1), (4, 3, 1), (1, 5, 2), (3, 1, 6)])
def test_flat_grids(device, grid):
    assert_matches_reference(
        pyvox.render, render_inputs(grid, padding="zeros", samples=7), EVERYTHING, device
    )


@pytest.mark.parametrize("by", ["density", "color", "origins"])
def test_one_gradient_alone(device, by):
    assert_matches_reference(pyvox.render, render_inputs(channels=5, samples=5), [by], device)


def test_normals_band_and_limits(device):
    near = torch.rand(37)
    inputs = render_inputs(normals=True, band=(near + 0.3, 1.9), near=near, far=2.5)
    out = assert_matches_reference(pyvox.render, inputs, EVERYTHING, device)
    assert 0 < out["band"].sum() < out["opacity"].sum()


def test_normals_face_away_from_the_dense_side(device):
    ramp = torch.linspace(-5, 5, 6)[:, None, None].expand(6, 4, 4)
    out = through_unit_box(device, ramp, [0.5, 0.5, -1], [0.1, 0, 1], normals=True, samples=8)
    assert out.normals.tolist() == pytest.approx([0, 0, -1], abs=1e-6)


def test_a_batch_equals_its_scenes(device):
    inputs = render_inputs(batch=(2,), rays=(3, 5), samples=9, background=torch.rand(2, 3))
    out = assert_matches_reference(pyvox.render, inputs, EVERYTHING, device)
    alone = {name: value[1] if torch.is_tensor(value) else value for name, value in inputs.items()}
    assert relative_error(out["color"][1], pyvox.render(**moved(alone, device)).color) < 1e-6


def test_jitter_follows_its_seed(device):
    def jittered(seed=0, **inputs):
        return pyvox.render(**inputs, jitter=torch.Generator().manual_seed(seed))

    inputs = render_inputs(samples=6)
    first = assert_matches_reference(jittered, inputs, EVERYTHING, device)["depth"]
    assert torch.equal(first, jittered(**moved(inputs, device)).depth)
    assert relative_error(jittered(1, **moved(inputs, device)).depth, first) > 1e-3


def test_gradients_reach_poses(device):
    cameras, grids = ring_cameras(2, (4, 5)), render_inputs(samples=9)

    def from_poses(poses, density, color, bounds):
        rays = pyvox.Cameras(cameras.intrinsics.to(poses), poses, cameras.size).rays()
        return pyvox.render(density, color, bounds, *rays, samples=9)

    inputs = {"poses": cameras.cam_to_world} | {name: grids[name] for name in (*GRIDS, "bounds")}
    assert assert_matches_reference(from_poses, inputs, ["poses"], device)["d_poses"].abs().sum() > 0


@pytest.mark.parametrize("logit", [-1e30, -200.0, -30.0])
def test_an_empty_grid_is_clear_with_finite_gradients(device, logit):
    inputs = moved(render_inputs(normals=True, samples=5), device)
    inputs["density"].fill_(logit)
    leaves = [inputs[name].requires_grad_() for name in EVERYTHING]
    out = pyvox.render(**inputs)
    assert out.opacity.max() < 1e-12
    assert not out.normals.any()
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.depth.sum() + out.normals.sum(), leaves))


def test_awkward_rays_hit_or_miss(device):
    nan, inf = math.nan, math.inf
    cases = [  # origin, direction, length inside the box
        ([0.5, 0.5, -1], [0, 0, -1], 0),
        ([0.5, 0.5, -1], [0, -0.0, 1], 1),
        ([2, 0.5, -1], [0, 0, 1], 0),
        ([0, 0.5, -1], [0, 0, 1], 1),
        ([1, 1, -1], [0, 0, 1], 1),
        ([0.5, 0.5, 0.75], [0, 0, 1e-30], 0.25),
        ([0.5, 0.5, 0.75], [0, 0, -1e30], 0.75),
        ([0.5, 0.5, 1], [0, 0, 1], 0),
        ([0.5, 0.5, 0.5], [0, 0, 0], 0),
        ([nan, 0.5, 0.5], [0, 0, 1], 0),
        ([0.5, 0.5, 0.5], [inf, 0, 1], 0),
    ]
    origins, directions, lengths = (
        torch.tensor(column, device=device) for column in zip(*cases, strict=True)
    )
    leaves = [value.requires_grad_() for value in (torch.ones(3, 3, 3, device=device), origins, directions)]
    out = pyvox.render(leaves[0], None, UNIT_BOX, origins, directions, samples=4, activation="relu")
    assert relative_error(out.opacity, 1 - (-lengths).exp()) < 1e-5
    assert not out.depth[lengths == 0].any()
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.depth.sum(), leaves))


@pytest.mark.parametrize("activation", ["softplus", "relu", "exp"])
def test_huge_logits_stay_finite(device, activation):
    inputs = moved(render_inputs(activation=activation, normals=True, samples=7), device)
    inputs["density"] = 1e30 * inputs["density"].sign()
    leaves = [inputs[name].requires_grad_() for name in GRIDS]
    out = pyvox.render(**inputs)
    gradients = torch.autograd.grad(out.color.sum() + out.depth.sum() + out.normals.sum(), leaves)
    assert all(value.isfinite().all() for value in (*out[:4], *gradients))
    assert out.opacity.max() == 1


@pytest.mark.parametrize("activation", ["softplus", "exp"])
def test_fog_in_front_of_a_wall_keeps_its_gradient(device, activation):
    inputs = render_inputs((12, 3, 3), samples=16, activation=activation)
    inputs["density"] = inputs["density"] - 6
    inputs["density"][9:] = 1e6
    inputs["origins"] = torch.rand(37, 3) * 0.2 - torch.tensor([0, 0, 3])
    inputs["directions"] = torch.tensor([0.01, 0.02, 1]).expand(37, 3)
    assert_matches_reference(pyvox.render, inputs, GRIDS, device)


def test_very_thin_fog_is_accurate(device):
    inputs = render_inputs()
    inputs["density"] -= 16
    assert_matches_reference(pyvox.render, inputs, GRIDS, device)


@pytest.mark.parametrize("rays", [0, 5])
def test_no_rays_or_no_hits(device, rays):
    inputs = moved(render_inputs(rays=(rays,), background=0.25), device)
    inputs["origins"], inputs["directions"] = inputs["origins"].abs() + 5, inputs["directions"].abs()
    leaves = [inputs[name].requires_grad_() for name in GRIDS]
    out = pyvox.render(**inputs)
    assert torch.equal(out.color.cpu(), torch.full((rays, 3), 0.25))
    assert not any(g.any() for g in torch.autograd.grad(out.color.sum() + out.depth.sum(), leaves))


def test_a_loss_on_depth_alone_gives_colour_no_gradient(device):
    out = assert_matches_reference(
        lambda **inputs: pyvox.render(**inputs).depth, render_inputs(), GRIDS, device
    )
    assert not out["d_color"].any()


def test_a_grid_past_the_limit_is_refused(device):
    inputs = moved(render_inputs(channels=0), device)
    inputs["density"] = torch.zeros((), device=device).expand(1291, 1291, 1291)
    with pytest.raises(ValueError, match="density must have"):
        pyvox.render(**inputs)


def test_backward_keeps_nothing_per_sample(cpu_kernels):
    def kept(samples):
        sizes, inputs = [], render_inputs(samples=samples)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda t: t):
            pyvox.render(**inputs | {"density": inputs["density"].requires_grad_()})
        return sum(sizes)

    assert 0 < kept(8) == kept(512)


@pytest.mark.parametrize("seed", range(12))
def test_random_problems(cpu_kernels, threads, seed):
    """Ratios of samples to voxels that reach every grid layout and every way of summing gradients."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    inputs = render_inputs(
        grid=[draw.randint(2, (9, 45, 70)[seed % 3]) + (0, 15, 30)[seed % 3] for _ in range(3)],
        channels=draw.choice([1, 2, 3, 3, 6]),
        rays=(draw.choice([9, 301, 1203]),),
        batch=draw.choice([(), (), (3,)]),
        samples=draw.randint(1, 50),
        padding=draw.choice(["border", "zeros"]),
        density_scale=draw.choice([0.1, 1, 30]),
    )
    first = assert_matches_reference(pyvox.render, inputs, GRIDS)
    again = assert_matches_reference(pyvox.render, inputs, GRIDS)
    assert all(torch.equal(first[name], again[name]) for name in first)


def test_many_threads_share_one_gradient_of_a_large_grid(cpu_kernels):
    before = torch.get_num_threads()
    torch.set_num_threads(24)
    try:
        assert_matches_reference(pyvox.render, render_inputs((70, 66, 68), rays=(4001,), samples=50), GRIDS)
    finally:
        torch.set_num_threads(before)
