"""Fast-weight write rules. Each proposes increments for the carrier's two writable matrices."""

from pyvox.model.writes.gradient import GradientWrites
from pyvox.model.writes.residual import ResidualWrites
from pyvox.model.writes.rule import Snapshot, WriteConfig, WriteRule
from pyvox.model.writes.statistics import StatisticsWrites

RULES: dict[str, type[WriteRule]] = {
    "statistics": StatisticsWrites,
    "residual": ResidualWrites,
    "gradient": GradientWrites,
}

__all__ = ["RULES", "Snapshot", "WriteConfig", "WriteRule"]
