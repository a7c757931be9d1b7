"""From one cohort's raw tables to its budget curve and its verdicts. The scene is the unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyvox.evaluate.statistics import Gain, Interval, Verdict, bootstrap, gate, scene_means
from pyvox.planning.diagnostics import diagnostics
from pyvox.planning.scoring import METRICS
from pyvox.studies.planning.config import PlanningConfig
from pyvox.studies.planning.tables import Table
from pyvox.studies.planning.utility import Utility, analyse_utility


@dataclass(frozen=True)
class Comparison:
    """A fall in AbsRel, scene by scene."""

    gain: Gain
    median: float
    better: int
    tied: int
    worse: int
    top_three_share: float | None  # Of the summed positive gains.


@dataclass(frozen=True)
class AtBudget:
    errors: dict[str, Interval]  # AbsRel over ALL, by method.
    best_rule: str
    oracle_over_no_depth: Comparison
    oracle_over_best_rule: Comparison
    cross_query_over_best_rule: Comparison
    headroom_shares: dict[str, float | None]  # By rule: (rule - oracle) / (no extra depth - oracle).
    headroom: bool
    verdict: Verdict


@dataclass(frozen=True)
class Cohort:
    scenes: list[str]
    curves: dict[str, dict[str, list[float]]]  # By method and metric, for each budget from 0.
    budgets: dict[int, AtBudget]
    oracle_increments: list[float]  # What the oracle gains from each further frame.
    utility: Utility


def analyse(tables: Sequence[Table], config: PlanningConfig) -> Cohort:
    scenes = list(dict.fromkeys(table["scene"] for table in tables))
    most = min(len(table["nearest"]) for table in tables)
    episodes = [[_methods(table, budget) for budget in range(most + 1)] for table in tables]
    values = {}  # By method, [scene, budget, metric].
    for method in episodes[0][0]:
        scores = np.array([[budget[method] for budget in episode] for episode in episodes], np.float64)
        scores = scores.reshape(len(scenes), -1, *scores.shape[1:]).transpose(0, 2, 4, 1, 3)
        values[method] = scene_means(scores.reshape(-1, *scores.shape[3:])).reshape(scores.shape[:3])
    curves = {
        method: {metric: scene_means(each[..., index].T).tolist() for index, metric in enumerate(METRICS)}
        for method, each in values.items()
    }
    rules, no_depth = list(tables[0]["choices"]["subsets"]), values["oracle"][:, 0, 0]
    budgets = {
        budget: judge({name: each[:, budget, 0] for name, each in values.items()}, no_depth, rules, config)
        for budget in config.budgets
    }
    return Cohort(
        scenes, curves, budgets, (-np.diff(curves["oracle"]["all"])).tolist(), analyse_utility(tables)
    )


def judge(
    errors: dict[str, np.ndarray], no_depth: np.ndarray, rules: Sequence[str], config: PlanningConfig
) -> AtBudget:
    """The verdict at one budget, from each method's error in each scene."""
    seed, oracle = config.bootstrap_seed, errors["oracle"]
    best = min(rules, key=lambda rule: errors[rule].mean())
    possible = float((no_depth - oracle).mean())
    shares = {
        rule: float((errors[rule] - oracle).mean()) / possible if possible > 0 else None for rule in rules
    }
    transferable = _compare(errors[best] - errors["cross_query_oracle"], seed)
    share = shares[best]
    verdict = transferable.gain.verdict(share is not None and share >= config.least_headroom_share)
    return AtBudget(
        errors={method: bootstrap(each, seed=seed) for method, each in errors.items()},
        best_rule=best,
        oracle_over_no_depth=_compare(no_depth - oracle, seed),
        oracle_over_best_rule=_compare(errors[best] - oracle, seed),
        cross_query_over_best_rule=transferable,
        headroom_shares=shares,
        headroom=verdict == Verdict.SUPPORTED,
        verdict=verdict,
    )


def _methods(table: Table, budget: int) -> dict[str, np.ndarray]:
    """[Q, METRICS] for each rule and diagnostic."""
    rules = {rule: table["scores"][subsets[budget]] for rule, subsets in table["choices"]["subsets"].items()}
    return rules | diagnostics(table["scores"], table["nearest"], budget)


def _compare(gains: np.ndarray, seed: int) -> Comparison:
    positive = np.sort(gains[gains > 0])
    top_three = float(positive[-3:].sum() / positive.sum()) if len(positive) else None
    counts = len(positive), int((gains == 0).sum()), int((gains < 0).sum())
    return Comparison(gate(gains, seed=seed), float(np.median(gains)), *counts, top_three)
