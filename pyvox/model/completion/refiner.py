"""The network that turns clues into depth. It mostly chooses among depths that geometry proposed."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyvox.errors import InputError
from pyvox.model.checkpoint import load_checkpoint, load_weights, save_checkpoint
from pyvox.model.completion.clues import (
    CELL,
    FILL,
    FREE_FORM,
    FREE_SPACE,
    LOG_RANGE,
    PROBES,
    ROOM,
    WIDE_FILL,
    Clues,
)

SHIPPED = Path(__file__).with_name("refiner.safetensors")
EMBEDDING, DETAIL, CHOICES = 16, 24, 7


@dataclass(frozen=True)
class RefinerConfig:
    widths: tuple[int, ...] = (32, 48, 64, 96)  # of the U-Net's levels
    without: tuple[Literal["planes", "free space", "wide canvas", "subpixels"], ...] = ()  # for ablations

    def __post_init__(self) -> None:
        if not 1 <= len(self.widths) <= 6 or not all(1 <= width <= 1024 for width in self.widths):
            raise InputError(f"widths must be 1 to 6 numbers from 1 to 1024, got {list(self.widths)}")


def _squash(difference: Tensor) -> Tensor:
    """Differences of log depth, with a percent and a factor of two both in view."""
    return difference / (difference.abs() + 0.05).sqrt() * 2


def _spread(image: Tensor, pick: Callable[[Tensor, Tensor], Tensor], reach: int) -> Tensor:
    """The least or greatest of each pixel and those `reach` away, by torch.minimum or torch.maximum."""
    padded = F.pad(image, (reach,) * 4, mode="replicate")
    for axis in (-1, -2):
        a, b, c = (padded.narrow(axis, i * reach, image.shape[axis]) for i in range(3))
        padded = pick(pick(a, b), c)
    return padded


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.convolution(F.relu(features))


class _UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        width, *deeper = widths
        self.before, self.after = _Residual(width), _Residual(width)
        self.inner = None
        if deeper:
            self.inner = nn.Sequential(
                nn.Conv2d(width, deeper[0], 3, 2, 1),
                _UNet(tuple(deeper)),
                nn.ReLU(),
                nn.Conv2d(deeper[0], width, 1),
            )
        else:
            self.overall = nn.Conv2d(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        features = self.before(features)
        if self.inner is None:
            return self.after(features + self.overall(F.relu(features).mean((2, 3), keepdim=True)))
        inner = self.inner(F.relu(features))
        return self.after(features + F.interpolate(inner, features.shape[2:], mode="bilinear"))


class Refiner(nn.Module):
    """Chooses among the guesses of each cell, and then among the depths around each pixel."""

    def __init__(self, config: RefinerConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or RefinerConfig()
        width = config.widths[0]
        self.by_cell, self.by_guess = nn.Linear(9, EMBEDDING), nn.Linear(FREE_FORM + 4, EMBEDDING, bias=False)
        self.embed = nn.Linear(EMBEDDING, EMBEDDING)
        self.enter = nn.Conv2d(7 + 2 * PROBES + EMBEDDING + FREE_FORM + 4, width, 1)
        self.unet = _UNet(config.widths)
        self.ask = nn.Conv2d(width, EMBEDDING + 1, 1)
        self.pass_down = nn.Conv2d(width, DETAIL, 1)
        self.enter_detail = nn.Conv2d(4 * (8 + CHOICES - 2), DETAIL, 1)
        self.detail = nn.Sequential(
            _Residual(DETAIL), _Residual(DETAIL), nn.ReLU(), nn.Conv2d(DETAIL, 4 * CHOICES, 1)
        )
        nn.init.zeros_(self.ask.weight), nn.init.zeros_(self.ask.bias)  # type: ignore[arg-type]
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, clues: Clues) -> tuple[Tensor, Tensor]:
        """Log depth [B,1,H,W] of stacked clues, and the coarse estimate on which it rests."""
        clues = self._ablated(clues)
        coarse, features = self._choose_by_cell(clues)
        coarse = F.interpolate(coarse, scale_factor=CELL, mode="bilinear")
        return self._choose_by_pixel(clues, coarse, features), coarse

    def _choose_by_cell(self, clues: Clues) -> tuple[Tensor, Tensor]:
        depths = clues.guesses
        filled, room = depths[:, FILL, None], depths[:, ROOM, None]
        facts = [depths, _squash(depths - filled), _squash(depths - room), (depths >= LOG_RANGE).float()]
        described = self.by_cell(torch.cat([*facts, clues.evidence], 2).permute(0, 1, 3, 4, 2))
        embedded = self.embed(
            F.relu(described + self.by_guess(clues.traits)[:, :, None, None])
        )  # [B,G,h,w,E]
        depths, first_scores = depths[:, :, 0], embedded[..., 0]

        weights = first_scores.softmax(1)
        first = (weights * depths).sum(1, keepdim=True)
        summary = (weights[..., None] * embedded).sum(1).permute(0, 3, 1, 2)
        fills = F.pixel_unshuffle(clues.filled, CELL) - filled[:, 0]
        local = _squash(torch.cat([first - filled[:, 0], fills.amin(1, True), fills.amax(1, True)], 1))
        inputs = torch.cat([clues.maps, summary, depths[:, :FREE_FORM], first, local], 1)
        features = F.relu(self.unet(self.enter(inputs.contiguous(memory_format=torch.channels_last))))

        question, correction = self.ask(features).permute(0, 2, 3, 1).split([EMBEDDING, 1], -1)
        weights = (first_scores + (embedded * question[:, None]).sum(-1)).softmax(1)
        return (weights * depths).sum(1, keepdim=True) + 0.3 * correction.permute(0, 3, 1, 2), features

    def _choose_by_pixel(self, clues: Clues, coarse: Tensor, features: Tensor) -> Tensor:
        filled, subpixels = clues.filled, clues.subpixels.nan_to_num(0)
        least, most = _spread(filled, torch.minimum, 1), _spread(filled, torch.maximum, 1)
        around = [least, most, _spread(least, torch.minimum, 1), _spread(most, torch.maximum, 2), coarse]
        changes = torch.cat(around, 1) - filled
        facts = torch.cat([_squash(torch.cat([changes.detach(), subpixels], 1)), clues.subpixels.isnan()], 1)
        inputs = F.pixel_unshuffle(facts, 2).contiguous(memory_format=torch.channels_last)
        above = F.interpolate(self.pass_down(features), scale_factor=2, mode="bilinear")
        weights = F.pixel_shuffle(self.detail(self.enter_detail(inputs) + above).contiguous(), 2).softmax(1)
        changes = torch.cat([changes, subpixels.amax(1, True)], 1)
        return filled + (weights[:, 1:] * changes).sum(1, keepdim=True)  # The first choice is no change.

    def _ablated(self, clues: Clues) -> Clues:
        if not self.config.without:
            return clues
        filled, subpixels, maps, guesses, evidence, traits = (part.clone() for part in clues)
        for name, guess in (("planes", ROOM), ("free space", FREE_SPACE), ("wide canvas", WIDE_FILL)):
            if name in self.config.without:
                guesses[:, guess], evidence[:, guess] = guesses[:, FILL], evidence[:, FILL]
        if "planes" in self.config.without:
            guesses, evidence, traits = (part[:, :FREE_FORM] for part in (guesses, evidence, traits))
        if "free space" in self.config.without:
            maps[:, 6:], evidence[:, :, :2] = 0, 0
        if "subpixels" in self.config.without:
            subpixels = torch.where(subpixels.isnan().all(1, True), torch.nan, 0.0).expand_as(subpixels)
        return Clues(filled, subpixels, maps, guesses, evidence, traits)

    def save(self, path: str | os.PathLike[str]) -> None:
        save_checkpoint(path, "refiner", self.state_dict(), {"config": asdict(self.config)})

    @classmethod
    def restore(cls, config: dict, tensors: dict[str, Tensor], source: object) -> "Refiner":
        with torch.random.fork_rng([]):
            refiner = cls(RefinerConfig(**{name: tuple(value) for name, value in config.items()}))
        load_weights(refiner, tensors, source)
        return refiner.eval()

    @classmethod
    def load(cls, path: str | os.PathLike[str] = SHIPPED) -> "Refiner":
        """A saved refiner, by default the shipped one, on the CPU and in eval mode."""
        _, tensors, metadata = load_checkpoint(path, "refiner")
        return cls.restore(metadata["config"], tensors, path)
