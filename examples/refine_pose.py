"""Recover a camera's pose from its image: gradients pass through `render` and `Cameras.rays`."""

import torch
import torch.nn.functional as F

import pyvox

torch.manual_seed(0)
blobs = F.interpolate(torch.randn(1, 4, 5, 5, 5), size=(32, 32, 32), mode="trilinear")[0]
density, color, bounds = 10 * blobs[0] - 3, blobs[1:].sigmoid(), [[-1, -1, -1], [1, 1, 1]]
lens = torch.tensor([[48.0, 0, 23.5], [0, 48, 23.5], [0, 0, 1]])
true_pose = torch.eye(4)
true_pose[2, 3] = -2.5


def picture(twist):
    """The view from the true pose, moved by a rotation vector and a translation."""
    rotation = torch.linalg.cross(torch.eye(3), twist[:3].expand(3, 3))
    motion = torch.linalg.matrix_exp(F.pad(torch.cat([rotation, twist[3:, None]], 1), (0, 0, 0, 1)))
    return pyvox.render(density, color, bounds, *pyvox.Cameras(lens, true_pose @ motion, (48, 48)).rays())


target = picture(torch.zeros(6))
error = torch.tensor([0.04, -0.03, 0.05, 0.1, -0.08, 0.1], requires_grad=True)
optimizer = torch.optim.Adam([error], 0.01)

for step in range(151):
    out = picture(error)
    loss = (out.color - target.color).square().mean() + (out.depth - target.depth).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 30 == 0:
        print(f"step {step}: off by {error[:3].norm().rad2deg():.2f}° and {100 * error[3:].norm():.1f} cm")
