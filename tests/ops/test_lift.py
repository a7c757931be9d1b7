import random

import pytest
import torch

import pyvox
from tests.ops.oracle import assert_matches_reference, lift_inputs, moved, relative_error


def test_two_views_of_one_point(device):
    cameras = pyvox.Cameras(torch.eye(3), torch.eye(4).repeat(2, 1, 1), (2, 3)).to(device)
    features = torch.arange(12.0, device=device).view(2, 1, 2, 3)
    points = torch.tensor([[1.0, 1, 2], [2, 1, 1], [-1, -1, -2], [2.01, 0, 1], [0, 0, 0]], device=device)
    stats = pyvox.lift(features, cameras, points)
    assert stats.count.tolist() == [2, 2, 0, 0, 0]
    assert stats.mean[:, 0].tolist() == pytest.approx([5, 8, 0, 0, 0])
    assert stats.variance[:, 0].tolist() == pytest.approx([9, 9, 0, 0, 0])
    assert stats.direction[0].tolist() == pytest.approx([6**-0.5, 6**-0.5, 2 * 6**-0.5])
    assert not stats.direction[2:].any()


@pytest.mark.parametrize("channels", [1, 3, 8, 29])
@pytest.mark.parametrize("channel_last", [False, True])
@pytest.mark.parametrize("points", [9, 131])
def test_matches_the_reference(device, channels, channel_last, points):
    inputs = lift_inputs(channels=channels, points=points)
    if channel_last:
        inputs["features"] = inputs["features"].contiguous(memory_format=torch.channels_last)
    assert_matches_reference(pyvox.lift, inputs, ["features"], device)


@pytest.mark.parametrize("size", [(1, 1), (1, 4), (4, 1)])
def test_images_one_pixel_across(device, size):
    cameras = pyvox.Cameras(torch.eye(3), torch.eye(4), size)
    points = torch.tensor([[0.0, 0, 1], [0.5, 0, 1], [0, 1.5, 1]])
    inputs = {"features": torch.randn(1, 3, *size), "cameras": cameras, "points": points}
    assert assert_matches_reference(pyvox.lift, inputs, ["features"], device)["count"][0] == 1


def test_a_prior_equals_lifting_everything_at_once(device):
    def in_parts(features, cameras, points):
        stats = None
        for part in (slice(0, 2), slice(2, 2), slice(2, 3), slice(3, 5)):
            stats = pyvox.lift(features[part], cameras[part], points, prior=stats)
        return stats

    inputs = lift_inputs(views=5)
    parts, whole = (
        assert_matches_reference(op, inputs, ["features"], device) for op in (in_parts, pyvox.lift)
    )
    assert all(relative_error(parts[name], whole[name]) < 1e-5 for name in whole)


def test_gradients_reach_a_prior(device):
    def extend(mean, variance, count, direction, **inputs):
        return pyvox.lift(**inputs, prior=pyvox.Lifted(mean, variance, count, direction))

    inputs = lift_inputs()
    with pyvox.backend("reference"):
        inputs |= pyvox.lift(**lift_inputs())._asdict()
    assert_matches_reference(extend, inputs, ["features", "mean", "variance", "direction"], device)


def test_variance_is_accurate_when_the_mean_dwarfs_it(device, request):
    inputs = lift_inputs(views=6)
    inputs["features"] += 10_000
    # The reference interpolates before it subtracts, as plain torch does.
    tolerance = 2e-3 if "reference" in request.node.name else 1e-4
    assert_matches_reference(pyvox.lift, inputs, device=device, tolerance=tolerance)


@pytest.mark.parametrize("points", [40, 200])
def test_excluded_pixels_do_not_spread(device, points):
    inputs = lift_inputs(points=points)
    mask = torch.rand(3, 13, 17) > 0.1
    clean = assert_matches_reference(pyvox.lift, inputs | {"mask": mask}, ["features"], device)
    inputs["features"][:, 4][~mask] = torch.tensor([torch.nan, torch.inf]).repeat(999)[: (~mask).sum()]
    for options in ({"mask": mask}, {}):
        dirty = assert_matches_reference(pyvox.lift, inputs | options, ["features"], device)
        assert all(relative_error(dirty[name], clean[name]) < 1e-5 for name in clean)


def test_points_that_are_not_finite_are_unseen(device):
    inputs = lift_inputs(points=4)
    inputs["points"][:, 1] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30])
    assert not any(
        v.any() for v in assert_matches_reference(pyvox.lift, inputs, ["features"], device).values()
    )


