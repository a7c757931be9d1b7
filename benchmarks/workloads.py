"""The inputs of the op benchmarks, and the plain-torch ways to do the same work."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import pyvox
from pyvox.reference.write import clip

BOX = [[-1.0] * 3, [1.0] * 3]


@dataclass
class Workload:
    op: Callable
    inputs: dict
    by: tuple[str, ...]  # The inputs that take a gradient.
    split: tuple[str, ...] = ()  # Those along which a baseline that does not fit can be cut.
    size: int = 0  # Elements of the baseline's largest temporary.

    def to(self, device):
        self.inputs = {name: v.to(device) if hasattr(v, "to") else v for name, v in self.inputs.items()}
        return self

    def runner(self, op, backward, backend=None, parts=1):
        """A call of `op`, with backward from random upstream gradients if asked."""
        inputs = self.inputs | {name: self.inputs[name].detach().requires_grad_(backward) for name in self.by}
        leaves, upstream = [inputs[name] for name in self.by], {}
        pieces = [inputs | {name: inputs[name].chunk(parts)[i] for name in self.split} for i in range(parts)]

        def differentiate(index, out):
            outs = out if isinstance(out, tuple) else (out,)
            if index not in upstream:
                used = [i for i, value in enumerate(outs[:3]) if value is not None and value.requires_grad]
                upstream[index] = used, [torch.randn_like(outs[i]) for i in used]
            used, gradients = upstream[index]
            torch.autograd.grad([outs[i] for i in used], leaves, gradients)

        def run():
            with pyvox.backend(backend):
                for index, piece in enumerate(pieces):
                    out = op(**piece)
                    if backward:
                        differentiate(index, out)

        return run

    def least_bytes(self, backward):
        """Each input read once and each output written once; backward reads both again, and writes gradients."""
        out = self.op(**self.inputs)
        tensors = [*self.inputs.values(), *(out if isinstance(out, tuple) else [out])]
        once = sum(value.nbytes for value in tensors if torch.is_tensor(value))
        return 2 * once + sum(self.inputs[name].nbytes for name in self.by) if backward else once


def cameras_around(views, size, distance=2.6, focal=1.0):
    """Cameras that look at the origin from all sides, off every axis."""
    turn = 0.5 + 2.4 * torch.arange(views)
    forward = F.normalize(torch.stack([turn.sin(), 0.4 * (1.7 * turn).cos(), turn.cos()], -1), dim=-1)
    right = F.normalize(torch.linalg.cross(torch.tensor([[0.0, 1, 0]]), forward), dim=-1)
    poses = torch.eye(4).repeat(views, 1, 1)
    poses[:, :3] = torch.stack([right, torch.linalg.cross(forward, right), forward, -distance * forward], -1)
    height, width = size
    lens = [[focal * width, 0, (width - 1) / 2], [0, focal * width, (height - 1) / 2], [0, 0, 1]]
    return pyvox.Cameras(lens, poses, size)


def render(side, rays, samples, channels=3):
    """Thin fog that every ray crosses, so that nothing can be skipped. `rays` is an image size, or scattered."""
    torch.manual_seed(0)
    if isinstance(rays, tuple):
        origins, directions = (part.reshape(-1, 3) for part in cameras_around(1, rays, focal=1.7).rays())
    else:
        origins = 2.6 * F.normalize(torch.randn(rays, 3), dim=-1)
        directions = 1.8 * torch.rand(rays, 3) - 0.9 - origins
    grid = side if isinstance(side, tuple) else (side,) * 3
    inputs = {
        "density": 0.5 * torch.randn(grid) - 2,
        "color": torch.rand(channels, *grid) if channels else None,
        "bounds": torch.tensor(BOX),
        "origins": origins.contiguous(),
        "directions": directions,
        "samples": samples,
    }
    by = ("density", "color") if channels else ("density",)
    return Workload(
        pyvox.render, inputs, by, ("origins", "directions"), len(origins) * samples * (channels + 1)
    )


def _points(points):
    """The centres of a grid with this side if it is a 1-tuple, or else so many scattered points."""
    if not isinstance(points, tuple):
        return 2 * torch.rand(points, 3) - 1
    axis = (torch.arange(points[0]) + 0.5) * 2 / points[0] - 1
    return torch.cartesian_prod(axis, axis, axis).flip(-1)


def lift(views, channels, points, size=(128, 160)):
    torch.manual_seed(0)
    inputs = {
        "features": torch.randn(views, channels, *size),
        "cameras": cameras_around(views, size),
        "points": _points(points),
    }
    return Workload(pyvox.lift, inputs, ("features",), ("points",), views * channels * len(inputs["points"]))


def depth_cue(views, points, size=(128, 160)):
    torch.manual_seed(0)
    inputs = {"depth": 2 + torch.rand(views, *size), "cameras": cameras_around(views, size)}
    return Workload(
        pyvox.depth_cue, inputs | {"points": _points(points), "sigma": torch.tensor(0.1)}, ("sigma",)
    )


def reproject(views, points, size=(128, 160)):
    torch.manual_seed(0)
    return Workload(pyvox.reproject, {"points": _points(points), "cameras": cameras_around(views, size)}, ())


def write(tokens, inputs, outputs):
    torch.manual_seed(0)
    tensors = {
        "activations": torch.randn(tokens, inputs),
        "targets": torch.randn(tokens, outputs),
        "gate": torch.randn(outputs),
        "projection": torch.randn(outputs, outputs),
    }
    return Workload(pyvox.write, tensors | {"mask": torch.rand(tokens) < 0.95}, tuple(tensors))


def split_render(density, color, bounds, origins, directions, samples):
    """The rays shared out over a batch of views of one scene, so that torch's grid_sample uses every thread."""
    parts = math.gcd(torch.get_num_threads(), len(origins))
    grids = (None if grid is None else grid.expand(parts, *grid.shape) for grid in (density, color))
    return pyvox.render(*grids, bounds, origins.view(parts, -1, 3), directions.view(parts, -1, 3), samples)


def reassociated_write(activations, targets, gate, projection, mask):
    """One product over the tokens. Unlike `write`, it lets a masked NaN through."""
    return clip(0.01 * (projection.T @ (gate[:, None] * (targets.T @ (activations * mask[:, None])))), 0.05)
