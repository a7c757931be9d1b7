"""What a kind of model gives `pyvox train`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from torch import nn

from pyvox.train.data import Data
from pyvox.train.loop import Evaluation, LossFunction


class Job(NamedTuple):
    model: nn.Module
    loss: LossFunction
    validate: Evaluation  # Its "score" selects the checkpoint.
    save: Callable[[Path], None]


class Recipe(Protocol):
    """A config that can set up its model's training, on the "train" and "validation" splits."""

    def prepare(self, data: Data, device: torch.device, weights: Path | None = None) -> Job:
        """Start from `weights` if given, else draw initial weights from torch's global generator."""
        ...
