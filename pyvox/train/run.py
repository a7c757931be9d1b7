"""`pyvox train`: a config in, a folder with a trained model out."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch

from pyvox.config import require_positive, to_dict, write_config
from pyvox.errors import InputError
from pyvox.train.carrier import CarrierRecipe
from pyvox.train.controller import REGRESSION, VALIDATE_EVERY, ControllerRecipe
from pyvox.train.data import DataConfig
from pyvox.train.job import Recipe
from pyvox.train.journal import History
from pyvox.train.loop import Optimization, fit, seeded
from pyvox.train.refiner import RefinerRecipe
from pyvox.train.unrolled import UnrolledRecipe

MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class TrainConfig:
    """`model` names the field that holds its `Recipe`: a new kind of model is one more name and field."""

    model: Literal["carrier", "refiner", "streaming", "controller"] = "carrier"
    validate_every: int = 250
    checkpoint_every: int = 100
    data: DataConfig = field(default_factory=DataConfig)
    optimization: Optimization = field(default_factory=lambda: Optimization(3000, 1e-2, "cosine", warmup=50))
    carrier: CarrierRecipe = field(default_factory=CarrierRecipe)
    refiner: RefinerRecipe = field(default_factory=RefinerRecipe)
    streaming: UnrolledRecipe = field(default_factory=UnrolledRecipe)
    controller: ControllerRecipe = field(default_factory=ControllerRecipe)

    def __post_init__(self) -> None:
        require_positive(self, "validate_every", "checkpoint_every")
        require_positive(self.optimization, "steps")

    @property
    def recipe(self) -> Recipe:
        return getattr(self, self.model)


def default_config(model: str, fine_tuning: bool = False) -> TrainConfig:
    """The settings that suit a kind of model. The refiner's, from scratch, made the shipped weights."""
    if model == "carrier":
        return TrainConfig()
    if model == "streaming":
        return TrainConfig("streaming", optimization=Optimization(1500, 5e-3, "cosine", warmup=50))
    if model == "controller":
        return TrainConfig("controller", VALIDATE_EVERY, optimization=REGRESSION)
    if model != "refiner":
        raise InputError(
            f'the model must be "carrier", "refiner", "streaming" or "controller", got {model!r}'
        )
    if fine_tuning:
        data = DataConfig({"train": 96, "validation": 16}, (128, 160), episodes_per_scene=256)
        return TrainConfig("refiner", 50, 50, data, Optimization(500, 3e-4, "cosine", warmup=20))
    data = DataConfig({"train": 3000, "validation": 32}, (128, 160))
    return TrainConfig(
        "refiner", 1000, 500, data, Optimization(12_000, 2.5e-3, "cosine", 100, weight_decay=0.05)
    )


def train(
    config: TrainConfig,
    out: str | os.PathLike[str],
    *,
    scans: Path | None = None,
    weights: Path | None = None,
    device: torch.device | str = "cpu",
) -> History:
    """Train on `scans` or generated rooms, from `weights` or from scratch. A run in `out` is resumed."""
    out = Path(out)
    results = (MODEL_FILE, "config.toml", "manifest.json")
    # Looked at in this order because another rank may be starting: it writes its checkpoint first.
    taken = [name for name in results if (out / name).exists()]
    if taken and not (out / "checkpoint.safetensors").exists():
        raise InputError(f"{out} already holds {taken[0]} but no run to resume; choose another folder")
    data = config.data.open(scans, ("train", "validation"))
    with seeded(config.optimization.seed):
        job = config.recipe.prepare(data, torch.device(device), weights)
    identity = {
        config.model: to_dict(config.recipe),
        "data": to_dict(config.data),
        "the data's hash": data.manifest.digest,
        "the initial weights' hash": weights and hashlib.sha256(weights.read_bytes()).hexdigest(),
    }

    def describe_run() -> None:
        write_config(out / "config.toml", config)
        data.manifest.save(out / "manifest.json")

    history = fit(
        job.model,
        job.loss,
        config.optimization,
        folder=out,
        checkpoint_every=config.checkpoint_every,
        identity=identity,
        on_start=describe_run,
        evaluate=job.validate,
        evaluate_at=range(config.validate_every, config.optimization.steps, config.validate_every),
        data_parallel=True,
    )
    if is_first_rank():
        job.save(out / MODEL_FILE)
    return history


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"
