"""The only thing that a deployable rule sees."""

import operator
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.planning.audit import AuditError, Purpose, Read, audit_rule
from pyvox.planning.pool import Pool

Rule = Callable[["MeasurementEnv"], None]
Feature = Callable[["MeasurementEnv"], np.ndarray]


class MeasurementEnv:
    """N candidates, numbered from 0 in capture order, whose depth is hidden until it is requested.

    Treat what it returns as read-only: it is shared with the other rules.
    """

    def __init__(self, pool: Pool, budget: int) -> None:
        if not isinstance(pool, Pool):
            raise TypeError(f"a rule runs on a Pool, not on a {type(pool).__name__}")
        if not 0 <= operator.index(budget) <= len(pool):
            raise InputError(f"the budget must be from 0 to the {len(pool)} candidates, got {budget}")
        self._pool, self._budget, self._first_read = pool, budget, len(pool.reads)
        self._requested: dict[int, Frames] = {}
        self._unions: dict[str, tuple[int, Tensor]] = {}
        self._colors: tuple[int, Tensor, Tensor] | None = None
        self.positions = pool.positions  # [N] frame numbers
        self.rng = np.random.default_rng([*pool.seed, budget])

    def __len__(self) -> int:
        return len(self._pool)

    @property
    def budget(self) -> int:
        return self._budget

    @property
    def requested(self) -> tuple[int, ...]:
        return tuple(self._requested)

    @property
    def available(self) -> list[int]:
        return [candidate for candidate in range(len(self)) if candidate not in self._requested]

    @property
    def reads(self) -> list[Read]:
        return self._pool.reads[self._first_read :]

    @property
    def cameras(self) -> Cameras:
        """Of all candidates."""
        self._pool.reads.append(Read("candidate", "camera", None, Purpose.FREE_INPUT))
        return self._pool.cameras

    @property
    def color(self) -> Tensor:
        """[N,3,H,W] of all candidates."""
        self._pool.reads.append(Read("candidate", "color", None, Purpose.FREE_INPUT))
        return self._pool.color

    @property
    def measured(self) -> list[Frames]:
        """The context, then each requested frame, with depth."""
        self._pool.reads.append(Read("context", "depth", None, Purpose.FREE_INPUT))
        return [self._pool.context, *self._requested.values()]

    def request_depth(self, candidate: int) -> Frames:
        """Spend one unit of the budget, and return that frame with its depth."""
        candidate = operator.index(candidate)
        if not 0 <= candidate < len(self):
            raise AuditError(f"{candidate} is not one of the {len(self)} candidates")
        if candidate in self._requested:
            raise AuditError(f"candidate {candidate} was requested already")
        if len(self._requested) == self._budget:
            raise AuditError(f"the budget of {self._budget} is spent")
        self._requested[candidate] = self._pool.read_depth(candidate, Purpose.REQUEST_DEPTH)
        return self._requested[candidate]

    def request_best(self, scores: np.ndarray | Tensor) -> Frames:
        """Request the available candidate with the highest of scores [N]; on a tie, the earliest."""
        scores, available = np.asarray(scores), self.available
        if scores.shape != (len(self),) or np.isnan(scores[available]).any():
            raise ValueError(f"scores must be {len(self)} numbers, one for each candidate, and not NaN")
        return self.request_depth(available[scores[available].argmax()] if available else 0)

    def scores(self, feature: Feature) -> np.ndarray:
        """`feature(self)`, remembered across budgets. It must depend only on what is measured."""
        key = (feature, frozenset(self._requested))
        if key not in self._pool.remembered:
            self._pool.remembered[key] = np.asarray(feature(self))
        return self._pool.remembered[key].copy()

    def reprojected_depth(self) -> Tensor:
        """[N,H,W] z-buffers of all that is measured, in the candidates' cameras; infinite where empty."""
        return self._union("depth")

    def reprojected_color(self) -> Tensor:
        """[N,3,H,W] the colours of those hits."""
        if self._colors is None:
            self._colors = 1, self._pool.layer(None).depth, self._pool.layer(None).color
        merged, depth, color = self._colors
        for source in (None, *self._requested)[merged:]:
            layer = self._pool.layer(source)
            # Weights of 0 and 1 select, and much faster than `where`.
            color = torch.lerp(
                color, layer.color, torch.lt(layer.depth, depth, out=torch.empty_like(depth))[:, None]
            )
            depth = torch.minimum(depth, layer.depth)
        self._colors = 1 + len(self._requested), depth, color
        return color

    def hit_distance(self) -> Tensor:
        """[N,H,W] pixels to the nearest of those hits, capped at 32."""
        return self._union("hit_distance")

    def _union(self, field: str) -> Tensor:
        """A field of the layers of all that is measured. Only layers added since the last call cost time."""
        sources = (None, *self._requested)
        if field not in self._unions:
            self._unions[field] = 1, getattr(self._pool.layer(None), field)
        merged, union = self._unions[field]
        for source in sources[merged:]:
            union = torch.minimum(union, getattr(self._pool.layer(source), field))
        self._unions[field] = len(sources), union
        return union


def run_rule(rule: Rule, pool: Pool, budget: int) -> tuple[int, ...]:
    """The candidates that `rule` requests, in that order, after an audit of its reads."""
    env = MeasurementEnv(pool, budget)
    rule(env)
    audit_rule(env.reads, budget)
    return env.requested
