"""A typical `grid_sample` renderer, and the call to pyvox that takes its place."""

import torch
import torch.nn.functional as F

import pyvox


def render_with_grid_sample(grid, origins, directions, near, far, samples):
    """`grid` is [4,Z,Y,X], density first, over the cube from -1 to 1. Directions are unit vectors."""
    step = (far - near) / samples
    t = near + step * (torch.arange(samples) + 0.5)
    points = origins[:, None] + t[:, None] * directions[:, None]
    values = F.grid_sample(grid[None], points[None, None], align_corners=True)[0, :, 0]
    alpha = 1 - torch.exp(-F.softplus(values[0]) * step)
    weights = alpha * torch.cumprod(F.pad(1 - alpha[:, :-1], (1, 0), value=1), -1)
    return (weights * values[1:]).sum(-1).T + (1 - weights.sum(-1, keepdim=True)), (weights * t).sum(-1)


def render_with_pyvox(grid, origins, directions, near, far, samples):
    # With align_corners=True the outermost centres lie on the cube, so the box is half a voxel larger.
    # With align_corners=False, the bounds are the cube itself.
    half = 1 + 1 / (torch.tensor(grid.shape[:0:-1]) - 1)
    bounds = torch.stack([-half, half])
    out = pyvox.render(
        grid[0], grid[1:], bounds, origins, directions, samples, near=near, far=far, background=1.0
    )
    return out.color, out.depth


# pyvox spends its samples inside the box. These rays stay inside, so both place them alike.
torch.manual_seed(0)
inputs = torch.randn(4, 20, 24, 28), 0.1 * torch.rand(1000, 3), F.normalize(torch.randn(1000, 3), dim=-1)
before, after = (render(*inputs, 0.1, 0.85, 64) for render in (render_with_grid_sample, render_with_pyvox))
difference = max((a - b).abs().max() for a, b in zip(before, after, strict=True))
print(f"largest difference: {difference:.1e}")
