"""Scores the trained variants and the references on the test scenes, through a vault."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pyvox.evaluate import metrics
from pyvox.evaluate.sealing import Vault
from pyvox.evaluate.states import SIDES, Answers, seal_states, stack, state_correlation
from pyvox.model.carrier import Carrier
from pyvox.model.state import Prediction
from pyvox.studies.rgbd_evidence.config import DEPTH, NO_DEPTH
from pyvox.studies.static_references import PICTURED
from pyvox.train.data import Data

OPAQUE = 0.5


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


def _where_both_are_opaque(baseline: Prediction, method: Prediction, truth: Tensor) -> dict[str, Tensor]:
    assert baseline.opacity is not None and method.opacity is not None
    both = (baseline.opacity > OPAQUE) & (method.opacity > OPAQUE)
    return {
        "opaque_baseline": metrics.absrel(baseline.depth, truth, both),
        "opaque": metrics.absrel(method.depth, truth, both),
        "opaque_share": metrics.masked_mean(both.float(), truth > 0),
    }
