"""Sealed scores of schedules that were fixed before the test scenes were opened."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from pyvox.data.episodes import Episode
from pyvox.data.frames import Frames
from pyvox.evaluate import controls, metrics
from pyvox.evaluate.regions import common_support
from pyvox.evaluate.sealing import Vault
from pyvox.evaluate.states import stack
from pyvox.model.state import SceneState
from pyvox.model.streaming import StreamModel
from pyvox.stream import policies
from pyvox.stream.stream import Stream
from pyvox.studies.streaming import sealed_inputs
from pyvox.studies.trajectories.search import Schedule
from pyvox.train.data import Data

PICTURES = 4


def context_pairs(episode: Episode) -> dict[str, tuple[Sequence[int], Sequence[int]]]:
    """Pairs of equally long streams, in capture order, that share the anchor alone."""
    anchor, *rest = episode.observed
    half = len(rest) // 2
    return {
        "interleaved": ([anchor, *rest[0 : 2 * half : 2]], [anchor, *rest[1::2]]),
        "early and late": ([anchor, *rest[:half]], [anchor, *rest[-half:]]),
    }


def final_state(model: StreamModel, warmup: Frames, arriving: Frames, schedule: Schedule) -> SceneState:
    stream = Stream(model, warmup, policies.Schedule(*schedule))
    stream.run(arriving)
    return stream.state


@torch.no_grad()
def score_schedules(
    model: StreamModel, data: Data, schedules: Mapping[str, Schedule], paired: Sequence[str]
) -> dict[str, Any]:
    """By schedule, figures [episode, query]. Those named in `paired` also get Dis and Err of each context pair."""
    episodes = data.episodes("test")
    vault = Vault(data.dataset, episodes, model.device)
    for episode in episodes:
        inputs = sealed_inputs(vault, episode)
        for name, schedule in schedules.items():
            vault.seal((name, episode), final_state(model, *inputs, schedule))
        for pairing, contexts in context_pairs(episode).items():
            for side, context in enumerate(contexts):
                frames = vault.inputs(episode, context)
                for name in paired:
                    state = final_state(
                        model, frames[:1], frames[1:], _shortened(schedules[name], len(frames) - 1)
                    )
                    vault.seal((name, episode, pairing, side), state)
    warmup, arriving = sealed_inputs(vault, episodes[0])
    costs = Stream(model, warmup).costs(arriving)
    vault.open()
    rows: dict[str, list[dict[str, Tensor]]] = {name: [] for name in schedules}
    pictures = []
    for index, episode in enumerate(episodes):
        queries, depths = vault.queries(episode), {}
        truth = metrics.true_depth(queries)
        other = next((e for e in chain(episodes[index:], episodes) if e.scene != episode.scene), None)
        for name in schedules:
            state = vault.state((name, episode))
            prediction = model.render(state, queries.cameras)
            depths[name] = prediction.depth[0]
            rows[name].append(metrics.view_metrics(prediction, queries, state.volume))
            if other:
                wrong = controls.wrong_scene(state, vault.state((name, other)))
                rows[name][-1]["wrong scene"] = metrics.absrel(
                    model.render(wrong, queries.cameras).depth, truth
                )
        for pairing, contexts in context_pairs(episode).items():
            first, second = (vault.truth(episode, context) for context in contexts)
            support = common_support(first, second, queries)
            for name in paired:
                a, b = (
                    model.render(vault.state((name, episode, pairing, side)), queries.cameras).depth
                    for side in (0, 1)
                )
                figures = metrics.agreement(a, b, truth, support)
                figures["absrel"] = (metrics.absrel(a, truth) + metrics.absrel(b, truth)) / 2
                rows[name][-1] |= {f"{pairing} {key}": value for key, value in figures.items()}
        if index < PICTURES:
            pictures.append({"color": queries.color[0], "truth": truth[0], "depths": depths})
    return {
        "scores": {name: stack(each) for name, each in rows.items()},
        "step_work": costs.mandatory.total,
        "action_work": {action: work.total for action, work in costs.actions.items()},
        "pictures": pictures,
        "fingerprint": vault.verify(),
    }


def _shortened(schedule: Schedule, steps: int) -> Schedule:
    """A two-stage timetable keeps both stages, and an alternating one keeps alternating."""
    start = max(len(schedule) - steps, 0) // 2
    return schedule[start : start + steps]
