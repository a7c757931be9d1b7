"""The policies that compete on one model, and the budgets that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from pyvox.evaluate.rollout import Inputs, Rollout, Trajectory, load_inputs
from pyvox.evaluate.states import per_scene
from pyvox.model.streaming import ACTIONS, StreamModel
from pyvox.stream.controller import Controller, SwitchLimited
from pyvox.stream.policies import OFF, Policy, Schedule, color_greedy
from pyvox.stream.situation import Situation
from pyvox.stream.stream import Costs, Stream
from pyvox.stream.summary import summarize
from pyvox.studies.streaming import candidate_schedules
from pyvox.train.branches import budget_for
from pyvox.train.data import Data

AMPLE = "ample"  # the budget that every policy fits
LIMITS = {f"switch limit {count}": count for count in (0, 1, 2)}


def open_loop(steps: int) -> dict[str, Trajectory]:
    """The fixed actions, then the timetables, by name."""
    return {action: (action,) * steps for action in ACTIONS} | candidate_schedules(steps)


def _charged_for_feedback(controller: Controller, situation: Situation) -> str:
    """The feedback ablation: it forms and pays for the feedback, and is not shown it."""
    values = controller.values_of(summarize(situation).to(controller.center.device)[None])[0].tolist()
    return max(situation.feasible, key=lambda action: values[ACTIONS.index(action)])


class Entry(NamedTuple):
    policy: Policy
    costs: Costs


@dataclass
class Contest:
    """`example` is any episode's inputs: only its shapes are used, to rehearse the costs."""

    model: StreamModel
    controllers: Mapping[str, Controller]
    example: Inputs
    queries: int

    def __post_init__(self) -> None:
        self.steps, self._stream = len(self.example.stream), Stream(self.model, self.example.warmup)
        self.plain = self._entry(OFF).costs
        self.learned = {name: self._entry(each) for name, each in self.controllers.items()}

    def budget(self, share: float) -> int:
        """The cap that leaves the full controller `share` of writing everything. Cheaper policies have more."""
        return budget_for(self.learned["controller"].costs, self.steps, share)

    def ample_budget(self) -> int:
        return max(self.budget(1), budget_for(self._entry(color_greedy).costs, self.steps, 1))

    def affordable(self, actions: Sequence[str], budget: int) -> Trajectory:
        """What a `Schedule` of `actions` does under `budget`."""
        spare, taken = budget - budget_for(self.plain, self.steps, 0), []
        for action in actions:
            taken.append(action if self.plain.actions[action].total <= spare else "off")
            spare -= self.plain.actions[taken[-1]].total
        return tuple(taken)

    def validation_errors(self, data: Data, budgets: Sequence[int]) -> dict[str, float]:
        """Scene-macro AbsRel of each open-loop policy as each budget would cut it, by its joined actions."""
        paths = {
            self.affordable(each, cap): None for each in open_loop(self.steps).values() for cap in budgets
        }
        episodes, rows = data.episodes("validation"), []
        for episode in episodes:
            queries = data.dataset.truth(episode.scene, episode.queries)
            rollout = Rollout(self.model, load_inputs(data.dataset, episode), queries)
            rows.append([rollout.error(path) for path in paths])
        means = [float(per_scene(column, episodes).mean()) for column in np.array(rows).T]
        return dict(zip(map(" ".join, paths), means, strict=True))

    def choose(self, errors: Mapping[str, float], budget: int) -> dict[str, str]:
        """Names in `open_loop`: the best timetable, and the strongest fixed policy of any kind."""
        paths = open_loop(self.steps)
        scores = {name: errors[" ".join(self.affordable(path, budget))] for name, path in paths.items()}
        timetables = [
            name for name, path in paths.items() if name not in ACTIONS or not self.fits(path, budget)
        ]
        return {
            "timetable": min(timetables, key=scores.__getitem__),
            "fixed": min(scores, key=scores.__getitem__),
        }

    def fits(self, actions: Trajectory, budget: int) -> bool:
        return self.affordable(actions, budget) == actions

    def key_entries(self, chosen: Mapping[str, str]) -> dict[str, Entry]:
        """No writes, the `chosen` open-loop policies, and the controller."""
        paths = open_loop(self.steps)
        entries = {role: Entry(Schedule(*paths[name]), self.plain) for role, name in chosen.items()}
        return {"off": Entry(OFF, self.plain), **entries, "controller": self.learned["controller"]}

    def all_entries(self, chosen: Mapping[str, str], budget: int) -> dict[str, Entry]:
        """Every policy that fits `budget`. A fixed action that would be cut short is a timetable, not an entry."""
        fitting = [action for action in ACTIONS if self.fits((action,) * self.steps, budget)]
        entries = {action: Entry(Schedule(action), self.plain) for action in fitting}
        entries |= self.key_entries(chosen) | self.learned
        entries["feedback withheld"] = self._entry(partial(_charged_for_feedback, self.controllers["state"]))
        entries["colour-greedy"] = self._entry(color_greedy)
        for name, count in LIMITS.items():
            entries[name] = Entry(
                SwitchLimited(self.controllers["controller"], count), entries["controller"].costs
            )
        return {
            name: each for name, each in entries.items() if budget_for(each.costs, self.steps, 0) <= budget
        }

    def _entry(self, policy: Policy) -> Entry:
        return Entry(policy, self._stream.fork(policy).costs(self.example.stream, self.queries))
