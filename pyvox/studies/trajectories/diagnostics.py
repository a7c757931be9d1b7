"""What one episode's trajectories can reach, and whether their order matters. All of it reads labels."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyvox.evaluate import metrics
from pyvox.evaluate.rollout import Rollout
from pyvox.model.streaming import ACTIONS, StreamModel
from pyvox.stream.stream import Stream
from pyvox.studies.trajectories import search
from pyvox.studies.trajectories.search import Schedule

FIRST, SECOND = "fuse", "complete"  # One write each. They make the two histories, and the two actions tested.
CONTINUATION = "all"
SEARCHES = ("no switch", "one switch", "any switches", "random")


class Probe:
    """An episode's replays, with the error of each query."""

    def __init__(self, rollout: Rollout) -> None:
        self.rollout, self.steps = rollout, len(rollout.frames)
        self.boundary = self.steps // 2
        self.truth = metrics.true_depth(rollout.queries)
        self.by_query: dict[Schedule, np.ndarray] = {}

    def depth(self, stream: Stream) -> Tensor:
        return stream.view(self.rollout.queries.cameras).depth

    def errors_of(self, stream: Stream) -> np.ndarray:
        return metrics.absrel(self.depth(stream), self.truth).double().cpu().numpy()

    def error(self, schedule: Schedule) -> float:
        if schedule not in self.by_query:
            self.by_query[schedule] = self.errors_of(self.rollout.stream(schedule))
        return float(np.nanmean(self.by_query[schedule]))

    def continued(self, stream: Stream, action: str) -> Stream:
        """From the boundary: `action`, then the same continuation whatever came before."""
        stream = stream.fork()
        for index, frame in enumerate(self.rollout.frames[self.boundary :]):
            stream.step(frame, CONTINUATION if index else action)
        return stream

    def contrast(self, one: Stream, other: Stream) -> dict[str, float]:
        """How far two streams differ: in fast weights, in the depth that they predict, and in its error."""
        a, b = (torch.cat([*stream.offsets.values()]) for stream in (one, other))
        gap = (self.depth(one) - self.depth(other)).abs() / self.truth
        return {
            "weights": float(2 * (a - b).norm() / (a.norm() + b.norm()).clamp(min=1e-30)),
            "depth": float(metrics.masked_mean(gap, self.truth > 0).nanmean()),
            "error": float(np.nanmean(self.errors_of(one) - self.errors_of(other))),
        }


@torch.no_grad()
def diagnose(rollout: Rollout, evaluations: int, permutations: int, seed: int) -> dict[str, Any]:
    """An episode's "figures", and every search's "candidates" with their errors."""
    probe = Probe(rollout)
    found = searches(probe, evaluations, seed)
    figures = {"off": probe.error(("off",) * probe.steps)}
    for name, candidates in found.items():
        figures[name] = min(candidates.values())
        figures[f"{name} switches"] = search.switches(search.best(candidates))
    every = {schedule: error for candidates in found.values() for schedule, error in candidates.items()}
    figures["best found"] = min(every.values())
    # Random candidates were drawn blind, so the query that scores a choice had no part in it.
    figures["fixed across queries"] = across_queries(probe, list(found["no switch"]))
    figures["random across queries"] = across_queries(probe, list(found["random"]))
    preset = (FIRST,) * probe.boundary + (SECOND,) * (probe.steps - probe.boundary)
    groups = {
        "preset": reordered(probe, preset, permutations, seed),
        "winner": reordered(probe, search.best(every), permutations, seed),
        "packet": fixed_packet(probe),
        "prefix": probe.contrast(*(probe.continued(each, CONTINUATION) for each in histories(probe))),
        "gamma": history_effect(probe),
        "alignment": alignment(probe),
    }
    figures |= {f"{group} {key}": value for group, each in groups.items() for key, value in each.items()}
    listed = {name: {" ".join(key): error for key, error in each.items()} for name, each in found.items()}
    return {"figures": figures, "candidates": listed}


