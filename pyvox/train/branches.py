"""Branch labels: from one prefix, take each feasible action, go on under one policy, and score the queries."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyvox.evaluate.rollout import Rollout, Trajectory
from pyvox.model.streaming import ACTIONS
from pyvox.stream.policies import Policy
from pyvox.stream.situation import Situation
from pyvox.stream.stream import Costs
from pyvox.stream.summary import summarize


class Labels(NamedTuple):
    summaries: Tensor  # [n, size] what a controller may see before it acts
    errors: Tensor  # [n, actions, horizon] after each step; NaN if infeasible, or past the episode's end

    @classmethod
    def cat(cls, parts: Iterable["Labels"]) -> "Labels":
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def losses(self, horizon: int) -> Tensor:
        """[n, actions] the mean error over the first `horizon` steps."""
        return self.errors[..., :horizon].nanmean(-1)

    def advantages(self, horizon: int) -> Tensor:
        """[n, actions] how much lower an action's loss is than the mean of the feasible ones."""
        losses = self.losses(horizon)
        return losses.nanmean(1, keepdim=True) - losses


def budget_for(costs: Costs, steps: int, share: float) -> int:
    """Work units for everything mandatory, and for `share` of writing both sites at every step."""
    writes = math.ceil(share * steps * costs.actions["all"].total)
    return steps * costs.mandatory.total + costs.final.total + writes


def situation_after(rollout: Rollout, prefix: Trajectory) -> Situation:
    return rollout.stream(prefix).situation(rollout.frames[len(prefix)])


@torch.no_grad()
def play(rollout: Rollout, policy: Policy, prefix: Trajectory = (), until: int | None = None) -> Trajectory:
    """`prefix`, then `policy`'s actions up to step `until` or the episode's end."""
    while len(prefix) < min(len(rollout.frames), math.inf if until is None else until):
        prefix += (policy(situation_after(rollout, prefix)),)
    return prefix


@torch.no_grad()
def branch(rollout: Rollout, prefixes: Sequence[Trajectory], continuation: Policy, horizon: int) -> Labels:
    """Branches share the balance before the choice, so a dear action also pays in later ones forgone."""
    summaries, errors = [], torch.full((len(prefixes), len(ACTIONS), horizon), math.nan)
    for row, prefix in enumerate(prefixes):
        situation = situation_after(rollout, prefix)
        summaries.append(summarize(situation).cpu())
        for action in situation.feasible:
            path = play(rollout, continuation, (*prefix, action), len(prefix) + horizon)
            scores = [rollout.error(path[: end + 1]) for end in range(len(prefix), len(path))]
            if not all(map(math.isfinite, scores)):
                raise ValueError(f"the branch {path} has no finite error, so its group cannot be labelled")
            errors[row, ACTIONS.index(action), : len(scores)] = torch.tensor(scores)
    return Labels(torch.stack(summaries), errors)
