"""The forward models that the lifted model is compared with."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pyvox.studies.world_model.hovercraft import ACTION_SIZE, STATE_SIZE, Episodes
from pyvox.train.journal import History
from pyvox.train.loop import Optimization, fit

_VALIDATIONS = 20


@dataclass(frozen=True)
class ConstantVelocity:
    """The craft coasts and the beacon stands still. Blind to actions, it makes the planner act at random."""

    dt: float

    def rollout(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        path = np.broadcast_to(states[..., None, :], (*actions.shape[:-1], STATE_SIZE)).copy()
        path[..., :2] += self.dt * np.arange(1, actions.shape[-2] + 1)[:, None] * path[..., 2:4]
        return path


class Network(nn.Module):
    """An MLP or a GRU that predicts the standardised change of state from the state and action."""

    mean: Tensor
    spread: Tensor
    change_spread: Tensor

    def __init__(self, width: int, recurrent: bool, training: Episodes) -> None:
        super().__init__()
        states, _, next_states = (torch.from_numpy(rows).float() for rows in training.transitions())
        self.register_buffer("mean", states.mean(0))
        self.register_buffer("spread", states.std(0).clamp(min=1e-6))
        self.register_buffer("change_spread", (next_states - states).std(0).clamp(min=1e-6))
        self.encoder = nn.Sequential(nn.Linear(STATE_SIZE + ACTION_SIZE, width), nn.SiLU())
        self.memory = nn.GRU(width, width, batch_first=True) if recurrent else None
        self.hidden = nn.Identity() if recurrent else nn.Sequential(nn.Linear(width, width), nn.SiLU())
        self.head = nn.Linear(width, STATE_SIZE)

    def forward(
        self, states: Tensor, actions: Tensor, memory: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """[B,T,6], [B,T,2] -> the next states [B,T,6], and the GRU's memory."""
        features = self.encoder(torch.cat([(states - self.mean) / self.spread, actions], dim=-1))
        if self.memory is not None:
            features, memory = self.memory(features, memory)
        return states + self.change_spread * self.head(self.hidden(features)), memory

    @torch.inference_mode()
    def rollout(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        starts = np.broadcast_to(states, (*actions.shape[:-2], STATE_SIZE))
        state = self.mean.new_tensor(starts).reshape(-1, 1, STATE_SIZE)
        memory, path = None, []
        for action in self.mean.new_tensor(actions).reshape(len(state), -1, ACTION_SIZE).split(1, dim=1):
            state, memory = self(state, action, memory)
            path.append(state)
        return torch.cat(path, dim=1).reshape(*actions.shape[:-1], STATE_SIZE).cpu().double().numpy()


def open_loop_errors(predicted: np.ndarray, windows: Episodes) -> np.ndarray:
    """The mean squared state error after each step."""
    return np.square(predicted - windows.states[:, 1:]).mean(axis=(0, 2))


def train(
    network: Network,
    training: Episodes,
    validation: Episodes,
    optimization: Optimization,
    transitions: int,
    folder: Path | None,
) -> History:
    """Minimise the one-step error on `transitions` a step; keep the best open-loop error on `validation`.

    `validation` is cut into windows already. The GRU trains on windows of the same length.
    """
    length = 1 if network.memory is None else validation.actions.shape[1]
    states, actions = (network.mean.new_tensor(part) for part in training.windows(length))

    def loss(step: int, sample: int) -> Tensor:
        chosen = torch.randint(len(states), (max(1, transitions // length),))
        window = states[chosen]
        predicted, _ = network(window[:, :-1], actions[chosen])
        return ((predicted - window[:, 1:]) / network.change_spread).square().mean()

    def score(step: int) -> float:
        predicted = network.rollout(validation.states[:, 0], validation.actions)
        return float(open_loop_errors(predicted, validation).mean())

    every = max(1, optimization.steps // _VALIDATIONS)
    checks = range(every, optimization.steps, every)
    return fit(
        network, loss, optimization, folder=folder, checkpoint_every=1000, evaluate=score, evaluate_at=checks
    )
