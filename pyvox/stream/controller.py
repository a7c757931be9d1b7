"""The learned policy: a small network that values each action from what is known so far."""

import os
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from pyvox.config import from_dict, require_positive, to_dict
from pyvox.errors import InputError
from pyvox.model.checkpoint import load_checkpoint, load_weights, save_checkpoint
from pyvox.model.residual_readout import PointwiseMLP
from pyvox.model.scene_model import prefixed, under
from pyvox.model.streaming import ACTIONS, KIND, StreamModel
from pyvox.stream.situation import Situation
from pyvox.stream.summary import WIDTHS, summarize


@dataclass(frozen=True)
class ControllerConfig:
    inputs: Literal["frame", "state", "feedback"] = "feedback"  # Each includes those before it.
    horizon: int = 4  # steps whose error an action's value averages
    width: int = 32

    def __post_init__(self) -> None:
        require_positive(self, "horizon", "width")
        if self.horizon > 1024 or self.width > 4096:
            raise InputError("a controller's horizon may be at most 1,024, and its width 4,096")


class Controller(nn.Module):
    """A policy. Whatever its inputs, it has the same parameters: withheld inputs are 0."""

    center: Tensor  # of the training summaries
    spread: Tensor

    def __init__(self, config: ControllerConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or ControllerConfig()
        size, groups = sum(WIDTHS.values()), list(WIDTHS)
        self.visible = sum(WIDTHS[group] for group in groups[: groups.index(config.inputs) + 1])
        self.network = PointwiseMLP(size, config.width, config.width, len(ACTIONS))
        nn.init.zeros_(self.network.last.weight)
        nn.init.zeros_(self.network.last.bias)
        self.register_buffer("center", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))

    def values_of(self, summaries: Tensor) -> Tensor:
        """[n, actions] for summaries [n, size]. Higher is better; only differences within a row count."""
        scaled = ((summaries - self.center) / self.spread).clamp(-5, 5)
        scaled[:, self.visible :] = 0
        return self.network(scaled)

    @torch.no_grad()
    def values(self, situation: Situation) -> dict[str, float]:
        summary = summarize(situation, self.config.inputs).to(self.center.device)
        return dict(zip(ACTIONS, self.values_of(summary[None])[0].tolist(), strict=True))

    def forward(self, situation: Situation) -> str:
        return max(situation.feasible, key=self.values(situation).__getitem__)

    def save(self, path: str | os.PathLike[str], model: StreamModel) -> None:
        """One file with the `model` it was trained on, which `StreamModel.load` reads."""
        tensors, metadata = model.saved()
        tensors |= prefixed("controller", self.state_dict())
        save_checkpoint(path, KIND, tensors, metadata | {"controller": to_dict(self.config)})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Controller":
        _, tensors, metadata = load_checkpoint(path, KIND)
        if not isinstance(metadata.get("controller"), dict):
            raise InputError(f"{path} holds no controller; train one with pyvox train --model controller")
        with torch.random.fork_rng([]):
            controller = cls(from_dict(metadata["controller"], ControllerConfig()))
        load_weights(controller, under("controller", tensors), path)
        return controller.eval()


@dataclass(frozen=True)
class SwitchLimited:
    """A controller that changes its action at most `switches` times."""

    controller: Controller
    switches: int

    def __call__(self, situation: Situation) -> str:
        history, ledger = situation.history, situation.ledger

        def allowed(action: str) -> bool:
            spare = self.switches - history.switches - (history.last not in (None, action))
            # With no switch left, the budget must carry the action to the end.
            lasts = ledger is None or ledger.cost(action) * ledger.steps_left <= ledger.available
            return spare > 0 or (spare == 0 and lasts)

        values = self.controller.values(situation)
        return max(filter(allowed, situation.feasible), key=values.__getitem__, default="off")
