"""Deploy each policy on the test episodes under its ledger, seal the states, then score them."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from pyvox.data.episodes import Episode
from pyvox.evaluate import metrics
from pyvox.evaluate.sealing import Vault
from pyvox.evaluate.states import stack
from pyvox.model.streaming import ACTIONS, StreamModel
from pyvox.stream.log import StepRecord
from pyvox.stream.stream import Stream
from pyvox.studies.controller.contest import Entry
from pyvox.studies.static_references import PICTURED
from pyvox.studies.streaming import sealed_inputs
from pyvox.train.data import Data

TRACKED = ("off", "fixed", "controller")  # whose errors are followed through the episode


@torch.no_grad()
def score_policies(
    model: StreamModel, entries: Mapping[str, Entry], budget: int, data: Data
) -> dict[str, Any]:
    """ "scores"[policy][figure] and "curves"[policy][figure], by episode; the controller's "log"; "pictures"."""
    rows = [_episode(model, entries, budget, data, episode) for episode in data.episodes("test")]
    return {
        "budget": budget,
        "scores": {name: stack(row["scores"][name] for row in rows) for name in entries},
        "curves": {name: stack(row["curves"][name] for row in rows) for name in rows[0]["curves"]},
        "log": [record for row in rows for record in row["log"]],
        "pictures": [row["pictures"] for row in rows[:PICTURED]],
    }


def _episode(
    model: StreamModel, entries: Mapping[str, Entry], budget: int, data: Data, episode: Episode
) -> dict[str, Any]:
    vault = Vault(data.dataset, [episode], model.device)
    warmup, frames = sealed_inputs(vault, episode)
    start, streams = Stream(model, warmup, name=f"{episode.scene}@{episode.anchor}"), {}
    logs: dict[str, list[StepRecord]] = {}
    for name, (policy, costs) in entries.items():
        streams[name] = stream = start.fork(policy).limit(budget, len(frames), costs)
        logs[name], before, after = [], [], []
        for frame in frames:
            # The evaluator's own views, outside the step: no policy sees them or pays for them.
            before += [stream.view(frame.cameras).depth] if name in TRACKED else []
            logs[name].append(stream.step(frame))
            after += [stream.view(frame.cameras).depth] if name in TRACKED else []
        vault.seal(name, stream.state)
        if name in TRACKED:
            depths = {"before": torch.cat(before), "after": torch.cat(after)}
            vault.seal((name, "curves"), depths | {"at the end": stream.view(frames.cameras).depth})
    vault.open()
    queries, truth = vault.queries(episode), metrics.true_depth(vault.truth(episode, episode.stream))
    scores, curves, pictures = {}, {}, {}
    for name, stream in streams.items():
        assert stream.ledger is not None
        with stream.ledger.closing():
            prediction = model.render(vault.state(name), queries.cameras)
        figures = metrics.view_metrics(prediction, queries, stream.state.volume)
        scores[name] = figures | _conduct(stream, sum(record.seconds for record in logs[name]))
        if name in TRACKED:
            depths = vault.state((name, "curves"))
            curves[name] = {when: metrics.absrel(depth, truth) for when, depth in depths.items()}
            pictures[name] = prediction.depth[0]
    log = [asdict(record) for record in logs["controller"]]
    return {"scores": scores, "curves": curves, "log": log, "pictures": pictures}


def _conduct(stream: Stream, seconds: float) -> dict[str, Tensor]:
    assert stream.ledger is not None
    history = stream.history
    figures = {"work": stream.ledger.spent, "seconds": seconds, "switches": history.switches}
    figures |= {
        f"share {action}": n / history.steps for action, n in zip(ACTIONS, history.counts, strict=True)
    }
    return {name: torch.tensor([value], dtype=torch.float64) for name, value in figures.items()}
