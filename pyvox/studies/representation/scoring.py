"""Seals each predictor's states and counter-examples on the test scenes, then scores them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import pyvox
from pyvox.cameras import Cameras
from pyvox.data.episodes import Episode
from pyvox.data.frames import Frames
from pyvox.evaluate import controls, metrics
from pyvox.evaluate.regions import views_seeing
from pyvox.evaluate.sealing import Vault
from pyvox.evaluate.states import SIDES, Answers, stack
from pyvox.model.state import Prediction
from pyvox.studies.representation.config import Track
from pyvox.studies.representation.labels import as_input
from pyvox.studies.representation.predictors import CorrectedState, Predictor, state_of
from pyvox.studies.static_references import PICTURED
from pyvox.train.data import Data

TRUE, WRONG_SCENE, AUDIT = "true", "wrong scene", "uniform readout"
INSIDE = "absrel_inside"  # on the true points in the box, which only a grid is bound by
INTERVENTIONS = ("density shuffled", "colour shuffled")
OVERLAPS = ("ample", "limited", "complementary")
AMPLE_SHARE = 0.5


def first_views(count: int) -> str:
    return f"first {count}"


@torch.no_grad()
def score_predictor(model: Predictor, track: Track, data: Data, device: torch.device) -> dict[str, Any]:
    """Under "scores", each figure as [episode, context, query]; a counter-example's are "NAME/figure"."""
    episodes = data.episodes("test")
    vault = Vault(data.dataset, episodes, device)
    sealed = {}
    for index, episode in enumerate(episodes):
        other = next((e for e in episodes[index:] + episodes if e.scene != episode.scene), None)
        for side in SIDES:
            frames = as_input(vault.inputs(episode, episode.contexts[side]), track)
            variants = _variants(model, frames)
            if other is not None:
                foreign = as_input(vault.inputs(other, other.contexts[side]), track)
                variants[WRONG_SCENE] = model(moved_to(foreign, frames.cameras.cam_to_world[0]))
            for name, built in variants.items():
                vault.seal((episode, side, name), built)
            sealed[episode] = list(variants)
    vault.open()
    rows, pictures = zip(*(_score(vault, e, sealed[e]) for e in episodes), strict=True)
    with pyvox.count_work() as building:
        built = model(frames)
    with pyvox.count_work() as reading:
        built.render(vault.queries(episode).cameras[:1])
    return {
        "scores": stack(rows),
        "pictures": list(pictures[:PICTURED]),
        "work": {"context": building.total, "query": reading.total},
        "fingerprint": vault.verify(),
    }


def moved_to(frames: Frames, pose: Tensor) -> Frames:
    """The frames, moved as one body so that the first camera has `pose`."""
    cameras = frames.cameras
    poses = pose @ torch.linalg.inv(cameras.cam_to_world[0].double()).to(pose) @ cameras.cam_to_world
    poses[:, 3] = pose[3]
    moved = Cameras(cameras.intrinsics, poses, cameras.size)
    return Frames(frames.color, frames.depth, moved, depth_kind="ray")


def overlap_classes(first: Tensor, second: Tensor, valid: Tensor) -> dict[str, Tensor]:
    """[query] masks that partition the queries, from the pixels [Q,H,W] that each context sees."""
    both, one = (metrics.masked_mean(mask.float(), valid) for mask in (first & second, first ^ second))
    complementary = one > both
    ample = ~complementary & (both >= AMPLE_SHARE)
    return dict(zip(OVERLAPS, (ample, ~complementary & ~ample, complementary), strict=True))


def describe_contexts(data: Data, device: torch.device) -> dict[str, Tensor]:
    """[episode, context, query] the share of pixels that the first views see, and each query's overlap class."""
    rows = []
    for episode in data.episodes("test"):
        queries, *contexts = (
            data.dataset.truth(episode.scene, frames).to(device)
            for frames in (episode.queries, *episode.contexts)
        )
        valid = metrics.true_depth(queries) > 0
        seen = [[views_seeing(each[: n + 1], queries) > 0 for n in range(len(each))] for each in contexts]
        classes = {
            name: mask.float() for name, mask in overlap_classes(seen[0][-1], seen[1][-1], valid).items()
        }
        rows.append(
            stack(
                classes
                | {first_views(n): metrics.masked_mean(m.float(), valid) for n, m in enumerate(masks, 1)}
                for masks in seen
            )
        )
    return stack(rows)


def _variants(model: Predictor, frames: Frames) -> dict[str, Any]:
    built = model(frames)
    variants = {TRUE: built} | {first_views(count): model(frames[:count]) for count in range(1, len(frames))}
    if (state := state_of(built)) is not None:
        shuffled = controls.shuffled(state)
        changed = replace(state, density=shuffled.density), replace(state, color=shuffled.color)
        for name, each in zip(INTERVENTIONS, changed, strict=True):
            variants[name] = replace(built, state=each) if isinstance(built, CorrectedState) else each
        variants[AUDIT] = state
    return variants


def _score(vault: Vault, episode: Episode, variants: Sequence[str]) -> tuple[dict[str, Tensor], Tensor]:
    answers = Answers(vault, episode)
    queries, truth = answers.queries, answers.truth
    sides, predictions = [], []
    for side in SIDES:
        built = vault.state((episode, side, TRUE))
        # Every predictor's normals come from its depth, by one rule.
        prediction: Prediction = built.render(queries.cameras)
        state = state_of(built)
        figures = metrics.view_metrics(prediction, queries, state.volume if state else None)
        inside = (state or built).volume.contains(queries.cameras.unproject(truth))
        figures[INSIDE] = metrics.absrel(prediction.depth, truth, inside)
        for name in variants[1:]:
            depth, color, *_ = vault.state((episode, side, name)).render(queries.cameras)
            figures[f"{name}/absrel"] = metrics.absrel(depth, truth)
            figures[f"{name}/psnr"] = metrics.psnr(color, queries.color)
            figures[f"{name}/change"] = metrics.agreement(depth, prediction.depth, truth, truth > 0)[
                "disagreement"
            ]
        sides.append(figures)
        predictions.append(prediction)
    first, second = predictions
    assert first.color is not None and second.color is not None
    apart = metrics.masked_mean((first.color - second.color).abs().mean(1), answers.common)
    figures = stack(sides) | answers.score_depth(predictions) | stack([{"color_disagreement": apart}] * 2)
    return figures, first.depth[0].clone()
