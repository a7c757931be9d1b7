"""Reproducible searches over action schedules, each given the same number of evaluations."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

Schedule = tuple[str, ...]
Found = dict[Schedule, float]  # every candidate with its error, in the order of evaluation


def switches(schedule: Sequence[str]) -> int:
    return sum(before != after for before, after in pairwise(schedule))


def best(found: Found) -> Schedule:
    """Ties go to the earliest candidate, whatever its number of switches."""
    return min(found, key=found.__getitem__)


def constant(actions: Sequence[str], steps: int) -> list[Schedule]:
    return [(action,) * steps for action in actions]


def local_search(
    error: Callable[[Schedule], float],
    actions: Sequence[str],
    steps: int,
    evaluations: int,
    max_switches: int,
    seed: int = 0,
) -> Found:
    """From the constant schedules, always try the next untried neighbour of the best schedule that has one."""
    dice = random.Random(seed)
    found = {schedule: error(schedule) for schedule in constant(actions, steps)}
    untried: dict[Schedule, Iterator[Schedule]] = {}
    exhausted: set[Schedule] = set()
    while len(found) < evaluations and len(exhausted) < len(found):
        parent = best({schedule: each for schedule, each in found.items() if schedule not in exhausted})
        if parent not in untried:
            allowed = [each for each in _neighbours(parent, actions) if switches(each) <= max_switches]
            untried[parent] = iter(dice.sample(allowed, len(allowed)))
        child = next((each for each in untried[parent] if each not in found), None)
        if child is None:
            exhausted.add(parent)
        else:
            found[child] = error(child)
    return found


def random_search(
    error: Callable[[Schedule], float], actions: Sequence[str], steps: int, evaluations: int, seed: int = 0
) -> Found:
    """The constant schedules, then distinct uniform draws. No error has a say in what is tried."""
    dice = random.Random(seed)
    candidates = dict.fromkeys(constant(actions, steps))
    while len(candidates) < min(evaluations, len(actions) ** steps):
        candidates[tuple(dice.choices(actions, k=steps))] = None
    return {schedule: error(schedule) for schedule in candidates}


def _neighbours(schedule: Schedule, actions: Sequence[str]) -> list[Schedule]:
    """`schedule` with one stretch of steps set to one action."""
    steps = len(schedule)
    changed = (
        (*schedule[:start], *(action,) * (stop - start), *schedule[stop:])
        for start in range(steps)
        for stop in range(start + 1, steps + 1)
        for action in actions
    )
    return list(dict.fromkeys(changed))
