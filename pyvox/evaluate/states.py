"""Sealed evaluation of a model that builds a scene state from a context.

Scores are arrays [episode, context, query], with NaN where a figure is undefined.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, combinations

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pyvox.data.datasets import Dataset
from pyvox.data.episodes import Episode
from pyvox.data.frames import Frames
from pyvox.evaluate import controls, metrics
from pyvox.evaluate.regions import common_support, regions
from pyvox.evaluate.sealing import Vault
from pyvox.evaluate.statistics import scene_means
from pyvox.model.losses import color_loss
from pyvox.model.readouts import readouts
from pyvox.model.state import Prediction, SceneState

Builder = Callable[..., SceneState]  # (frames) or (frames, volume), as a Carrier is called

CONTROLS = ("anchor", "wrong scene", "shuffle", "zero")
SIDES = (0, 1)  # an episode's two contexts


@torch.no_grad()
def seal_states(vault: Vault, name: str, build: Builder, episodes: Sequence[Episode]) -> None:
    """Seal each context's state as (name, episode, side), and its controls as (name, episode, side, control).

    With a single scene there is no wrong one, and that control is left out.
    """
    states = {}
    for episode in episodes:
        for side, context in enumerate(episode.contexts):
            frames = vault.inputs(episode, context)
            states[episode, side] = state = build(frames)
            vault.seal((name, episode, side), state)
            vault.seal((name, episode, side, "anchor"), build(frames[:1], state.volume))
            vault.seal((name, episode, side, "shuffle"), controls.shuffled(state))
            vault.seal((name, episode, side, "zero"), controls.zeroed(state))
    for index, episode in enumerate(episodes):
        others = (e for e in chain(episodes[index:], episodes) if e.scene != episode.scene)
        if other := next(others, None):
            for side in SIDES:
                wrong = controls.wrong_scene(states[episode, side], states[other, side])
                vault.seal((name, episode, side, "wrong scene"), wrong)


class Answers:
    """An opened episode: its queries, and the masks that every method shares."""

    def __init__(self, vault: Vault, episode: Episode) -> None:
        self.episode, self.queries = episode, vault.queries(episode)
        self.truth = metrics.true_depth(self.queries)
        contexts = [vault.truth(episode, frames) for frames in episode.contexts]
        self.regions = [regions(context, self.queries) for context in contexts]
        self.common = common_support(contexts[0], contexts[1], self.queries)

    def score_depth(self, predictions: Sequence[Prediction]) -> dict[str, Tensor]:
        """[context, query] AbsRel by readout and by region, and Dis and Err, of a prediction per context."""
        first, second = (prediction.depth for prediction in predictions)
        shared = metrics.agreement(first, second, self.truth, self.common)
        sides = []
        for prediction, masks in zip(predictions, self.regions, strict=True):
            depths = readouts(prediction, self.truth)
            figures = {readout: metrics.absrel(depth, self.truth) for readout, depth in depths.items()}
            figures |= {name: metrics.absrel(prediction.depth, self.truth, masks[name]) for name in masks}
            sides.append(figures | shared)
        return stack(sides)

    def score_states(self, vault: Vault, name: str) -> tuple[dict[str, Tensor], list[Prediction]]:
        """[context, query] every metric and each control's AbsRel, of the states from `seal_states`."""
        cameras, sides, predictions = self.queries.cameras, [], []
        for side in SIDES:
            key = (name, self.episode, side)
            state = vault.state(key)
            predictions.append(state.render(cameras, normals=True))
            figures = metrics.view_metrics(predictions[-1], self.queries, state.volume)
            for control in CONTROLS:
                figures[control] = torch.full_like(figures["absrel"], torch.nan)
                if (*key, control) in vault:
                    depth = vault.state((*key, control)).render(cameras).depth
                    figures[control] = metrics.absrel(depth, self.truth)
            sides.append(figures)
        return stack(sides) | self.score_depth(predictions), predictions

    def region_shares(self) -> dict[str, Tensor]:
        """[context, query] each region's share of the valid truth."""
        valid = self.truth > 0
        return stack(
            {name: metrics.masked_mean(mask.float(), valid) for name, mask in masks.items()}
            for masks in self.regions
        )


def stack(rows: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Named figures with a new first axis, on the CPU."""
    listed = list(rows)
    return {name: torch.stack([row[name].cpu() for row in listed]) for name in listed[0]}


def per_scene(scores: ArrayLike, episodes: Sequence[Episode]) -> np.ndarray:
    """Average [episode, context, query, seed], last axis first, then each scene's episodes: [scene]."""
    means, scenes = scene_means(scores), np.array([episode.scene for episode in episodes])
    return np.concatenate([scene_means(means[None, scenes == scene]) for scene in dict.fromkeys(scenes)])


def state_correlation(vault: Vault, name: str, episodes: Sequence[Episode]) -> dict[str, float]:
    """Mean correlation of density logits between an episode's two contexts, and between scenes."""
    grids = [vault.state((name, e, side)).density.flatten() for side in SIDES for e in episodes]
    matrix, count = torch.stack(grids).corrcoef().cpu(), len(episodes)
    apart = [(i, j) for i, j in combinations(range(count), 2) if episodes[i].scene != episodes[j].scene]
    across = float(matrix[tuple(torch.tensor(apart).T)].mean()) if apart else np.nan
    return {"same scene": float(matrix.diagonal(count).mean()), "different scenes": across}


@torch.no_grad()
def validation_errors(
    build: Callable[[Frames], SceneState],
    dataset: Dataset,
    episodes: Sequence[Episode],
    with_depth: bool = True,
    device: torch.device | str = "cpu",
) -> dict[str, float]:
    """Scene-macro colour error and, `with_depth`, AbsRel: the quick figures that select a checkpoint."""
    rows = []
    for episode in episodes:
        vault = Vault(dataset, [episode], device)
        for side, context in enumerate(episode.contexts):
            vault.seal(side, build(vault.inputs(episode, context)))
        vault.open()
        queries, sides = vault.queries(episode), []
        for side in SIDES:
            prediction = vault.state(side).render(queries.cameras)
            sides.append({"color": color_loss(prediction.color, queries.color)})
            if with_depth:
                truth = metrics.true_depth(queries)
                # A failure must not win the selection by leaving its pixels out.
                failed = metrics.failure_rate(prediction.depth, truth) > 0
                sides[-1]["absrel"] = metrics.absrel(prediction.depth, truth).masked_fill(failed, torch.inf)
        rows.append(stack(sides))
    return {name: float(np.nanmean(per_scene(each, episodes))) for name, each in stack(rows).items()}