@pytest.mark.parametrize(("views", "points"), [(0, 5), (2, 0)])
def test_no_views_or_no_points(device, views, points):
    out = assert_matches_reference(pyvox.lift, lift_inputs(views, points=points), ["features"], device)
    assert out["mean"].shape == (points, 5)
    assert not any(value.any() for value in out.values())


def test_a_batch_equals_its_scenes(device):
    inputs = lift_inputs(batch=(2,)) | {"mask": torch.rand(2, 3, 13, 17) > 0.1}
    out = assert_matches_reference(pyvox.lift, inputs, ["features"], device)
    alone = pyvox.lift(**moved({name: value[1] for name, value in inputs.items()}, device))
    assert relative_error(out["variance"][1], alone.variance) < 1e-6


@pytest.mark.parametrize("field", ["mean", "variance"])
def test_a_loss_on_one_statistic(device, field):
    assert_matches_reference(lambda **i: getattr(pyvox.lift(**i), field), lift_inputs(), ["features"], device)


@pytest.mark.parametrize("seed", range(40))
def test_random_problems(cpu_kernels, threads, seed):
    """Sparse and dense points take different kernels, as do one channel, planes and interleaved channels."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    size, batch = (draw.randint(2, 120), draw.randint(2, 120)), draw.choice([(), (2,)])
    channels = draw.choice([1, 3, draw.randint(1, 40)])
    inputs = lift_inputs(draw.choice([1, 2, 7]), channels, draw.choice([50, 333, 3001]), size, batch)
    if draw.random() < 0.4:
        inputs["features"][..., -1, :, :][torch.rand_like(inputs["features"][..., -1, :, :]) < 0.02] = (
            torch.nan
        )
    if draw.random() < 0.4:
        inputs["features"] = inputs["features"].movedim(-3, -1).contiguous().movedim(-1, -3)
    if draw.random() < 0.3:
        inputs["mask"] = torch.rand_like(inputs["features"][..., 0, :, :]) > 0.1

    def twice(**given):
        return pyvox.lift(**given, prior=pyvox.lift(**given | {"features": given["features"].flip(-1)}))

    op = draw.choice([pyvox.lift, twice])
    first, again = (assert_matches_reference(op, inputs, ["features"]) for _ in range(2))
    assert all(torch.equal(first[name], again[name]) for name in first)


@pytest.mark.parametrize(("channels", "points"), [(1, 70_000), (3, 70_000), (16, 3_000), (21, 500)])
@pytest.mark.parametrize("channel_last", [False, True])
def test_many_points_shared_over_threads(cpu_kernels, threads, channels, points, channel_last):
    """Forward's threads pack for themselves. Backward cuts images into rows, and sorts the points in chunks."""
    inputs = lift_inputs(views=4, channels=channels, points=points, size=(61, 43))
    inputs["features"][1, 0, 20:22, 19] = torch.nan
    if channel_last:
        inputs["features"] = inputs["features"].contiguous(memory_format=torch.channels_last)
    assert_matches_reference(pyvox.lift, inputs, ["features"])


def test_a_batch_with_a_mask_and_a_prior_over_threads(cpu_kernels, threads):
    def in_two_parts(features, cameras, points, mask):
        prior = pyvox.lift(2 * features, cameras, points)
        return pyvox.lift(features, cameras, points, mask=mask, prior=prior)

    inputs = lift_inputs(points=1000, batch=(2,)) | {"mask": torch.rand(2, 3, 13, 17) > 0.1}
    assert_matches_reference(in_two_parts, inputs, ["features"])


def test_a_lone_view_has_no_variance(cpu_kernels):
    stats = pyvox.lift(**lift_inputs(views=1))
    assert stats.mean.any() and not stats.variance.any()


def test_the_widest_image(cpu_kernels):
    width = 10**6
    cameras = pyvox.Cameras(torch.eye(3), torch.eye(4), (1, width))
    points = torch.tensor(
        [[x, 0, 1] for x in (0, width - 1.25, width - 1, width - 0.75, 2**20, 2**21, -(2**20))]
    )
    stats = pyvox.lift(torch.arange(float(width)).view(1, 1, 1, -1), cameras, points)
    assert stats.mean[:, 0].tolist() == [0, width - 1.25, width - 1, 0, 0, 0, 0]
    assert stats.count.tolist() == [1, 1, 1, 0, 0, 0, 0]
    with pytest.raises(ValueError, match="1,000,000 a side"):
        pyvox.reproject(points, cameras.resized((1, width + 1)))


def test_a_steep_loss_on_the_variance_leaves_a_lone_view_alone(device):
    def spread(**inputs):
        stats = pyvox.lift(**inputs)
        return stats.mean + 1e6 * stats.variance

    assert_matches_reference(spread, lift_inputs(views=1), ["features"], device)
