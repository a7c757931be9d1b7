"""How a controller is trained on a frozen model: label, regress, then label its own states and regress again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from pyvox.config import require_positive
from pyvox.data.episodes import Episode
from pyvox.errors import InputError
from pyvox.evaluate.rollout import Rollout, load_inputs
from pyvox.model.streaming import ACTIONS, StreamModel
from pyvox.stream.controller import Controller, ControllerConfig
from pyvox.stream.policies import Policy, Schedule
from pyvox.stream.stream import Costs
from pyvox.train.branches import Labels, branch, budget_for, play
from pyvox.train.data import Data
from pyvox.train.job import Job
from pyvox.train.loop import Optimization, fit, seeded
from pyvox.train.unrolled import draw_schedule

BATCH = 128  # labelled states in each step
REGRESSION = Optimization(600, 3e-3, "cosine", warmup=10, weight_decay=0.1)
VALIDATE_EVERY = 20


@dataclass(frozen=True)
class ControllerRecipe:
    network: ControllerConfig = field(default_factory=ControllerConfig)
    branches: int = 4  # prefixes labelled in each episode and round
    relabel_rounds: int = 1
    budgets: tuple[float, ...] = (0.25, 0.5, 1.0)  # shares of writing everything; each episode draws one

    def __post_init__(self) -> None:
        require_positive(self, "branches")
        if self.relabel_rounds < 0 or not self.budgets or not all(0 < share <= 1 for share in self.budgets):
            raise InputError(
                "relabel_rounds must be at least 0, and budgets must list shares above 0, up to 1"
            )

    def prepare(self, data: Data, device: torch.device, weights: Path | None = None) -> Job:
        if weights is None:
            raise InputError("a controller needs --weights: a model from pyvox train --model streaming")
        model = StreamModel.load(weights).to(device).requires_grad_(False)
        return regression_job(model, self.network, *self.label(model, data, [self.network]))

    def label(
        self,
        model: StreamModel,
        data: Data,
        pupils: Sequence[ControllerConfig],
        regression: Optimization = REGRESSION,
    ) -> tuple[Labels, Labels]:
        """Training and validation labels, pooled over the rounds, which all `pupils` can share.

        The first round visits the states of fixed and random schedules, and continues with the fixed action
        that is best on the validation scenes. Later rounds visit each pupil's own states in turn, and continue
        with the first pupil, as trained on the rounds before. So a label is a value under that continuation.
        """
        teacher = _Teacher(self, model, data, max(pupil.horizon for pupil in pupils))
        fixed = teacher.best_fixed_action()
        train, held = (teacher.label(split, fixed, []) for split in ("train", "validation"))
        for _ in range(self.relabel_rounds):
            controllers = [regress(model, pupil, train, held, regression) for pupil in pupils]
            train = Labels.cat([train, teacher.label("train", controllers[0], controllers)])
            held = Labels.cat([held, teacher.label("validation", controllers[0], controllers)])
        return train, held


@dataclass
class _Teacher:
    recipe: ControllerRecipe
    model: StreamModel
    data: Data
    horizon: int
    costs: Costs | None = None

    def rollout(self, episode: Episode, share: float) -> Rollout:
        if not episode.stream:
            raise InputError("a controller needs data.episode.stream of at least 1")
        inputs, steps = load_inputs(self.data.dataset, episode), len(episode.stream)
        rollout = Rollout(self.model, inputs, self.data.dataset.truth(episode.scene, episode.queries))
        self.costs = self.costs or rollout.root.costs(inputs.stream)
        rollout.root.limit(budget_for(self.costs, steps, share), steps, self.costs)
        return rollout

    def best_fixed_action(self) -> Schedule:
        totals, budgets = dict.fromkeys(map(Schedule, ACTIONS), 0.0), self.recipe.budgets
        for index, episode in enumerate(self.data.episodes("validation")):
            rollout = self.rollout(episode, budgets[index % len(budgets)])
            for schedule in totals:
                totals[schedule] += rollout.error(play(rollout, schedule))
        return min(totals, key=totals.__getitem__)

    def label(self, split: str, continuation: Policy, visitors: Sequence[Policy]) -> Labels:
        parts, budgets = [], self.recipe.budgets
        for index, episode in enumerate(self.data.episodes(split)):
            rollout, steps = (
                self.rollout(episode, budgets[int(torch.randint(len(budgets), ()))]),
                len(episode.stream),
            )
            at = sorted(torch.randperm(steps)[: self.recipe.branches].tolist())
            visitor = visitors[index % len(visitors)] if visitors else Schedule(*draw_schedule(steps))
            path = play(rollout, visitor, until=at[-1])
            parts.append(branch(rollout, [path[:step] for step in at], continuation, self.horizon))
        return Labels.cat(parts)


def regression_job(model: StreamModel, config: ControllerConfig, train: Labels, held: Labels) -> Job:
    """Squared error on the feasible actions' advantages, in units of their spread."""
    controller = Controller(config)
    controller.center.copy_(train.summaries.mean(0))
    controller.spread.copy_(train.summaries.std(0, correction=0).clamp(min=1e-3))
    scale = _spread(train, config.horizon)

    def loss(step: int, sample: int) -> Tensor:
        rows = torch.randint(len(train.summaries), (BATCH,))
        return _squared_error(controller, Labels(train.summaries[rows], train.errors[rows]), scale)

    def validate(step: int) -> dict[str, float]:
        return dict.fromkeys(("score", "unexplained"), unexplained(controller, train, held))

    return Job(controller, loss, validate, lambda path: controller.save(path, model))


def regress(
    model: StreamModel,
    config: ControllerConfig,
    train: Labels,
    held: Labels,
    optimization: Optimization = REGRESSION,
) -> Controller:
    """A controller at the step that does best on the `held` labels."""
    with seeded(optimization.seed):
        job = regression_job(model, config, train, held)
    steps = range(VALIDATE_EVERY, optimization.steps, VALIDATE_EVERY)
    fit(job.model, job.loss, optimization, evaluate=job.validate, evaluate_at=steps, label=None)
    assert isinstance(job.model, Controller)
    return job.model


@torch.no_grad()
def unexplained(controller: Controller, train: Labels, held: Labels) -> float:
    """The squared error on `held`, as a share of that of valuing all actions alike."""
    scale, spread = (_spread(labels, controller.config.horizon) for labels in (train, held))
    return float(_squared_error(controller, held, scale) * (scale / spread).square())


def _spread(labels: Labels, horizon: int) -> Tensor:
    return labels.advantages(horizon).square().nanmean().sqrt().clamp(min=1e-9)


def _squared_error(controller: Controller, labels: Labels, scale: Tensor) -> Tensor:
    targets, values = (
        labels.advantages(controller.config.horizon) / scale,
        controller.values_of(labels.summaries),
    )
    feasible = targets.isfinite()
    centred = values - (values * feasible).sum(1, keepdim=True) / feasible.sum(1, keepdim=True)
    return (centred[feasible] - targets[feasible]).square().mean()
