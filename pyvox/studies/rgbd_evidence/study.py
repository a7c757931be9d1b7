"""Train every variant, seal and score them, then judge."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from pyvox.model.carrier import Carrier
from pyvox.studies.rgbd_evidence.config import PRESETS, Config
from pyvox.studies.rgbd_evidence.report import write_report
from pyvox.studies.rgbd_evidence.scoring import score_carriers
from pyvox.studies.rgbd_evidence.verdict import judge
from pyvox.studies.runner import Outcome, Run, Study
from pyvox.studies.static import SceneScores, Trained, scene_scores, still_improving, summarize, train_models
from pyvox.studies.static_references import score_references
from pyvox.train.carrier import training_depth_prior


def conduct(run: Run[Config]) -> Outcome:
    config, data = run.config, run.config.open(run.data)
    prior = training_depth_prior(data)
    recipes = config.variants(prior.near, prior.far)
    trained = train_models(
        run, {name: partial(each.prepare, data, run.device) for name, each in recipes.items()}
    )

    def score_seed(seed: int) -> dict[str, Any]:
        carriers = {name: Carrier(recipe.network) for name, recipe in recipes.items()}
        for name, carrier in carriers.items():
            carrier.load_state_dict(trained[name][config.seeds.index(seed)]["weights"])
            carrier.save(run.folder("models") / f"{name}-{seed}.safetensors")
            carrier.to(run.device)
        return score_carriers(carriers, data, run.device)

    by_seed = run.map("score", score_seed, config.seeds)
    references = run.unit("references", lambda: score_references(prior, data, run.device))

    episodes = data.episodes("test")
    scores = {name: scene_scores([seed["scores"][name] for seed in by_seed], episodes) for name in recipes}
    scores |= {name: scene_scores([figures], episodes) for name, figures in references["scores"].items()}
    findings = judge(scores)
    details = {
        "test_scenes": data.manifest.scenes("test"),
        "depth_prior": prior._asdict(),
        "summary": {
            name: {key: summarize(each) for key, each in figures.items()} for name, figures in scores.items()
        },
        "region_shares": {
            key: summarize(each) for key, each in scene_scores([references["shares"]], episodes).items()
        },
        "training": {name: _describe(name, trained[name], by_seed, scores[name]) for name in recipes},
        "absrel_by_seed": {
            name: [np.nanmean(scene_scores([seed["scores"][name]], episodes)["absrel"]) for seed in by_seed]
            for name in recipes
        },
        "state_fingerprints": [seed["fingerprint"] for seed in by_seed],
        "per_scene": scores,
    }
    pictures = zip(episodes, references["pictures"], by_seed[0]["pictures"], strict=False)
    views = {f"{e.scene}, frame {e.queries[0]}": fixed | learned for e, fixed, learned in pictures}
    return Outcome(asdict(findings) | details, write_report(findings, details, trained, views))


def _describe(
    name: str, runs: list[Trained], by_seed: list[dict[str, Any]], scores: SceneScores
) -> dict[str, Any]:
    """The descriptive figures of one variant; single numbers are means over seeds."""
    widths = [float(run["weights"]["log_sigma"].exp()) for run in runs if "log_sigma" in run["weights"]]
    width = np.mean(widths) if widths else np.nan
    correlations = [seed["correlation"][name] for seed in by_seed]
    return {
        "parameters": runs[0]["parameters"],
        "best_steps": [run["best_step"] for run in runs],
        "still_improving": still_improving(runs),
        "final_training_absrel": np.mean([run["last"]["depth"] for run in runs]),
        "cue_width_voxels": width,
        "cue_width_metres": width * scores["voxel_edge"].mean(),
        "correlation": {key: np.mean([each[key] for each in correlations]) for key in correlations[0]},
        "validation": [run["evaluations"] for run in runs],
    }


STUDY = Study("rgbd-evidence", PRESETS, conduct, takes_data=True, manifest=Config.manifest)
