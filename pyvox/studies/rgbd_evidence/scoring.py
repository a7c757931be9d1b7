"""Scores the trained variants and the references on the test scenes, through a vault."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

import pyvox
from pyvox.data.frames import Frames
from pyvox.evaluate import metrics
from pyvox.evaluate.controls import DepthPrior
from pyvox.evaluate.sealing import Vault
from pyvox.evaluate.states import SIDES, Answers, seal_states, stack, state_correlation
from pyvox.model.carrier import Carrier
from pyvox.model.state import Prediction
from pyvox.studies.rgbd_evidence.config import (
    DEPTH,
    MEDIAN_CONSTANT,
    NO_DEPTH,
    OPTIMAL_CONSTANT,
    REPROJECTION,
)
from pyvox.train.data import Data

OPAQUE = 0.5
PICTURED = 4  # The first test episodes, so that nobody picks them.


def score_carriers(carriers: Mapping[str, Carrier], data: Data, device: torch.device) -> dict[str, Any]:
    """One seed's variants. "scores" is by variant and figure, each [episode, context, query]."""
    episodes = data.episodes("test")
    vault = Vault(data.dataset, episodes, device)
    for name, carrier in carriers.items():
        seal_states(vault, name, carrier, episodes)
    vault.open()
    rows: dict[str, list[dict[str, Tensor]]] = {name: [] for name in carriers}
    pictures = []
    for episode in episodes:
        answers, predictions = Answers(vault, episode), {}
        for name in carriers:
            figures, predictions[name] = answers.score_states(vault, name)
            figures["voxel_edge"] = torch.stack(
                [vault.state((name, episode, side)).volume.voxel_size.mean().cpu() for side in SIDES]
            )[:, None]
            rows[name].append(figures)
        pairs = zip(predictions[NO_DEPTH], predictions[DEPTH], strict=True)
        rows[DEPTH][-1] |= stack(_where_both_are_opaque(*pair, answers.truth) for pair in pairs)
        pictures.append({name: both[0].depth[0].clone() for name, both in predictions.items()})
    return {
        "scores": {name: stack(figures) for name, figures in rows.items()},
        "correlation": {name: state_correlation(vault, name, episodes) for name in carriers},
        "pictures": pictures[:PICTURED],
        "fingerprint": vault.verify(),
    }


def score_references(prior: DepthPrior, data: Data, device: torch.device) -> dict[str, Any]:
    """The two constants and reproject + fill, which learn nothing; and the regions' shares."""
    episodes = data.episodes("test")
    vault = Vault(data.dataset, episodes, device)
    vault.seal(OPTIMAL_CONSTANT, torch.tensor(prior.absrel_optimal, device=device))
    vault.seal(MEDIAN_CONSTANT, torch.tensor(prior.median, device=device))
    for episode in episodes:
        for side, context in enumerate(episode.contexts):
            frames = vault.inputs(episode, context)
            depth = metrics.true_depth(frames)
            vault.seal((episode, side), frames.cameras.unproject(depth)[depth > 0])
    vault.open()
    rows: dict[str, list[dict[str, Tensor]]] = {OPTIMAL_CONSTANT: [], MEDIAN_CONSTANT: [], REPROJECTION: []}
    shares, pictures = [], []
    for episode in episodes:
        answers = Answers(vault, episode)
        queries, truth = answers.queries, answers.truth
        depths = {
            name: [vault.state(name).expand_as(truth)] * 2 for name in (OPTIMAL_CONSTANT, MEDIAN_CONSTANT)
        }
        depths[REPROJECTION] = [_filled(vault.state((episode, side)), queries, prior) for side in SIDES]
        for name, both in depths.items():
            predictions = [Prediction(depth) for depth in both]
            figures = stack(metrics.view_metrics(prediction, queries) for prediction in predictions)
            rows[name].append(figures | answers.score_depth(predictions))
        shares.append(answers.region_shares())
        pictures.append(
            {"color": queries.color[0], "truth": truth[0], REPROJECTION: depths[REPROJECTION][0][0]}
        )
    scores = {name: stack(figures) for name, figures in rows.items()}
    return {"scores": scores, "shares": stack(shares), "pictures": pictures[:PICTURED]}


def _filled(points: Tensor, queries: Frames, prior: DepthPrior) -> Tensor:
    depth = pyvox.fill(pyvox.reproject(points, queries.cameras), queries.cameras)
    return torch.where(depth > 0, depth, prior.absrel_optimal)


def _where_both_are_opaque(baseline: Prediction, method: Prediction, truth: Tensor) -> dict[str, Tensor]:
    assert baseline.opacity is not None and method.opacity is not None
    both = (baseline.opacity > OPAQUE) & (method.opacity > OPAQUE)
    return {
        "opaque_baseline": metrics.absrel(baseline.depth, truth, both),
        "opaque": metrics.absrel(method.depth, truth, both),
        "opaque_share": metrics.masked_mean(both.float(), truth > 0),
    }
