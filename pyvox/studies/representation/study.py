"""Train every predictor, seal and score them, fit the grids, then judge."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyvox.data.episodes import Episode
from pyvox.evaluate.states import stack
from pyvox.studies.representation.capacity import FIT_LABELS, fit_episode
from pyvox.studies.representation.config import COLOR_INPUT, LATENT, PRESETS, Config, method_name
from pyvox.studies.representation.labels import ledger
from pyvox.studies.representation.predictors import make_predictor
from pyvox.studies.representation.report import write_report
from pyvox.studies.representation.scoring import OVERLAPS, describe_contexts, score_predictor
from pyvox.studies.representation.training import PRETRAINING, train_predictors
from pyvox.studies.representation.verdict import judge, judge_capacity
from pyvox.studies.runner import Outcome, Run, Study
from pyvox.studies.static import SceneScores, Trained, scene_scores, still_improving, summarize
from pyvox.studies.static_references import score_references
from pyvox.train.carrier import training_depth_prior

BY_OVERLAP = ("absrel", "disagreement", "common_error", "common_share")


def conduct(run: Run[Config]) -> Outcome:
    config, data = run.config, run.config.open(run.data)
    prior, episodes = training_depth_prior(data), data.episodes("test")
    tracks = config.tracks(prior)
    trained = train_predictors(run, tracks, data)
    methods = {
        method_name(name, kind): (kind, track) for name, track in tracks.items() for kind in track.kinds
    }

    def score(unit: tuple[str, int]) -> dict[str, Any]:
        (kind, track), result = methods[unit[0]], trained[unit[0]][config.seeds.index(unit[1])]
        model = make_predictor(kind, track, config)
        model.load_state_dict(result["weights"])
        return score_predictor(model.to(run.device).eval(), track, data, run.device)

    def fit(index: int) -> dict[str, dict[str, Tensor]]:
        return fit_episode(episodes[index], tracks[COLOR_INPUT].network, config.fit_steps, data, run.device)

    units = [(name, seed) for seed in config.seeds for name in methods]
    results = run.map("score", score, units, key=lambda unit: f"{unit[0]}-{unit[1]}")
    scored = {name: results[index :: len(methods)] for index, name in enumerate(methods)}
    references = run.unit("references", lambda: score_references(prior, data, run.device))
    contexts = run.unit("contexts", lambda: describe_contexts(data, run.device))
    fits = run.map("fit", fit, range(len(episodes)))

    figures = {name: [seed["scores"] for seed in seeds] for name, seeds in scored.items()}
    figures |= {name: [each] for name, each in references["scores"].items()}
    scores = {name: _with_overlap(seeds, contexts, episodes) for name, seeds in figures.items()}
    scores |= {name: scene_scores([stack(each[name] for each in fits)], episodes) for name in FIT_LABELS}
    training = {name: _describe(trained[name], scored[name], episodes) for name in methods}
    for name in (name for name, track in tracks.items() if LATENT in track.kinds):
        errors = [each["evaluations"][-1]["latent_error"] for each in trained[method_name(name, PRETRAINING)]]
        training[method_name(name, LATENT)]["pretraining_error"] = np.mean(errors)
    validation = {name: row["validation_score"] for name, row in training.items()}
    findings = {name: judge(name, scores, validation) for name in tracks}
    details = {
        "test_scenes": data.manifest.scenes("test"),
        "depth_prior": prior._asdict(),
        "summary": {name: {key: summarize(x) for key, x in each.items()} for name, each in scores.items()},
        "contexts": {key: summarize(x) for key, x in scene_scores([contexts], episodes).items()},
        "capacity": judge_capacity(scores),
        "training": training,
        "label_access": {name: ledger(track) for name, track in tracks.items()},
        "state_fingerprints": {
            name: [seed["fingerprint"] for seed in seeds] for name, seeds in scored.items()
        },
        "per_scene": scores,
    }
    views = {
        f"{e.scene}, frame {e.queries[0]}": fixed | {name: scored[name][0]["pictures"][i] for name in methods}
        for i, (e, fixed) in enumerate(zip(episodes, references["pictures"], strict=False))
    }
    return Outcome({"tracks": findings} | details, write_report(findings, details, trained, views))


def _with_overlap(
    seeds: Sequence[Mapping[str, Tensor]], contexts: Mapping[str, Tensor], episodes: Sequence[Episode]
) -> SceneScores:
    """Per-scene figures, and as "CLASS/figure" those of each overlap class's queries."""
    extended = [
        dict(seed)
        | {
            f"{n}/{key}": torch.where(contexts[n] > 0, seed[key], torch.nan)
            for n in OVERLAPS
            for key in BY_OVERLAP
        }
        for seed in seeds
    ]
    return scene_scores(extended, episodes)


def _describe(
    runs: list[Trained], scored: list[dict[str, Any]], episodes: Sequence[Episode]
) -> dict[str, Any]:
    return {
        "parameters": runs[0]["parameters"],
        "work": scored[0]["work"],
        "best_steps": [run["best_step"] for run in runs],
        "still_improving": still_improving(runs),
        "validation_score": np.mean([min(row["score"] for row in run["evaluations"]) for run in runs]),
        "absrel_by_seed": [np.nanmean(scene_scores([s["scores"]], episodes)["absrel"]) for s in scored],
        "validation": [run["evaluations"] for run in runs],
    }


STUDY = Study("representation", PRESETS, conduct, takes_data=True, manifest=Config.manifest)
