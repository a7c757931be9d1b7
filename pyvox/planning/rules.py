"""The deployable rules. Each is one function that spends the whole budget; ties go to the earlier frame."""

import numpy as np

from pyvox.planning import features
from pyvox.planning.environment import Feature, MeasurementEnv, Rule


def uniform(env: MeasurementEnv) -> None:
    """The middles of equal shares of the candidates."""
    for share in range(env.budget):
        env.request_depth((2 * share + 1) * len(env) // (2 * env.budget))


def temporal_even(env: MeasurementEnv) -> None:
    """The frames nearest to evenly spaced times, from first to last; for one frame, the middle."""
    for share in np.linspace(0, 1, env.budget) if env.budget != 1 else [0.5]:
        time = env.positions[0] + share * (env.positions[-1] - env.positions[0])
        env.request_best(-np.abs(env.positions - time).round(6))


def latest(env: MeasurementEnv) -> None:
    """The newest frames."""
    _take_top(env, features.recency)


def random_seeded(env: MeasurementEnv) -> None:
    """One seeded draw."""
    for candidate in env.rng.choice(len(env), env.budget, replace=False):
        env.request_depth(candidate)


def pose_farthest(env: MeasurementEnv) -> None:
    """Again and again, the camera farthest from every measured one."""
    gaps = env.scores(features.pose_distance)
    for _ in range(env.budget):
        gaps = np.minimum(gaps, features.pose_gap(env.cameras, env.request_best(gaps).cameras))


def max_uncovered(env: MeasurementEnv) -> None:
    """The views that the context covers least."""
    _take_top(env, features.uncovered)


def max_novelty_3d(env: MeasurementEnv) -> None:
    """The views whose filled surface lies most often far from the context's points."""
    _take_top(env, features.novelty)


def greedy_coverage(env: MeasurementEnv) -> None:
    """Again and again, the view that is covered least by all that is measured."""
    _take_greedily(env, features.uncovered)


def greedy_fill_distance(env: MeasurementEnv) -> None:
    """Again and again, the view whose pixels are farthest from a measured hit."""
    _take_greedily(env, features.fill_distance)


def greedy_photometric(env: MeasurementEnv) -> None:
    """Again and again, the view whose colours are worst predicted by reprojection."""
    _take_greedily(env, features.photometric_residual)


def _take_top(env: MeasurementEnv, feature: Feature) -> None:
    scores = env.scores(feature)
    for _ in range(env.budget):
        env.request_best(scores)


def _take_greedily(env: MeasurementEnv, feature: Feature) -> None:
    for _ in range(env.budget):
        env.request_best(env.scores(feature))


DEPTHLESS_RULES = (uniform, temporal_even, latest, random_seeded, pose_farthest)
CONTEXT_RULES = (max_uncovered, max_novelty_3d)
GREEDY_RULES = (greedy_coverage, greedy_fill_distance, greedy_photometric)
RULES: dict[str, Rule] = {rule.__name__: rule for rule in (*DEPTHLESS_RULES, *CONTEXT_RULES, *GREEDY_RULES)}
