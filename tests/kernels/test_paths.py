"""Each path that a launcher can choose gives the float64 reference's values and gradients."""

import math

import pytest
import torch

import pyvox

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning"
)  # NumPy's, about the interpreter's idle lanes.

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BOX = [[-1.0, -0.5, 0.0], [1.0, 1.0, 1.25]]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def repeatable():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(params=["in place", "packed", "repeatable"])
def path(request, monkeypatch):
    threshold = math.inf if request.param == "in place" else 0
    for name in (
        "render.PACKING_SAMPLES_PER_VOXEL",
        "render.LAUNCH_SAMPLES",
        "lift.PACKING_POINTS_PER_PIXEL",
        "lift.LAUNCH_VALUES",
    ):
        monkeypatch.setattr(f"pyvox.kernels.{name}", threshold)
    # Few programs, so that each takes a run of rays, as on a large image.
    monkeypatch.setattr("pyvox.kernels.render.BUSY_PROGRAMS", 3)
    if request.param == "repeatable":
        request.getfixturevalue("repeatable")


def results(op, inputs, backend="triton"):
    """An op's outputs, then the gradients of a fixed random loss."""
    widen = torch.Tensor.double if backend == "reference" else torch.Tensor.clone
    leaves = [widen(value.to(DEVICE)).requires_grad_() for value in inputs]
    with pyvox.backend(backend):
        outputs = [output for output in op(*leaves) if output is not None]
    generator = torch.Generator().manual_seed(1)
    loss = sum((out * torch.randn(out.shape, generator=generator).to(DEVICE)).sum() for out in outputs)
    return [*outputs, *torch.autograd.grad(loss, leaves)]


def assert_matches_reference(op, *inputs):
    for actual, expected in zip(results(op, inputs), results(op, inputs, "reference"), strict=True):
        tolerance = max(1e-4, torch.finfo(actual.dtype).eps)
        assert (actual - expected).norm() <= tolerance * expected.norm()


def fan(*shape):
    """Neighbouring rays, which share cells; the second misses and the third is NaN."""
    origins = torch.tensor([0.1, 0.2, -1.0]).repeat(*shape, 1)
    directions = torch.tensor([0.2, 0.3, 1.0]) + 0.05 * torch.randn(*shape, 3).cumsum(-2)
    directions[..., 1, :] *= -1
    directions[..., 2, 0] = math.nan
    return origins, directions


def cameras(views, size=(7, 9)):
    poses = torch.eye(4).repeat(views, 1, 1)
    poses[:, :3] += 0.1 * torch.randn(views, 3, 4)
    poses[:, 2, 3] -= 3
    return pyvox.Cameras(torch.tensor([[9.0, 0.2, 4], [0, 8, 3], [0, 0, 1]]), poses, size).to(DEVICE)


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize(
    ("channels", "dtype", "samples", "options"),
    [
        (0, torch.float32, 9, {"activation": "relu"}),
        (1, torch.bfloat16, 12, {"band": (1.2, 1.8)}),
        (4, torch.float32, 5, {"padding": "zeros", "activation": "exp"}),
    ],
)
def test_render(channels, dtype, samples, options):
    def op(density, origins, directions, color=None):
        return pyvox.render(density, color, BOX, origins, directions, samples, **options)

    colors = [torch.randn(channels, 3, 4, 5).to(dtype)] if channels else []
    assert_matches_reference(op, torch.randn(3, 4, 5).to(dtype), *fan(5), *colors)


