"""Offline diagnostics. They read the test labels, so none is a method, and nothing is selected with them."""

import math
from typing import Any

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from pyvox.evaluate import metrics
from pyvox.evaluate.rollout import Rollout, Trajectory, load_inputs, query_error
from pyvox.evaluate.states import stack
from pyvox.model.streaming import ACTIONS
from pyvox.stream.stream import Stream
from pyvox.studies.controller.contest import Contest
from pyvox.studies.trajectories.search import local_search
from pyvox.train.branches import branch, budget_for, play
from pyvox.train.data import Data

ORDERINGS = ("the new frame's colour", "held-out colour", "held-out normals")
INTERVENTIONS = {"sham": None, "no earlier writes": "off", "every earlier write": "all"}


@torch.no_grad()
def diagnose(contest: Contest, budget: int, evaluations: int, data: Data) -> dict[str, Any]:
    """ "figures"[name][episode, ...], and each episode's "candidates" with their errors."""
    controller, costs = contest.controllers["controller"], contest.learned["controller"].costs
    # Replays run no policy, so their ledger holds what the controller would have left for writes.
    spare = budget - budget_for(costs, contest.steps, 0)
    cap, rows, candidates = budget_for(contest.plain, contest.steps, 0) + spare, [], []
    for episode in data.episodes("test"):
        inputs, queries = (
            load_inputs(data.dataset, episode),
            data.dataset.truth(episode.scene, episode.queries),
        )
        free, held = Rollout(contest.model, inputs, queries), Rollout(contest.model, inputs, queries)
        held.root.limit(cap, contest.steps, contest.plain)
        path = play(held, controller)
        figures = _search(contest, held, cap, evaluations) | _regret(contest, held, path)
        figures |= _rank_agreement(free, path) | _interventions(contest, free, held, path)
        rows.append({name: torch.as_tensor(value, dtype=torch.float64) for name, value in figures.items()})
        whole = (each for each in held.errors if len(each) == contest.steps)
        candidates.append({" ".join(each): held.errors[each] for each in whole})
    return {"figures": stack(rows), "candidates": candidates}


def _search(contest: Contest, rollout: Rollout, cap: int, evaluations: int) -> dict[str, Any]:
    def error(actions: Trajectory) -> float:
        return rollout.error(contest.affordable(actions, cap))

    return {"search": min(local_search(error, ACTIONS, contest.steps, evaluations, contest.steps).values())}


def _regret(contest: Contest, rollout: Rollout, path: Trajectory) -> dict[str, Any]:
    """At each of the controller's own states, against the best feasible action, with itself to continue."""
    controller = contest.controllers["controller"]
    horizon, prefixes = controller.config.horizon, [path[:step] for step in range(len(path))]
    losses = branch(rollout, prefixes, controller, horizon).losses(horizon)
    chosen = losses[range(len(path)), [ACTIONS.index(action) for action in path]]
    least = losses.nan_to_num(math.inf).amin(1)
    return {"regret": (chosen - least).mean(), "regret at random": (losses.nanmean(1) - least).mean()}


def _rank_agreement(rollout: Rollout, path: Trajectory) -> dict[str, Any]:
    """Spearman's correlation over the four actions between each of `ORDERINGS` and held-out depth."""
    queries, correlations = rollout.queries, []
    for step, frame in enumerate(rollout.frames):
        rows = []
        for action in ACTIONS:
            stream = rollout.stream((*path[:step], action))
            view = stream.view(queries.cameras)
            normals = metrics.depth_normals(view.depth, queries.cameras)
            rows.append(
                [
                    query_error(view, queries),
                    query_error(stream.view(frame.cameras), frame.to(queries.device), "color"),
                    query_error(view, queries, "color"),
                    float(
                        metrics.normal_error(normals, metrics.true_depth(queries), queries.cameras).nanmean()
                    ),
                ]
            )
        with np.errstate(invalid="ignore", divide="ignore"):  # A four-way tie has no correlation.
            correlations.append(np.corrcoef(rankdata(rows, axis=0).T)[0, 1:])
    return dict(zip(ORDERINGS, np.transpose(correlations), strict=True))


def _interventions(contest: Contest, free: Rollout, held: Rollout, path: Trajectory) -> dict[str, Tensor]:
    """Whether each controller chooses otherwise after another past, with the same frames and the same balance.

    A whole replay stands in for the past, so the feedback and every summary agree with its fast weights.
    """
    changes: dict[str, list[bool]] = {}
    for step in range(1, len(path)):
        actual, frame = held.stream(path[:step]), held.frames[step]
        for kind, action in INTERVENTIONS.items():
            other: Stream = actual.with_offsets({site: each.clone() for site, each in actual.offsets.items()})
            if action is not None:
                other = free.stream((action,) * step).fork()
                other.ledger = actual.ledger
            real, changed = actual.situation(frame), other.situation(frame)
            for name in ("frame", "state", "controller"):
                controller = contest.controllers[name]
                changes.setdefault(f"{name}: {kind}", []).append(controller(real) != controller(changed))
    return {name: torch.tensor(each) for name, each in changes.items()}
