"""Everything that is chosen on validation scenes: the gradient steps' size, a fixed action and a timetable."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pyvox.evaluate.rollout import Rollout, load_inputs
from pyvox.evaluate.states import per_scene
from pyvox.model.streaming import ACTIONS, StreamModel
from pyvox.model.writes import WriteConfig
from pyvox.studies.streaming import candidate_schedules
from pyvox.studies.trajectories.search import Schedule
from pyvox.train.data import Data

WRITING = ACTIONS[1:]


def validation_errors(
    model: StreamModel, data: Data, figure: str, schedules: Iterable[Schedule]
) -> list[float]:
    """Each schedule's scene-macro `figure`, which is "absrel" or "color"."""
    episodes, listed, rows = data.episodes("validation"), list(schedules), []
    for episode in episodes:
        queries = data.dataset.truth(episode.scene, episode.queries)
        rollout = Rollout(model, load_inputs(data.dataset, episode), queries, figure)
        rows.append([rollout.error(schedule) for schedule in listed])
    return [float(np.nanmean(per_scene(column, episodes))) for column in np.array(rows).T]


def choose_gradient(
    model: StreamModel, data: Data, figure: str, candidates: Sequence[WriteConfig]
) -> dict[str, Any]:
    """The best candidate and action for gradient steps on `model`'s carrier, and every score."""
    steps = len(data.episodes("validation")[0].stream)
    rows: list[dict[str, Any]] = []
    for index, writes in enumerate(candidates):
        stepped = StreamModel.around(model.carrier, writes)
        errors = validation_errors(stepped, data, figure, [(action,) * steps for action in WRITING])
        rows += [
            {"index": index, "rate": writes.rate, "steps": writes.steps, "action": action, "error": error}
            for action, error in zip(WRITING, errors, strict=True)
        ]
    return min(rows, key=lambda row: row["error"]) | {"candidates": rows}


def choose_schedules(model: StreamModel, data: Data, figure: str, timetables: bool) -> dict[str, Any]:
    """The best fixed action that writes and, with `timetables`, the best of `candidate_schedules`."""
    steps = len(data.episodes("validation")[0].stream)
    families = {"action": {action: (action,) * steps for action in WRITING}}
    if timetables:
        families["timetable"] = candidate_schedules(steps)
    schedules = {name: schedule for family in families.values() for name, schedule in family.items()}
    errors = dict(zip(schedules, validation_errors(model, data, figure, schedules.values()), strict=True))
    return {kind: min(family, key=errors.__getitem__) for kind, family in families.items()} | {
        "errors": errors
    }
