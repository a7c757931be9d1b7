"""Figures that no deployable rule can reach, read from the table of all subsets."""

from collections.abc import Sequence

import numpy as np

from pyvox.planning.teacher import subset_of, subsets_of_size

DIAGNOSTICS = ("oracle", "cross_query_oracle", "random_expected", "worst", "query_nearest")


def best_subset(errors: np.ndarray, budget: int) -> int:
    """The subset of this size with the least of errors [2^N]."""
    subsets = subsets_of_size(len(errors).bit_length() - 1, budget)
    return int(subsets[errors[subsets].argmin()])


def diagnostics(scores: np.ndarray, nearest: Sequence[int], budget: int) -> dict[str, np.ndarray]:
    """Each diagnostic's [Q, METRICS], from scores [2^N, Q, METRICS] and `Teacher.nearest_to_queries()`."""
    errors = scores[..., 0].astype(np.float64)
    queries = range(errors.shape[1])
    by_the_others = [best_subset(np.delete(errors, query, 1).mean(1), budget) for query in queries]
    figures = (
        scores[best_subset(errors.mean(1), budget)],
        scores[by_the_others, queries],
        scores[subsets_of_size(len(nearest), budget)].mean(0, dtype=np.float64),
        scores[best_subset(-errors.mean(1), budget)],
        scores[subset_of(nearest[:budget])],
    )
    return dict(zip(DIAGNOSTICS, figures, strict=True))
