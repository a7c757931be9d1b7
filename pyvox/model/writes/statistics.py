"""Writes whose targets come from the lifted feature statistics, which no fast weight can change."""

from collections.abc import Sequence

from torch import Tensor, nn

from pyvox.model.carrier import SITES, CarrierConfig
from pyvox.model.writes.rule import Snapshot, WriteConfig, WriteHead, WriteRule


class StatisticsWrites(WriteRule):
    def __init__(self, carrier: CarrierConfig, config: WriteConfig) -> None:
        super().__init__(carrier, config)
        self.heads = nn.ModuleDict({site: WriteHead(2 * carrier.width + 7, carrier.width) for site in SITES})

    def propose(self, snapshot: Snapshot, sites: Sequence[str]) -> dict[str, Tensor]:
        reading = snapshot.reading
        statistics, mask = self.packed(reading.statistics), self.packed(reading.support)
        return {
            site: self.heads[site](statistics, self.packed(reading.activations[site]), mask, self)
            for site in sites
        }
