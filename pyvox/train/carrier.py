"""How a carrier is trained: both contexts of a scene must predict the same held-out rays."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from pyvox.config import require_positive
from pyvox.errors import InputError
from pyvox.evaluate.controls import DepthPrior, fit_depth_prior
from pyvox.evaluate.metrics import true_depth
from pyvox.evaluate.states import validation_errors
from pyvox.model.carrier import Carrier, CarrierConfig
from pyvox.model.losses import LossWeights, state_loss
from pyvox.train.data import Data
from pyvox.train.examples import Example, Examples
from pyvox.train.job import Job

PRIOR_EPISODES = 256


@dataclass(frozen=True)
class CarrierRecipe:
    network: CarrierConfig = field(default_factory=CarrierConfig)
    loss: LossWeights = field(default_factory=LossWeights)
    rays: int = 1024  # per step and scene
    both_contexts: bool = True  # False takes one at random: the same expected loss, at half the cost.

    def __post_init__(self) -> None:
        require_positive(self, "rays")

    def prepare(self, data: Data, device: torch.device, weights: Path | None = None) -> Job:
        carrier = Carrier(self.fitted(data)) if weights is None else self.load(weights)
        carrier.to(device)
        config, uses_depth = carrier.config, self.loss.uses_depth
        examples = Examples(data.dataset, data.episodes("train"), config.place, self.rays, uses_depth, device)

        def loss(step: int, sample: int) -> dict[str, Tensor]:
            return example_loss(carrier, examples.draw(self.both_contexts), self.loss)

        def validate(step: int) -> dict[str, float]:
            errors = validation_errors(carrier, data.dataset, data.episodes("validation"), uses_depth, device)
            return {"score": errors["absrel" if uses_depth else "color"], **errors}

        return Job(carrier, loss, validate, carrier.save)

    def fitted(self, data: Data) -> CarrierConfig:
        if self.network.bounds == "measured" or self.network.near is not None:
            return self.network
        if not self.loss.uses_depth:
            raise InputError("training on colour alone must not read depth, so set near and far yourself")
        prior = training_depth_prior(data)
        return replace(self.network, near=prior.near, far=prior.far)

    def load(self, weights: Path) -> Carrier:
        carrier = Carrier.load(weights)
        saved = carrier.config
        if self.network not in (CarrierConfig(), saved, replace(saved, near=None, far=None)):
            raise InputError(
                f"{weights} holds {saved}; leave the carrier's options out, or make them the same"
            )
        return carrier


def example_loss(carrier: Carrier, example: Example, weights: LossWeights) -> dict[str, Tensor]:
    """The mean over the contexts of each loss term. The two states share nothing but the weights."""
    losses = [state_loss(carrier(*context), example.rays, weights) for context in example.contexts]
    return {name: torch.stack([terms[name] for terms in losses]).mean() for name in losses[0]}


def training_depth_prior(data: Data) -> DepthPrior:
    """Depth quantiles and constants of the training queries, from at most 256 evenly spaced episodes."""
    episodes = data.episodes("train")
    chosen = episodes[:: -(-len(episodes) // PRIOR_EPISODES)]
    return fit_depth_prior(true_depth(data.dataset.truth(e.scene, e.queries)) for e in chosen)
