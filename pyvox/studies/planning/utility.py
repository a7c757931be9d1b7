"""Is the worth of one frame predictable? Descriptive figures, which have no say in the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from pyvox.planning.scoring import METRICS
from pyvox.planning.teacher import subsets_of_size
from pyvox.studies.planning.tables import Table


@dataclass(frozen=True)
class Predictor:
    """A feature against the utility of a first frame, within episodes in which both vary."""

    episodes: int
    mean_spearman: float | None
    mean_absolute_spearman: float | None
    top_one_agreement: float | None
    strength: str


@dataclass(frozen=True)
class Utility:
    """A frame's utility is the fall in AbsRel over ALL that measuring it brings."""

    marginal: list[float]  # Its mean, given 0, 1, ... other frames.
    best_positions: list[int]  # Episodes in which each position of the pool is the best first frame.
    modal_share: float
    scene_dependent: bool
    predictors: dict[str, Predictor]
    query_coverage: Predictor  # The gain in the queries' coverage, which only the teacher knows.
    candidates: int
    uncovered_but_useless: int  # In an episode's top third by uncovered share, and bottom third by utility.
    covered_but_useful: int  # The reverse.


def analyse_utility(tables: Sequence[Table]) -> Utility:
    means = [table["scores"].mean(1, dtype=np.float64) for table in tables]
    sizes = [len(table["nearest"]) for table in tables]
    steps = [mean[subsets_of_size(size, 1)] - mean[0] for mean, size in zip(means, sizes, strict=True)]
    utilities = [-step[:, 0] for step in steps]
    # Averaged over all histories of a size, marginal utility is a difference of two means.
    by_size = [
        [mean[subsets_of_size(size, budget), 0].mean() for budget in range(min(sizes) + 1)]
        for mean, size in zip(means, sizes, strict=True)
    ]
    # Where no frame helps more than another, none is the best.
    best = np.bincount([each.argmax() for each in utilities if np.ptp(each)], minlength=max(sizes))
    modal_share = float(best.max() / best.sum()) if best.any() else float("nan")
    names = tables[0]["choices"]["features"]
    features = {name: [table["choices"]["features"][name] for table in tables] for name in names}
    uncovered, useful = (
        np.concatenate([_thirds(row) for row in rows]) for rows in (features["uncovered"], utilities)
    )
    return Utility(
        marginal=(-np.diff(np.mean(by_size, 0))).tolist(),
        best_positions=best.tolist(),
        modal_share=modal_share,
        scene_dependent=modal_share < 0.5,
        predictors={name: _predictor(values, utilities) for name, values in features.items()},
        query_coverage=_predictor([step[:, METRICS.index("coverage_all")] for step in steps], utilities),
        candidates=sum(sizes),
        uncovered_but_useless=int(((uncovered == 2) & (useful == 0)).sum()),
        covered_but_useful=int(((uncovered == 0) & (useful == 2)).sum()),
    )


def _thirds(values: np.ndarray) -> np.ndarray:
    """0, 1 or 2 by rank; ties share their mean rank."""
    return (3 * (rankdata(values) - 0.5) / len(values)).astype(int)


def _predictor(features: Sequence[np.ndarray], utilities: Sequence[np.ndarray]) -> Predictor:
    pairs = [pair for pair in zip(features, utilities, strict=True) if all(map(np.ptp, pair))]
    if not pairs:
        return Predictor(0, None, None, None, "UNDEFINED")
    spearman = np.array(
        [np.corrcoef(rankdata(feature), rankdata(utility))[0, 1] for feature, utility in pairs]
    )
    size = float(np.abs(spearman).mean())
    agreement = float(np.mean([utility[feature.argmax()] == utility.max() for feature, utility in pairs]))
    strength = "STRONG" if size > 0.6 else "MODERATE" if size >= 0.3 else "WEAK"
    return Predictor(len(pairs), float(spearman.mean()), size, agreement, strength)
