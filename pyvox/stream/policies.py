"""Policies that need no training. A policy keeps no state, and does the same work at every step."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from pyvox.errors import InputError
from pyvox.model.losses import color_loss
from pyvox.model.streaming import ACTIONS, WRITTEN_SITES, committed
from pyvox.stream.situation import Situation

Policy = Callable[[Situation], str]  # returns one of `situation.feasible`


def check_action(action: str) -> str:
    if action not in ACTIONS:
        raise InputError(f"an action must be one of {', '.join(ACTIONS)}; got {action!r}")
    return action


@dataclass(frozen=True, init=False)
class Schedule:
    """The given actions in turn, over and over. One that the budget cannot afford becomes "off"."""

    actions: tuple[str, ...]

    def __init__(self, first: str, *rest: str) -> None:
        object.__setattr__(self, "actions", tuple(map(check_action, (first, *rest))))

    def __call__(self, situation: Situation) -> str:
        action = self.actions[situation.history.steps % len(self.actions)]
        return action if action in situation.feasible else "off"


OFF = Schedule("off")


def color_greedy(situation: Situation) -> str:
    """Try every action, and take the feasible one that best reproduces the new frame's colour."""
    model, frame, (_, before) = situation.model, situation.thumbnail, situation.upcoming
    increments, losses = model.propose(before, frame, "all"), []
    for sites in WRITTEN_SITES.values():
        offsets = committed(before.offsets, {site: increments[site] for site in sites})
        state = (model.carrier.reread(before, offsets) if sites else before).state
        color = model.render(state, frame.cameras).color
        assert color is not None
        losses.append(color_loss(color, frame.color))
    by_action = dict(zip(ACTIONS, torch.stack(losses).tolist(), strict=True))
    return min(situation.feasible, key=by_action.__getitem__)
