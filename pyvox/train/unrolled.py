"""How a streaming model is trained: through a whole episode's writes, under mixed schedules."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pyvox.config import require_positive
from pyvox.data.episodes import Episode
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.evaluate.rollout import Rollout, load_inputs
from pyvox.evaluate.states import per_scene
from pyvox.model.carrier import Evidence
from pyvox.model.checkpoint import load_checkpoint
from pyvox.model.losses import LossWeights
from pyvox.model.state import SceneState
from pyvox.model.streaming import ACTIONS, StreamModel, StreamModelConfig, committed
from pyvox.train.carrier import CarrierRecipe
from pyvox.train.data import Data
from pyvox.train.examples import Examples
from pyvox.train.job import Job


@dataclass(frozen=True)
class UnrolledRecipe:
    """Train with `writes = false` first: it is several times cheaper per step, and gives the rest its start."""

    network: StreamModelConfig = field(default_factory=StreamModelConfig)
    loss: LossWeights = field(default_factory=LossWeights)
    rays: int = 1024  # per scored state
    writes: bool = True  # False scores one prefix of random length, with no write

    def __post_init__(self) -> None:
        require_positive(self, "rays")

    def prepare(self, data: Data, device: torch.device, weights: Path | None = None) -> Job:
        return self.job(self.build(data) if weights is None else self._load(weights), data, device)

    def build(self, data: Data) -> StreamModel:
        """A new model, with prior bounds fitted to the training scenes if they are unset."""
        carrier = CarrierRecipe(self.network.carrier, self.loss).fitted(data)
        return StreamModel(replace(self.network, carrier=carrier))

    def job(self, model: StreamModel, data: Data, device: torch.device) -> Job:
        model.to(device)
        episodes, place, uses_depth = data.episodes("train"), model.config.carrier.place, self.loss.uses_depth
        if not episodes[0].stream:
            raise InputError("a streaming model needs data.episode.stream of at least 1")
        examples = Examples(data.dataset, episodes, place, self.rays, uses_depth, device)
        volumes = {}

        def loss(step: int, sample: int) -> dict[str, Tensor]:
            episode, _, rays, _ = examples.draw()
            frames, warmup = (
                data.dataset.load(episode.scene, episode.observed).to(device),
                len(episode.warmup),
            )
            if episode not in volumes:
                volumes[episode] = place(frames[:warmup])
            start, steps = Evidence(replace(volumes[episode])), len(episode.stream)
            if self.writes:
                scored = {int(torch.randint(steps, ())), steps - 1}
                states = unroll(model, start, frames, draw_schedule(steps), scored)
            else:
                seen = frames[: warmup + 1 + int(torch.randint(steps, ()))]
                states = [model.carrier.read(model.carrier.observe(seen, start)).state]
            losses = [model.loss(state, rays, self.loss) for state in states]
            return {name: torch.stack([terms[name] for terms in losses]).mean() for name in losses[0]}

        def validate(step: int) -> dict[str, float]:
            held, actions = data.episodes("validation"), ("off", "all") if self.writes else ("off",)
            rows = np.array([self._errors(model, data, episode, actions) for episode in held])
            errors = {
                action: float(per_scene(row, held).mean())
                for action, row in zip(actions, rows.T, strict=True)
            }
            return {"score": float(np.mean(list(errors.values()))), **errors}

        return Job(model, loss, validate, model.save)

    def _errors(
        self, model: StreamModel, data: Data, episode: Episode, actions: Sequence[str]
    ) -> list[float]:
        queries = data.dataset.truth(episode.scene, episode.queries)
        figure = "absrel" if self.loss.uses_depth else "color"
        rollout = Rollout(model, load_inputs(data.dataset, episode), queries, figure)
        return [rollout.error((action,) * len(episode.stream)) for action in actions]

    def _load(self, weights: Path) -> StreamModel:
        if load_checkpoint(weights).kind == "carrier":
            carrier = CarrierRecipe(self.network.carrier).load(weights)
            model = StreamModel(replace(self.network, carrier=carrier.config))
            model.carrier.load_state_dict(carrier.state_dict())
            return model
        model = StreamModel.load(weights)
        if self.network not in (StreamModelConfig(), model.config):
            raise InputError(
                f"{weights} holds {model.config}; leave [streaming.network] out, or make it the same"
            )
        return model


def draw_schedule(steps: int) -> list[str]:
    """One action throughout, two in turn, or any at each step, with equal odds. It reads no data."""
    actions, kind = torch.randint(len(ACTIONS), (steps,)).tolist(), int(torch.randint(3, ()))
    switch = int(torch.randint(steps, ())) if kind == 1 else steps
    if kind < 2:
        actions = [actions[0]] * switch + [actions[-1]] * (steps - switch)
    return [ACTIONS[action] for action in actions]


def unroll(
    model: StreamModel, start: Evidence, frames: Frames, actions: Sequence[str], scored: Collection[int]
) -> list[SceneState]:
    """The states of a `Stream` after the `scored` steps, with gradients. Readings that nothing uses are skipped.

    The last `len(actions)` frames are the stream, and those before are the warm-up.
    """
    carrier, offsets, states = model.carrier, model.zero_offsets(), []
    evidence, warmup = start, len(frames) - len(actions)
    for step, action in enumerate(actions):
        if action == "off" and step not in scored:
            continue
        evidence = carrier.observe(frames[evidence.views : warmup + step + 1], evidence)
        reading = carrier.read(evidence, offsets)
        increments = model.propose(reading, model.thumbnail(frames[warmup + step]), action)
        offsets = committed(offsets, increments)
        if step in scored:
            states.append((carrier.reread(reading, offsets) if increments else reading).state)
    return states
