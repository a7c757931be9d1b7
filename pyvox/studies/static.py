"""What the studies of a static scene state share: their protocol, training runs and comparisons."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pyvox.config import require_positive
from pyvox.data.episodes import Episode
from pyvox.errors import InputError
from pyvox.evaluate.states import per_scene
from pyvox.evaluate.statistics import MIN_UNITS, Gain, Interval, Verdict, bootstrap, gate
from pyvox.report import Section, plots
from pyvox.studies.runner import Run
from pyvox.train.data import Data, DataConfig
from pyvox.train.job import Job
from pyvox.train.loop import Optimization, fit, seeded

SPLITS = ("train", "validation", "test")
LAST_STEPS = 100
STILL_FALLING = 0.02  # of the validation score, between the last two checkpoints

Trained = dict[str, Any]
SceneScores = dict[str, np.ndarray]  # by figure, [scene]


@dataclass(frozen=True)
class Protocol:
    """Validation scenes select each run's checkpoint. Test scenes are opened only to be scored."""

    data: DataConfig = field(
        default_factory=lambda: DataConfig({"train": 24, "validation": 8, "test": 8}, size=(128, 160))
    )
    optimization: Optimization = field(default_factory=Optimization)
    checkpoints: tuple[int, ...] = (100, 200, 300, 500, 750, 1000, 1500, 2000)  # The last step is always one.
    rays: int = 1024
    both_contexts: bool = True  # in each step
    seeds: tuple[int, ...] = (20260928, 20260929, 20260930)

    def __post_init__(self) -> None:
        require_positive(self, "rays")
        require_positive(self.optimization, "steps")
        if not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise InputError(f"seeds must list at least one seed, each once; got {list(self.seeds)}")

    def open(self, path: Path | None) -> Data:
        return self.data.open(path, SPLITS)

    def manifest(self, path: Path | None) -> dict[str, Any]:
        """For `Study.manifest`: the scenes, their frames' roles and their hashes."""
        return self.open(path).manifest.to_json()


def train_models(
    run: Run[Any], jobs: Mapping[str, Callable[[], Job]], stage: Protocol | None = None
) -> dict[str, list[Trained]]:
    """Train each job once per seed of the run's `Protocol`, or of `stage`, as resumable units: [name][seed].

    One seed gives every job the same generator for its initial weights, and the same training tuples.
    A result holds the selected "weights", their "best_step", the "evaluations", and "last": each loss
    term's mean over the last 100 steps.
    """
    protocol: Protocol = stage or run.config

    def train(unit: tuple[str, int]) -> Trained:
        name, seed = unit
        config = replace(protocol.optimization, seed=protocol.optimization.seed + seed)
        with seeded(config.seed):
            job = jobs[name]()
        history = fit(
            job.model,
            job.loss,
            config,
            folder=run.folder("training", f"{name}-{seed}"),
            checkpoint_every=250,
            evaluate=job.validate,
            evaluate_at=protocol.checkpoints,
            label=name,
        )
        tail = history.log[-LAST_STEPS:]
        return {
            "weights": dict(job.model.state_dict()),
            "parameters": sum(parameter.numel() for parameter in job.model.parameters()),
            "best_step": history.best_step,
            "evaluations": history.evaluations,
            "last": {term: float(np.mean([row[term] for row in tail])) for term in tail[0]},
        }

    units = [(name, seed) for seed in protocol.seeds for name in jobs]
    results = run.map("train", train, units, key=lambda unit: f"{unit[0]}-{unit[1]}")
    return {name: results[index :: len(jobs)] for index, name in enumerate(jobs)}


def validation_curve(runs: Sequence[Trained]) -> tuple[list[int], np.ndarray]:
    """The checkpoints' steps, and their validation score averaged over seeds."""
    scores = [[row["score"] for row in run["evaluations"]] for run in runs]
    return [row["step"] for row in runs[0]["evaluations"]], np.mean(scores, 0)


def still_improving(runs: Sequence[Trained]) -> bool:
    """Whether training stopped too early to trust: the last checkpoint beats all others by over 2%."""
    _, scores = validation_curve(runs)
    return len(scores) < 2 or bool(scores[-1] < (1 - STILL_FALLING) * scores[:-1].min())


def plot_validation(section: Section, trained: Mapping[str, Sequence[Trained]], label: str) -> None:
    curves = {name: validation_curve(runs) for name, runs in trained.items()}
    section.plot(
        plots.curves(curves, "Step", label), "The mean over seeds. Each seed keeps its own best step."
    )


def scene_scores(by_seed: Sequence[Mapping[str, Tensor]], episodes: Sequence[Episode]) -> SceneScores:
    """Each seed's figures [episode, context, query], averaged to one number per scene."""
    return {
        name: per_scene(torch.stack([seed[name] for seed in by_seed], -1), episodes) for name in by_seed[0]
    }


def compare(baseline: ArrayLike, method: ArrayLike) -> Gain | None:
    """The gate on `baseline` − `method`, over the scenes where both are defined; None if there is none."""
    gains = _defined(np.subtract(baseline, method))
    return gate(gains) if len(gains) else None


def lies_above_zero(gain: Gain | None) -> bool:
    return gain is not None and gain.above_zero


def verdict_of(gain: Gain | None, controls_pass: bool = True) -> Verdict:
    return Verdict.NOT_ESTABLISHED if gain is None else gain.verdict(controls_pass)


def summarize(scores: ArrayLike) -> Interval | None:
    """The mean and its interval, over the scenes where the score is defined; None if there is none."""
    values = _defined(scores)
    return bootstrap(values) if len(values) else None


def few_scenes_notice(count: int) -> str:
    if count >= MIN_UNITS:
        return ""
    return f"A verdict needs at least {MIN_UNITS} test scenes; this run has only {count}."


def _defined(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, dtype=np.float64)
    return array[np.isfinite(array)]
