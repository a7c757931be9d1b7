"""What the static studies measure their models against: two constant depths, and reproject + fill."""

from typing import Any

import torch
from torch import Tensor

import pyvox
from pyvox.data.frames import Frames
from pyvox.evaluate import metrics
from pyvox.evaluate.controls import DepthPrior
from pyvox.evaluate.sealing import Vault
from pyvox.evaluate.states import SIDES, Answers, stack
from pyvox.model.state import Prediction
from pyvox.train.data import Data

OPTIMAL_CONSTANT, MEDIAN_CONSTANT, REPROJECTION = "optimal-constant", "median-constant", "reprojection"
REFERENCE_LABELS = {
    OPTIMAL_CONSTANT: "AbsRel-optimal constant",
    MEDIAN_CONSTANT: "median constant",
    REPROJECTION: "reproject + fill",
}
PICTURED = 4  # The first test episodes, so that nobody picks them.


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
