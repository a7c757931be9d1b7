"""Writes whose targets come from the new frame's rendering residual, lifted onto the grid."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import pyvox
from pyvox.model.carrier import SITES, CarrierConfig
from pyvox.model.writes.rule import Snapshot, WriteConfig, WriteHead, WriteRule

CLUES, CROSSED = 9, 4  # The leading clues are also multiplied by each of the voxel's features.
GATES = {"fuse": 1.0, "complete": 0.25}  # at first; no layer follows the second site to damp its writes


class ResidualWrites(WriteRule):
    """Each clue says how a voxel's density or colour should move to explain its pixel; the heads learn how
    to bring that about. They start near 0: training is slow to undo a random direction.
    """

    RATE, MAX_NORM = 0.2, 0.25

    def __init__(self, carrier: CarrierConfig, config: WriteConfig) -> None:
        super().__init__(carrier, config)
        heads = {
            site: WriteHead(CLUES + CROSSED * carrier.width, carrier.width, bias=False) for site in SITES
        }
        for site, head in heads.items():
            nn.init.normal_(head.target.weight, std=0.002)
            nn.init.constant_(head.gate, GATES[site])
        self.heads = nn.ModuleDict(heads)
        self.voxels_per_token = carrier.grid**3 / len(self.pack)

    def propose(self, snapshot: Snapshot, sites: Sequence[str]) -> dict[str, Tensor]:
        clues, seen = self.clues(snapshot)
        reading = snapshot.reading
        # What a change of weights does to a voxel depends on which of its channels are active.
        crossed = clues[:, :CROSSED, None] * self.packed(reading.refined).detach().tanh()[:, None]
        inputs, mask = torch.cat([clues, crossed.flatten(1)], 1), seen & self.packed(reading.support)
        return {
            site: self.heads[site](inputs, self.packed(reading.activations[site]), mask, self)
            for site in sites
        }

    @torch.no_grad()
    def clues(self, snapshot: Snapshot) -> tuple[Tensor, Tensor]:
        """[tokens, CLUES] each voxel's share of its pixel's residual, and [tokens] whether the frame sees it.

        A residual does not say where along its ray the fault lies. Rendering as far as each voxel does: more
        density there puts the voxel's own depth and colour in the place of what lies behind it.
        """
        state, frame = snapshot.reading.state, snapshot.frame
        depth, color, *_ = snapshot.render(state, frame.cameras)
        assert color is not None
        sensed = torch.zeros_like(depth) if frame.depth is None else frame.depth
        depths = torch.stack([depth, torch.where(sensed > 0, sensed, depth), (sensed > 0).to(depth.dtype)], 1)
        points, eye = self.packed(state.volume.centers), frame.cameras.centers
        lifted = pyvox.lift(torch.cat([depths, color, frame.color - color], 1), frame.cameras, points)
        rendered, measured, known, shown, color_error = lifted.mean.split([1, 1, 1, 3, 3], 1)

        distance = (points - eye).norm(dim=1, keepdim=True)
        front = state.render_rays(eye.expand_as(points), points - eye, far=distance[:, 0])
        clear, measured = 1 - front.opacity[:, None], measured.clamp(min=1e-3)
        depth_effect = (clear * distance - (rendered - front.depth[:, None])) / measured
        color_effect = clear * self.packed(state.color.flatten(1), 1).T - (shown - front.color)
        depth_error, color_error = (10 * (1 - rendered / measured)).tanh(), (10 * color_error).tanh()
        ahead = (measured - distance) / (state.volume.voxel_size.norm() / 2)
        at_surface = known * (-ahead.square().clamp(max=60) / 2).exp()
        in_free_space = known * (4 * (ahead - 1)).clamp(min=-30).sigmoid()

        # A voxel counts by the part of the image that it covers, and by how its opacity answers to its logit.
        edge, logit = state.volume.voxel_size.prod() ** (1 / 3), self.packed(state.density.flatten())[:, None]
        cover = 16 * self.voxels_per_token * (edge / distance.clamp(min=edge)).square()
        opacity = 1 - (-edge * nn.functional.softplus(logit)).exp()
        for_density = [
            4 * depth_error * depth_effect,
            (color_error * color_effect).sum(1, keepdim=True),
            in_free_space,
            at_surface,
            at_surface * clear,
            at_surface * depth_error,
        ]
        clues = torch.cat(
            [edge * logit.sigmoid() * torch.cat(for_density, 1), color_error * clear * opacity], 1
        )
        return cover * clues, lifted.count > 0