@pytest.mark.usefixtures("path")
def test_render_long_rays_in_a_batch_with_an_opaque_wall(monkeypatch):
    monkeypatch.setattr("pyvox.kernels.render.MOST_THREADS", 32)
    density = torch.randn(2, 4, 1, 3) - 3
    density[:, 3] = 1e3
    rays = [value.to(DEVICE) for value in fan(2, 4)]

    def op(density, color):
        return pyvox.render(density, color, BOX, *(value.to(density) for value in rays), 35, activation="exp")

    assert_matches_reference(op, density, torch.rand(2, 3, 4, 1, 3))


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize(
    ("channels", "dtype"), [(3, torch.float32), (12, torch.float16), (38, torch.float32)]
)
def test_lift(channels, dtype):
    views, points = cameras(3), torch.randn(2, 15, 3).to(DEVICE)
    mask = (torch.rand(2, 3, 7, 9) > 0.05).to(DEVICE)
    features = torch.randn(2, 3, channels, 7, 9).to(dtype)
    features[0, 1, -1, 3, 4] = math.nan

    def op(features):
        where = points.double() if features.dtype == torch.float64 else points
        prior = pyvox.lift(features[:, :1], views[:1], where)
        return pyvox.lift(features[:, 1:], views[1:], where, mask=mask[:, 1:], prior=prior)

    assert_matches_reference(op, features)


@pytest.mark.usefixtures("path")
def test_lift_variance_when_the_mean_dwarfs_the_spread():
    views, points = cameras(3), torch.randn(20, 3).to(DEVICE)
    features = (1e4 + 0.01 * torch.randn(3, 4, 7, 9)).to(memory_format=torch.channels_last)
    assert_matches_reference(lambda values: pyvox.lift(values, views, points.to(values))[1:2], features)


@pytest.mark.parametrize(("tokens", "inputs", "outputs", "max_norm"), [(600, 5, 3, 0.05), (70, 67, 66, None)])
def test_write_across_splits_and_tiles(tokens, inputs, outputs, max_norm):
    mask = (torch.rand(2, tokens) * (torch.rand(2, tokens) > 0.3)).to(DEVICE)
    values = [
        torch.randn(2, tokens, side).where(mask.cpu()[..., None] > 0, math.nan) for side in (inputs, outputs)
    ]
    weights = torch.randn(2, outputs), torch.randn(2, outputs, outputs)
    assert_matches_reference(
        lambda *leaves: [pyvox.write(*leaves, mask, max_norm=max_norm)], *values, *weights
    )


def test_depth_cue_and_reproject_across_programs():
    views, points, depth = (
        cameras(2),
        torch.randn(2, 300, 3).to(DEVICE),
        3 + torch.randn(2, 2, 7, 9).to(DEVICE),
    )

    def op(sigma):
        where = points.to(sigma)
        return pyvox.depth_cue(depth.to(sigma), views, where, sigma), pyvox.reproject(where, views)

    assert_matches_reference(op, torch.tensor([0.3, 0.6]))


@pytest.mark.usefixtures("repeatable")
def test_repeatable_gradients_do_not_depend_on_the_order_of_the_adds():
    views, points = cameras(2), torch.randn(200, 3).to(DEVICE) / 4
    features = torch.randn(2, 2, 7, 9).to(DEVICE).requires_grad_()
    with pyvox.backend("triton"):
        losses = [pyvox.lift(features, views, order).variance.sum() for order in (points, points.flip(0))]
    first, second = (torch.autograd.grad(loss, features)[0] for loss in losses)
    assert first.any() and torch.equal(first, second)


@pytest.mark.usefixtures("repeatable")
@pytest.mark.parametrize("upstream", [0.0, 1e-25, 1e30, math.inf])
def test_repeatable_gradients_keep_their_scale_and_show_overflow(upstream):
    density = torch.randn(2, 2, 2).to(DEVICE).requires_grad_()
    with pyvox.backend("triton"):
        opacity = pyvox.render(
            density, None, BOX, *(value[:1].to(DEVICE) for value in fan(3)), 8
        ).opacity.sum()
    unit, scaled = (torch.autograd.grad(opacity * k, density, retain_graph=True)[0] for k in (1, upstream))
    if upstream == math.inf:
        assert not scaled.isfinite().all()
    else:
        torch.testing.assert_close(scaled, unit * upstream, rtol=1e-5, atol=0)
