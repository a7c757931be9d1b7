"""Writes whose targets come from the new frame's rendering residual, lifted onto the grid."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import pyvox
from pyvox.model.carrier import SITES, CarrierConfig
from pyvox.model.writes.rule import Snapshot, WriteConfig, WriteHead, WriteRule

CLUES = 7


class ResidualWrites(WriteRule):
    """A frame that the state already explains writes nothing: every clue is 0, and the heads have no bias."""

    RATE, MAX_NORM = 0.02, 0.25

    def __init__(self, carrier: CarrierConfig, config: WriteConfig) -> None:
        super().__init__(carrier, config)
        self.heads = nn.ModuleDict({site: WriteHead(CLUES, carrier.width, bias=False) for site in SITES})

    def propose(self, snapshot: Snapshot, sites: Sequence[str]) -> dict[str, Tensor]:
        clues, seen = self.clues(snapshot)
        mask, activations = seen & self.packed(snapshot.reading.support), snapshot.reading.activations
        return {site: self.heads[site](clues, self.packed(activations[site]), mask, self) for site in sites}

    @torch.no_grad()
    def clues(self, snapshot: Snapshot) -> tuple[Tensor, Tensor]:
        """[tokens, CLUES] each voxel's share of its pixel's residual, and [tokens] whether the frame sees it.

        A ray's residual says nothing of where along it the fault lies, so it is offered at the rendered
        surface, at the measured one and in front. The heads learn which to believe.
        """
        state, frame = snapshot.reading.state, snapshot.frame
        rendered, color, *_ = snapshot.render(state, frame.cameras)
        assert color is not None
        measured = rendered if frame.depth is None else torch.where(frame.depth > 0, frame.depth, rendered)
        images = torch.cat([torch.stack([rendered, measured], 1), frame.color - color], 1)
        points = self.packed(state.volume.centers)
        lifted = pyvox.lift(images, frame.cameras, points)
        depths, color_error = lifted.mean.split([2, 3], 1)
        distance = (points - frame.cameras.centers).norm(dim=1, keepdim=True)
        ahead = (depths - distance) / state.volume.voxel_size.mean()
        at_rendered, at_measured = (-ahead.square().clamp(max=60) / 2).exp().split(1, 1)
        error = (4 * depths.diff(dim=1) / depths[:, 1:].clamp(min=1e-3)).clamp(-1, 1)
        places = torch.cat([at_rendered, at_measured, (2 * ahead[:, :1]).clamp(min=-30).sigmoid()], 1)
        clues = torch.cat([error * places, at_measured - at_rendered, 4 * color_error * at_rendered], 1)
        return clues, lifted.count > 0
