"""Trains every predictor on one list of tuples."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyvox.evaluate.states import stack, validation_errors
from pyvox.studies.representation.config import LATENT, Config, Track, method_name
from pyvox.studies.representation.direct import DirectPredictor, LatentPretraining
from pyvox.studies.representation.labels import Restricted
from pyvox.studies.representation.predictors import make_predictor
from pyvox.studies.runner import Run
from pyvox.studies.static import Trained, train_models
from pyvox.train.data import Data
from pyvox.train.examples import Examples
from pyvox.train.job import Job

PRETRAINING = "pretraining"


class TrackTrainer:
    """Makes a track's jobs. Each draws its tuple first, so one seed gives them all the same tuples."""

    def __init__(self, track: Track, config: Config, data: Data, device: torch.device) -> None:
        self.track, self.config, self.device = track, config, device
        self.dataset, self.validation = Restricted(data.dataset, track), data.episodes("validation")
        examples = partial(Examples, self.dataset, place=track.network.place, rays=config.rays, device=device)
        self.examples, self.held_out = examples(data.episodes("train")), examples(self.validation)

    def job(self, kind: str, pretrained: Mapping[str, Tensor] | None = None) -> Job:
        """With `pretrained` weights, the first steps train the head alone and the rest fine-tune it all."""
        model: Any = make_predictor(kind, self.track, self.config).to(self.device)
        probe_steps, uses_depth = 0.0, self.track.loss.uses_depth
        if pretrained is not None:
            prefix = "student."
            model.load_state_dict(
                {k.removeprefix(prefix): v for k, v in pretrained.items() if k.startswith(prefix)}
            )
            probe_steps = self.config.probe_share * self.config.optimization.steps

        def loss(step: int, sample: int) -> dict[str, Tensor]:
            _, contexts, rays, _ = self.examples.draw(self.config.both_contexts)
            options = {"head_only": True} if step < probe_steps else {}
            terms = [model.loss(model(*context), rays, self.track.loss, **options) for context in contexts]
            return {name: values.mean().to(self.device) for name, values in stack(terms).items()}

        def validate(step: int) -> dict[str, float]:
            errors = validation_errors(model, self.dataset, self.validation, uses_depth, self.device)
            return {"score": errors["absrel" if uses_depth else "color"], **errors}

        return Job(model, loss, validate, lambda path: None)

    def pretraining_job(self) -> Job:
        """It reads the queries' colour and never their depth. Its targets move, so the last weights are kept."""
        student = DirectPredictor(self.track, self.config.head_width, self.config.direct_samples)
        model = LatentPretraining(student, self.config.head_width).to(self.device)

        def error(examples: Examples) -> Tensor:
            episode, contexts, rays, pixels = examples.draw(self.config.both_contexts)
            images = self.dataset.truth(episode.scene, episode.queries).color.to(self.device)
            return torch.stack([model.loss(student(*each), rays, images, pixels) for each in contexts]).mean()

        def loss(step: int, sample: int) -> Tensor:
            if sample == 0:
                model.update_teacher()
            return error(self.examples)

        def validate(step: int) -> dict[str, float]:
            errors = [error(self.held_out) for _ in range(2 * len(self.validation))]
            return {"latent_error": float(torch.stack(errors).mean())}

        return Job(model, loss, validate, lambda path: None)


def train_predictors(run: Run[Config], tracks: Mapping[str, Track], data: Data) -> dict[str, list[Trained]]:
    """[method][seed], with each track's latent pretraining as a method of its own."""
    trainers = {name: TrackTrainer(track, run.config, data, run.device) for name, track in tracks.items()}
    latent = {name: trainer for name, trainer in trainers.items() if LATENT in trainer.track.kinds}
    jobs: dict[str, Any] = {
        method_name(name, kind): partial(trainer.job, kind)
        for name, trainer in trainers.items()
        for kind in trainer.track.kinds
        if kind != LATENT
    }
    jobs |= {method_name(name, PRETRAINING): trainer.pretraining_job for name, trainer in latent.items()}
    trained = train_models(run, jobs)
    for index, seed in enumerate(run.config.seeds):
        tuning = {
            method_name(name, LATENT): partial(
                trainer.job, LATENT, trained[method_name(name, PRETRAINING)][index]["weights"]
            )
            for name, trainer in latent.items()
        }
        for name, runs in train_models(run, tuning, replace(run.config, seeds=(seed,))).items():
            trained.setdefault(name, []).extend(runs)
    return trained
