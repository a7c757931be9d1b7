"""The raw tables: for each episode, every subset's scores and every rule's choices."""

import zlib
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np
import torch

from pyvox.data.datasets import Dataset
from pyvox.data.episodes import Episode
from pyvox.data.frames import Frames
from pyvox.evaluate.metrics import true_depth
from pyvox.evaluate.regions import near_context
from pyvox.ops.reproject import reproject
from pyvox.planning import AuditError, MeasurementEnv, Pool, Rule, Teacher, run_rule
from pyvox.planning.audit import audit_teacher
from pyvox.planning.features import FEATURES
from pyvox.planning.layers import measured_points
from pyvox.planning.teacher import DepthModel, members, subset_of
from pyvox.studies.planning.config import PlanningConfig

COHORTS = ("main", "gap", "far")


class Choices(TypedDict):
    """All that is decided without the queries."""

    subsets: dict[str, list[int]]  # By rule, for each budget from 0 to the size of the pool.
    features: dict[str, np.ndarray]  # [N], given the context alone.
    audited_reads: int


class Table(TypedDict):
    scene: str
    choices: Choices
    scores: np.ndarray  # [2^N, Q, METRICS]
    nearest: list[int]


def choose_all(pool: Pool, rules: Mapping[str, Rule]) -> Choices:
    # The largest budget goes first, since its remembered scores serve all the others.
    budgets = range(len(pool), -1, -1)
    subsets = {
        name: [subset_of(run_rule(rule, pool, k)) for k in budgets][::-1] for name, rule in rules.items()
    }
    features = {name: MeasurementEnv(pool, 0).scores(feature) for name, feature in FEATURES.items()}
    return {"subsets": subsets, "features": features, "audited_reads": len(pool.reads)}


def scene_tables(
    dataset: Dataset,
    episode: Episode,
    config: PlanningConfig,
    constant: float,
    rules: Mapping[str, Rule],
    model: DepthModel | None,
) -> dict[str, list[Table]]:
    """By cohort, a table for each of the two contexts. A cohort has none if a query has no true depth."""
    scene, numbers = episode.scene, episode.candidates
    candidates = dataset.load(scene, numbers)
    apart = np.abs(np.subtract.outer(numbers, episode.queries)).min(1) >= config.gap * config.episode.stride
    kept = np.flatnonzero(apart).tolist()
    tables: dict[str, list[Table]] = {cohort: [] for cohort in COHORTS}
    for role, context_numbers in enumerate(episode.contexts):
        context = dataset.load(scene, context_numbers)
        seed = (config.rule_seed, zlib.crc32(scene.encode(errors="surrogatepass")), role)
        pool = Pool(context, candidates, numbers, seed=seed)
        choices, gap_choices = choose_all(pool, rules), None
        if len(kept) >= max(config.budgets):
            gap_choices = choose_all(
                Pool(context, candidates[kept], [numbers[i] for i in kept], seed=seed), rules
            )

        # Only now, with every choice made, are the queries loaded.
        for cohort, held_out in (("main", episode.queries), ("far", episode.far_queries)):
            if (
                not held_out
                or not true_depth(queries := dataset.truth(scene, held_out)).flatten(1).any(1).all()
            ):
                continue
            first_read, teacher = len(pool.reads), Teacher(pool, queries, constant)
            scores, nearest = teacher.score_subsets(model), teacher.nearest_to_queries()
            audit_teacher(pool.reads[first_read:])
            _check_unions(teacher, context, candidates, queries)
            tables[cohort].append(Table(scene=scene, choices=choices, scores=scores, nearest=nearest))
            if cohort == "main" and gap_choices is not None:
                scores, nearest = _restricted(scores, kept), [kept.index(i) for i in nearest if i in kept]
                tables["gap"].append(Table(scene=scene, choices=gap_choices, scores=scores, nearest=nearest))
    return tables


def _restricted(scores: np.ndarray, kept: Sequence[int]) -> np.ndarray:
    """The table of the pool that holds only the `kept` candidates."""
    return scores[[subset_of(kept[bit] for bit in members(subset)) for subset in range(1 << len(kept))]]


def _check_unions(teacher: Teacher, context: Frames, candidates: Frames, queries: Frames) -> None:
    """With no candidate and with all of them, the per-frame shortcut must equal the plain computation."""
    for subset, sources in ((0, [context]), ((1 << len(candidates)) - 1, [context, *candidates])):
        plain = reproject(torch.cat([measured_points(source) for source in sources]), queries.cameras)
        if not torch.equal(teacher.zbuffer(subset).nan_to_num(posinf=0), plain):
            raise AuditError("the per-frame z-buffers differ from one reprojection of all the points")
    if not torch.equal(teacher.covered(0), near_context(context, queries)):
        raise AuditError("NEAR differs from that of the other studies")
