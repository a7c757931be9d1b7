"""Paired statistics: the bootstrap, the gate and the verdicts that every study shares.

The unit is the scene (or the seed, in a study without scenes): give one number per unit.

    gain = paired_gain(baseline_errors, model_errors)   # positive where the model's error is lower
    gain.mean, gain.low, gain.high, gain.passes
    gain.verdict(controls_pass=True)                    # Verdict.SUPPORTED, ...
    f"{gain:.3f}"                                       # '0.031 (95% interval 0.012 to 0.049)'

Results are frozen dataclasses of plain numbers, which the study runner writes to JSON as they are.
"""

import enum
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

DRAWS = 10_000
MIN_SHARE_IMPROVED = 0.75
MAX_SINGLE_SHARE = 0.5
# With fewer, pure noise makes every unit improve more often than the 2.5% that the interval allows.
MIN_UNITS = 6
_RESAMPLED_VALUES_AT_ONCE = 1 << 22


class Verdict(enum.StrEnum):
    SUPPORTED = "SUPPORTED"
    PARTIAL = "PARTIAL"
    HARMFUL = "HARMFUL"
    NOT_ESTABLISHED = "NOT_ESTABLISHED"


@dataclass(frozen=True)
class Interval:
    """A mean over `count` units with its 95% percentile-bootstrap interval."""

    mean: float
    low: float
    high: float
    count: int

    def __format__(self, spec: str) -> str:
        spec = spec or ".3g"
        if self.count < 2:
            return f"{self.mean:{spec}} (one value, no interval)"
        return f"{self.mean:{spec}} (95% interval {self.low:{spec}} to {self.high:{spec}})"

    def __str__(self) -> str:
        return format(self)

    @property
    def above_zero(self) -> bool:
        """Whether the interval lies above 0 and rests on enough units to be believed."""
        return self.count >= MIN_UNITS and self.low > 0

    @property
    def below_zero(self) -> bool:
        return self.count >= MIN_UNITS and self.high < 0


@dataclass(frozen=True)
class Gain(Interval):
    """Per-unit gains (positive is better), their interval, and the gate's figures."""

    values: tuple[float, ...]
    share_improved: float  # Ties count as improved.
    worst_leave_one_out: float | None  # None for a single unit.
    largest_share: float | None  # Of the summed positive gains; None if no unit gains.
    passes: bool

    def verdict(self, controls_pass: bool = True) -> Verdict:
        if self.passes and controls_pass:
            return Verdict.SUPPORTED
        if self.above_zero:
            return Verdict.PARTIAL
        return Verdict.HARMFUL if self.below_zero else Verdict.NOT_ESTABLISHED


@dataclass(frozen=True)
class Summary:
    count: int
    mean: float
    std: float | None  # The sample standard deviation; None for a single value.
    minimum: float
    lower_quartile: float
    median: float
    upper_quartile: float
    maximum: float


def bootstrap(values: ArrayLike, *, draws: int = DRAWS, seed: int = 0) -> Interval:
    """The mean of one value per unit, with its interval. The same values always give the same interval."""
    units = _units(values)
    generator = np.random.default_rng(seed)
    batch = max(1, _RESAMPLED_VALUES_AT_ONCE // len(units))
    means = [
        units[generator.integers(len(units), size=(min(batch, draws - start), len(units)))].mean(axis=1)
        for start in range(0, draws, batch)
    ]
    low, high = np.quantile(np.concatenate(means), [0.025, 0.975])
    return Interval(float(units.mean()), float(low), float(high), len(units))


def gate(gains: ArrayLike, *, draws: int = DRAWS, seed: int = 0) -> Gain:
    """Judge one gain per unit.

    It passes if its interval lies above 0, at least 75% of units improve or tie, it stays positive with
    any one unit left out, and no unit supplies more than half of the summed gains.
    """
    units = _units(gains)
    interval = bootstrap(units, draws=draws, seed=seed)
    share_improved = float(np.mean(units >= 0))
    leave_one_out = float(np.sort(units)[:-1].mean()) if len(units) > 1 else None
    largest_share = float(units.max() / units.clip(min=0).sum()) if units.max() > 0 else None
    passes = (
        interval.above_zero
        and share_improved >= MIN_SHARE_IMPROVED
        and (leave_one_out is not None and leave_one_out > 0)
        and (largest_share is not None and largest_share <= MAX_SINGLE_SHARE)
    )
    return Gain(
        **vars(interval),
        values=tuple(units.tolist()),
        share_improved=share_improved,
        worst_leave_one_out=leave_one_out,
        largest_share=largest_share,
        passes=passes,
    )


def paired_gain(baseline: ArrayLike, method: ArrayLike, *, higher_is_better: bool = False) -> Gain:
    """Gate the gain of `method` over `baseline`, scored on the same units in the same order."""
    before, after = _units(baseline), _units(method)
    if len(before) != len(after):
        raise ValueError(f"paired scores need the same units, not {len(before)} and {len(after)}")
    return gate(after - before if higher_is_better else before - after)


def describe(values: ArrayLike) -> Summary:
    units = _units(values)
    std = float(units.std(ddof=1)) if len(units) > 1 else None
    return Summary(
        len(units), float(units.mean()), std, *np.quantile(units, [0, 0.25, 0.5, 0.75, 1]).tolist()
    )


def scene_means(scores: ArrayLike) -> np.ndarray:
    """Reduce [scene, context, query, seed] to [scene], last axis first; any inner axes may be absent.

    NaN marks an undefined score, such as an empty region, and is skipped. A scene with none stays NaN.
    """
    means = np.asarray(scores, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        while means.ndim > 1:
            means = np.nansum(means, axis=-1) / (~np.isnan(means)).sum(axis=-1)
    return means


def _units(values: ArrayLike) -> np.ndarray:
    units = np.asarray(values, dtype=np.float64)
    if units.ndim != 1 or not len(units):
        raise ValueError(f"expected one value per unit and at least one unit, not shape {units.shape}")
    if not np.isfinite(units).all():
        raise ValueError(f"units {np.flatnonzero(~np.isfinite(units)).tolist()} have no finite value")
    return units
