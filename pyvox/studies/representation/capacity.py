"""What the carrier's grid can hold, found by optimising it directly for each test scene."""

from functools import partial

import torch
from torch import Tensor

import pyvox
from pyvox.data.episodes import Episode
from pyvox.data.frames import Frames
from pyvox.evaluate import metrics
from pyvox.evaluate.sealing import Vault
from pyvox.evaluate.states import stack
from pyvox.model.carrier import CarrierConfig
from pyvox.model.fitted_grid import fit_grid
from pyvox.model.volume import Volume
from pyvox.studies.representation.labels import without_depth
from pyvox.train.data import Data

FIT_LABELS = {
    "context-color": "fitted to the context's colour",
    "context": "fitted to the context's colour and depth",
    "context-restricted": "the same, restricted density",
    "query": "fitted to the queries (capacity)",
    "query-restricted": "capacity, restricted density",
}
COLOR_TOLERANCE = 0.1  # The spread of a voxel's colours at which its confidence is 1/e.
RAYS = 1024


def appearance_confidence(frames: Frames, volume: Volume) -> Tensor:
    """[Z,Y,X] in 0..1: how well the views agree on each voxel's colour; 0 where fewer than two see it."""
    lifted = pyvox.lift(frames.color, frames.cameras, volume.centers)
    agreement = (-lifted.variance.mean(1) / COLOR_TOLERANCE**2).exp() * (lifted.count >= 2)
    return agreement.view((volume.grid,) * 3)


def restricted_logits(confidence: Tensor, parameter: Tensor) -> Tensor:
    """4c − 2 + (1 − 0.9c)·r with r in ±4, so that a confident voxel can never be emptied."""
    return 4 * confidence - 2 + (1 - 0.9 * confidence) * 4 * parameter.tanh()


def fit_episode(
    episode: Episode, network: CarrierConfig, steps: int, data: Data, device: torch.device
) -> dict[str, dict[str, Tensor]]:
    """By fit and figure, [1, query], for the first context and in the box that the carrier gets."""
    vault = Vault(data.dataset, [episode], device)
    context = vault.inputs(episode, episode.context_a)
    volume = network.place(context)
    fit = partial(fit_grid, steps=steps, volume=volume, samples=network.samples, rays=RAYS)
    restricted = partial(restricted_logits, appearance_confidence(context, volume))
    states = {
        "context-color": fit(without_depth(context)),
        "context": fit(context),
        "context-restricted": fit(context, logits=restricted),
    }
    for name, state in states.items():
        vault.seal(name, state)
    vault.open()
    queries = vault.queries(episode)
    # These two read the answers. They measure the grid, and are no predictions.
    states |= {"query": fit(queries), "query-restricted": fit(queries, logits=restricted)}
    vault.verify()
    return {
        name: stack([metrics.view_metrics(state.render(queries.cameras), queries, volume)])
        for name, state in states.items()
    }