def searches(probe: Probe, evaluations: int, seed: int) -> dict[str, search.Found]:
    steps = probe.steps
    found = [
        search.local_search(probe.error, ACTIONS, steps, evaluations, most, seed) for most in (0, 1, steps)
    ]
    found.append(search.random_search(probe.error, ACTIONS, steps, evaluations, seed))
    return dict(zip(SEARCHES, found, strict=True))


def across_queries(probe: Probe, candidates: Sequence[Schedule]) -> float:
    """The mean error of each query under the candidate that is best on the other queries."""
    errors = np.stack([probe.by_query[schedule] for schedule in candidates])
    others = np.nansum(errors, 1, keepdims=True) - np.nan_to_num(errors)
    return float(np.nanmean(errors[others.argmin(0), np.arange(errors.shape[1])]))


def reordered(probe: Probe, schedule: Schedule, permutations: int, seed: int) -> dict[str, float]:
    """The rise in error when the same actions meet the same frames in another order."""
    dice, error = random.Random(seed), probe.error(schedule)
    shuffled = [probe.error(tuple(dice.sample(schedule, len(schedule)))) for _ in range(permutations)]
    return {"reversed": probe.error(schedule[::-1]) - error, "permuted": float(np.mean(shuffled)) - error}


def fixed_packet(probe: Probe) -> dict[str, float]:
    """Both writes from one frame that is already seen, in either order: only the order differs."""
    start = probe.rollout.stream(("off",) * probe.boundary)
    packet, ends = start.model.thumbnail(probe.rollout.frames[probe.boundary - 1].to(start.model.device)), []
    for order in ((FIRST, SECOND), (SECOND, FIRST)):
        stream = start
        for site in order:
            increment = stream.model.propose(stream.reading, packet, site)[site]
            stream = stream.with_offsets({site: stream.offsets[site] + increment})
        ends.append(stream)
    return probe.contrast(*ends)


@torch.no_grad()
def alignment(probe: Probe) -> dict[str, float]:
    """By site, the cosine between the rule's increment and a gradient step from the same snapshot."""
    stream = probe.rollout.stream(("off",) * probe.boundary)
    situation = stream.situation(probe.rollout.frames[probe.boundary])
    ours, steps = (
        model.propose(situation.upcoming[1], situation.thumbnail, "all")
        for model in (stream.model, StreamModel.around(stream.model.carrier))
    )
    return {
        site: float(torch.cosine_similarity(ours[site].flatten(), steps[site].flatten(), 0)) for site in ours
    }


def histories(probe: Probe) -> list[Stream]:
    """Two streams at the boundary, with the same evidence and different fast weights."""
    return [probe.rollout.stream((action,) * probe.boundary) for action in (FIRST, SECOND)]


def history_effect(probe: Probe) -> dict[str, float]:
    """Γ: how much the history changes the advantage of one action over the other; then under interventions."""

    def advantage(stream: Stream) -> float:
        first, second = (probe.errors_of(probe.continued(stream, action)) for action in (FIRST, SECOND))
        return float(np.nanmean(second - first))

    a, b = histories(probe)
    zeros = a.model.zero_offsets()
    after_a, after_b = advantage(a), advantage(b)
    # Each history wrote one site, so resetting the other site changes nothing in it.
    reset_a, reset_b = (
        advantage(each.with_offsets({site: zeros[site]})) for each, site in ((a, FIRST), (b, SECOND))
    )
    unwritten = advantage(probe.rollout.stream(("off",) * probe.boundary))
    shams = (
        each.with_offsets({site: offset.clone() for site, offset in each.offsets.items()}) for each in (a, b)
    )
    sham_a, sham_b = map(advantage, shams)
    return {
        "natural": after_a - after_b,
        "flips": float(after_a * after_b < 0),
        "swap": advantage(a.with_offsets(b.offsets)) - advantage(b.with_offsets(a.offsets)),
        f"reset {FIRST}": reset_a - after_b,
        f"reset {SECOND}": after_a - reset_b,
        "replay": max(reset_a - unwritten, reset_b - unwritten, key=abs),
        "sham": sham_a - sham_b,
    }
