"""Inputs for the op tests, and the comparison with the float64 reference."""

import torch
import torch.nn.functional as F

import pyvox

BOX = [[-1.0, -0.8, -1.2], [1.1, 0.9, 1.0]]


def relative_error(value, truth):
    value, truth = value.detach().cpu().double(), truth.detach().cpu().double()
    assert value.shape == truth.shape
    return float((value - truth).norm() / truth.norm().clamp(min=1e-30))


def moved(inputs, device, wide=False):
    def move(value):
        if isinstance(value, pyvox.Cameras):
            return value.to(device)
        if isinstance(value, torch.Tensor):
            return value.detach().to(device, torch.float64 if wide and value.is_floating_point() else None)
        return tuple(map(move, value)) if isinstance(value, tuple) else value

    return {name: move(value) for name, value in inputs.items()}


def values_and_gradients(op, inputs, by):
    """The op's outputs, and the gradients of a fixed random sum of them, by name."""
    leaves = {name: inputs[name].detach().requires_grad_() for name in by}
    out = op(**{**inputs, **leaves})
    named = out._asdict() if hasattr(out, "_asdict") else {"out": out}
    results = {name: value for name, value in named.items() if value is not None}
    if by:
        generator = torch.Generator().manual_seed(1)
        loss = sum((torch.randn(v.shape, generator=generator).to(v) * v).sum() for v in results.values())
        gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
        results |= {f"d_{name}": gradient for name, gradient in zip(by, gradients, strict=True)}
    return results


def assert_matches_reference(op, inputs, by=(), device="cpu", tolerance=1e-4):
    got = values_and_gradients(op, moved(inputs, device), by)
    with pyvox.backend("reference"):
        truth = values_and_gradients(op, moved(inputs, "cpu", wide=True), by)
    errors = {name: relative_error(got[name], value) for name, value in truth.items()}
    assert all(error <= tolerance for error in errors.values()), errors
    return got


def render_inputs(grid=(5, 6, 7), channels=3, rays=(37,), batch=(), samples=19, **options):
    """Rays from in and around the box, most of which hit it."""
    origins = torch.randn(*batch, *rays, 3) * 1.2
    return dict(
        density=torch.randn(*batch, *grid),
        color=torch.rand(*batch, channels, *grid) if channels else None,
        bounds=torch.tensor(BOX) + 0.1 * torch.randn(*batch, 2, 3),
        origins=origins,
        directions=torch.randn_like(origins) * 0.6 - origins,
        samples=samples,
        **options,
    )


def ring_cameras(views, size=(13, 17), batch=()):
    """Cameras that look at about the origin from about 3 m away."""
    centers = 3 * F.normalize(torch.randn(*batch, views, 3), dim=-1)
    forward = F.normalize(0.3 * torch.randn_like(centers) - centers, dim=-1)
    right = F.normalize(torch.linalg.cross(forward, torch.randn_like(forward)), dim=-1)
    poses = torch.eye(4).repeat(*batch, views, 1, 1)
    poses[..., :3, :] = torch.stack([right, torch.linalg.cross(forward, right), forward, centers], -1)
    height, width = size
    lens = torch.tensor(
        [[1.2 * width, 0.1, (width - 1) / 2], [0, 1.2 * height, (height - 1) / 2], [0.02, 0, 1]]
    )
    return pyvox.Cameras(lens, poses, size)


def lift_inputs(views=3, channels=5, points=71, size=(13, 17), batch=()):
    return dict(
        features=torch.randn(*batch, views, channels, *size),
        cameras=ring_cameras(views, size, batch),
        points=torch.randn(*batch, points, 3),
    )


def cue_inputs(views=3, points=71, size=(13, 17), batch=()):
    depth = 2 + 2 * torch.rand(*batch, views, *size)
    return dict(
        depth=depth * (torch.rand_like(depth) > 0.2),
        cameras=ring_cameras(views, size, batch),
        points=torch.randn(*batch, points, 3),
        sigma=0.3 + torch.rand(batch),
    )


def write_inputs(tokens=131, inputs=7, outputs=13, batch=(), **options):
    return dict(
        activations=torch.randn(*batch, tokens, inputs),
        targets=torch.randn(*batch, tokens, outputs),
        gate=torch.randn(outputs),
        projection=torch.randn(outputs, outputs),
        mask=torch.rand(*batch, tokens) > 0.3,
        **options,
    )
