"""AbsRel and coverage of many predictions of one query."""

import numpy as np

METRICS = ("all", "near", "far", "coverage_all", "coverage_far", "learned_all", "learned_near", "learned_far")


class QueryScorer:
    """NEAR is covered by every subset, so coverage and the learned backend only need the FAR pixels.

    Args:
        truth: [H,W] depth.
        covers: [1+N,H,W] the pixels that the context covers, then those that each candidate does.
        guess: [H,W] the learned model's depth, for what is left uncovered.
    """

    def __init__(self, truth: np.ndarray, covers: np.ndarray, guess: np.ndarray | None) -> None:
        self._truth, covers = truth.ravel(), covers.reshape(len(covers), -1)
        valid = self._truth > 0
        weights = valid / np.where(valid, self._truth, 1)
        self._far = np.flatnonzero(valid & ~covers[0])
        self._near_weights, self._far_weights = weights * covers[0], weights[self._far]
        self._counts = np.array([valid.sum(), valid.sum() - len(self._far), len(self._far)])
        # For each FAR pixel, the subset of all the candidates that cover it.
        self._coverers = ((1 << np.arange(len(covers) - 1)) @ covers[1:, self._far]).astype(np.int16)
        self._guess_errors = None if guess is None else np.abs(guess.ravel() - self._truth)[self._far]

    def score(self, subsets: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """[S, METRICS] of subsets [S] and their depths [S,H,W], which are overwritten."""
        errors = depths.reshape(len(subsets), -1)
        np.abs(np.subtract(errors, self._truth, out=errors), out=errors)
        far_errors = errors.take(self._far, 1)
        near = _weighted_sums(errors, self._near_weights)
        far = _weighted_sums(far_errors, self._far_weights)
        covered = subsets.astype(np.int16)[:, None] & self._coverers != 0
        reached = np.array([np.count_nonzero(row) for row in covered])
        learned = [np.full(len(subsets), np.nan)] * 3
        if self._guess_errors is not None:
            mixed = _weighted_sums(np.where(covered, far_errors, self._guess_errors), self._far_weights)
            learned = [near + mixed, near, mixed]
        sums = np.stack([near + far, near, far, self._counts[1] + reached, reached, *learned], 1)
        with np.errstate(invalid="ignore"):
            return sums / self._counts[[0, 1, 2, 0, 2, 0, 1, 2]]


def _weighted_sums(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Not a matrix product, whose rounding depends on the row's place: equal predictions must tie."""
    return np.einsum("sp,p->s", rows, weights)
