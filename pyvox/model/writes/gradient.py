"""The comparison for the direct rules: gradient steps on the new frame's loss."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyvox.model.losses import LossWeights, Rays, state_loss
from pyvox.model.writes.rule import Snapshot, WriteRule
from pyvox.ops.work import count_work, record_work

BACKWARD_COST = 2  # A backward pass is charged as twice its forward pass.


class GradientWrites(WriteRule):
    """It has no parameters, and is the only rule that runs a backward pass in deployment."""

    RATE, MAX_NORM = 0.5, 0.25

    def propose(self, snapshot: Snapshot, sites: Sequence[str]) -> dict[str, Tensor]:
        frame, width = snapshot.frame, snapshot.carrier.config.width
        origins, directions = (part.flatten(1, 2) for part in frame.cameras.rays())
        depth = None if frame.depth is None else frame.depth.flatten(1)
        rays = Rays(origins, directions, frame.color.movedim(1, -1).flatten(1, 2), depth)
        increments = {site: frame.color.new_zeros(width, 2 * width) for site in sites}
        for _ in range(self.config.steps):
            for site, gradient in zip(sites, _gradients(snapshot, rays, increments), strict=True):
                step = -self.rate * gradient
                increments[site] = increments[site] + step * (self.max_norm / step.norm()).clamp(max=1)
        return increments


def _gradients(snapshot: Snapshot, rays: Rays, increments: dict[str, Tensor]) -> tuple[Tensor, ...]:
    old = snapshot.reading.offsets
    weights = LossWeights(1, 0, 0) if rays.depth is None else LossWeights()
    leaves = {site: (old.get(site, 0) + step).detach().requires_grad_() for site, step in increments.items()}
    with torch.enable_grad(), count_work() as forward:
        loss = state_loss(snapshot.carrier.reread(snapshot.reading, old | leaves).state, rays, weights)[
            "loss"
        ]
    for op, units in forward.by_op.items():
        record_work(op, BACKWARD_COST * units)
    return torch.autograd.grad(loss, list(leaves.values()))
