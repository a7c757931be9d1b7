"""Fit a density and colour grid to posed images, with no depth."""

import torch

import pyvox
from pyvox.data.rooms import generate_scan

frames = generate_scan(seed=3, frames=24, size=(48, 60), path="orbit")
origins, directions = (rays.reshape(-1, 3) for rays in frames.cameras.rays())
pixels = frames.color.permute(0, 2, 3, 1).reshape(-1, 3)
middle = frames.cameras.centers.mean(0)
bounds = torch.stack([middle - 4, middle + 4])

density = torch.full((48, 48, 48), -2.0, requires_grad=True)
color = torch.full((3, 48, 48, 48), 0.5, requires_grad=True)
optimizer = torch.optim.Adam([{"params": density, "lr": 0.5}, {"params": color, "lr": 0.05}])
generator = torch.Generator().manual_seed(0)

for step in range(101):
    batch = torch.randint(len(pixels), (4096,), generator=generator)
    out = pyvox.render(density, color, bounds, origins[batch], directions[batch], jitter=generator)
    loss = (out.color - pixels[batch]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        print(f"step {step}: PSNR {-10 * loss.log10():.1f} dB")
