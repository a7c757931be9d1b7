"""Choosing the frames of a scan to measure."""

import operator
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.planning.environment import Rule, run_rule
from pyvox.planning.pool import Pool
from pyvox.planning.rules import CONTEXT_RULES, DEPTHLESS_RULES, GREEDY_RULES, RULES

WORKING_PIXELS = 128 * 160  # The rules' 8 and 32 pixels are meant for this size.
IMAGE_CANDIDATES = 256


def choose_frames(
    frames: Frames,
    budget: int,
    rule: str | Rule = "pose_farthest",
    *,
    measured: Sequence[int] = (),
    candidates: Sequence[int] | None = None,
    measure: Callable[[int], Tensor | np.ndarray] | None = None,
    seed: int = 0,
) -> list[int]:
    """The numbers of the `budget` frames whose depth to measure, in the order in which they were chosen.

    Args:
        frames: a scan. Its depth is read only for measured and chosen frames.
        rule: a name in `pyvox.planning.RULES`, or a function of a `MeasurementEnv`.
        measured: frames that are measured already; they cost nothing.
        candidates: frames to choose from. By default all others; the built-in rules that compare images
            take 256 of them (or twice the budget, if that is more), evenly spaced.
        measure: takes a reading: called once with each chosen frame's number, it returns ray depth [H,W].
        seed: for the random rule.
    """
    function = _find_rule(rule)
    measured = _frame_numbers("measured", measured, len(frames))
    if candidates is not None:
        numbers = _frame_numbers("candidates", candidates, len(frames))
        if both := set(numbers) & set(measured):
            raise InputError(f"frame {min(both)} is measured already, so it cannot be a candidate")
    else:
        numbers = sorted(set(range(len(frames))) - set(measured))
        most = max(IMAGE_CANDIDATES, 2 * budget)
        if function in (*CONTEXT_RULES, *GREEDY_RULES) and len(numbers) > most:
            numbers = [numbers[i] for i in np.linspace(0, len(numbers) - 1, most).round().astype(int)]
    if not 1 <= operator.index(budget) <= len(numbers):
        raise InputError(f"the budget must be from 1 to the {len(numbers)} candidate frames, got {budget}")
    if seed < 0:
        raise InputError(f"the seed must not be negative, got {seed}")
    _check_depth(function, frames, measured, measure is not None)

    shrink = min(1, (WORKING_PIXELS / (frames.size[0] * frames.size[1])) ** 0.5)
    size = [max(1, round(side * shrink)) for side in frames.size]
    offered = frames[numbers].resized(size).to("cpu")
    if measured:
        context = frames[measured].resized(size).to("cpu")
    else:
        context = Frames(torch.zeros(0, 3, *size), torch.zeros(0, *size), offered.cameras[:0], "ray")
    reader = None if measure is None else lambda candidate: measure(numbers[candidate])
    pool = Pool(context, offered, numbers, measure=reader, seed=[seed], shared=False)
    return [numbers[candidate] for candidate in run_rule(function, pool, budget)]


def _find_rule(rule: str | Rule) -> Rule:
    if not isinstance(rule, str):
        return rule
    if (name := rule.lower().replace("-", "_")) not in RULES:
        raise InputError(f"there is no rule '{rule}'; the rules are {', '.join(RULES)}")
    return RULES[name]


def _frame_numbers(name: str, numbers: Sequence[int], count: int) -> list[int]:
    listed = sorted(set(map(operator.index, numbers)))
    if outside := [number for number in listed if not 0 <= number < count]:
        raise InputError(f"{name} names frame {outside[0]}, but the frames are numbered 0 to {count - 1}")
    return listed


def _check_depth(rule: Rule, frames: Frames, measured: Sequence[int], can_measure: bool) -> None:
    if rule not in (*CONTEXT_RULES, *GREEDY_RULES):
        return
    if not frames.has_depth and (measured or not can_measure):
        others = ", ".join(other.__name__ for other in DEPTHLESS_RULES)
        raise InputError(f"{rule.__name__} needs depth, and these frames have none; use one of {others}")
    if rule in CONTEXT_RULES and not measured:
        raise InputError(f"{rule.__name__} compares with frames that are measured already; name at least one")
