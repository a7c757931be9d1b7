"""Train every arm, choose on validation scenes, score sealed states, then search and intervene."""

import zlib
from typing import Any

import numpy as np
import torch

from pyvox.evaluate.rollout import Rollout, load_inputs
from pyvox.evaluate.states import per_scene
from pyvox.model.streaming import ACTIONS, StreamModel
from pyvox.studies.runner import Outcome, Run, Study
from pyvox.studies.static import SceneScores, still_improving, summarize
from pyvox.studies.streaming import TrainedModel, candidate_schedules, train_stream_models
from pyvox.studies.trajectories.config import DIRECT_RULES, GRADIENT, NO_WRITES, PRESETS, Arm, Config
from pyvox.studies.trajectories.diagnostics import diagnose
from pyvox.studies.trajectories.report import write_report
from pyvox.studies.trajectories.scoring import score_schedules
from pyvox.studies.trajectories.selection import choose_gradient, choose_schedules
from pyvox.studies.trajectories.verdict import CHOSEN, TIMETABLE, ArmScores, judge_order, judge_writes
from pyvox.train.data import Data


def conduct(run: Run[Config]) -> Outcome:
    config, data = run.config, run.config.open(run.data)
    recipes = config.recipes()
    trained = train_stream_models(run, data, {str(arm): recipe for arm, recipe in recipes.items()})
    arms = [Arm(track, rule) for track in config.tracks for rule in (NO_WRITES, *DIRECT_RULES, GRADIENT)]
    units = {arm: _score_arm(run, data, arm, trained) for arm in arms}
    scores = {arm: _arm_scores(by_seed, data) for arm, by_seed in units.items()}
    writes = {
        track: judge_writes({arm.rule: each for arm, each in scores.items() if arm.track == track})
        for track in config.tracks
    }
    searched = [arm for arm in arms if arm.track in config.searched_tracks and arm.rule in DIRECT_RULES]
    diagnosed = {arm: _diagnose_arm(run, data, arm, trained[str(arm)]) for arm in searched}
    order = {str(arm): judge_order(figures, scores[arm]) for arm, (figures, _) in diagnosed.items()}
    results = {
        "verdict": writes[config.tracks[0]].verdict,
        "writes": writes,
        "order": order,
        "test_scenes": data.manifest.scenes("test"),
        "summary": {
            str(arm): {
                name: {key: summarize(values) for key, values in figures.items()}
                for name, figures in each.by_schedule.items()
            }
            for arm, each in scores.items()
        },
        "selection": {str(arm): [unit["selection"] for unit in by_seed] for arm, by_seed in units.items()},
        "training": {name: _describe_training(by_seed) for name, by_seed in trained.items()},
        "label_access": {track: _label_access(track) for track in config.tracks},
        "search_cost": {str(arm): cost for arm, (_, cost) in diagnosed.items()},
        "state_fingerprints": {str(arm): [unit["fingerprint"] for unit in units[arm]] for arm in arms},
        "absrel_per_scene": {
            str(arm): {name: figures["absrel"] for name, figures in each.by_schedule.items()}
            for arm, each in scores.items()
        },
        "diagnostics_per_scene": {str(arm): figures for arm, (figures, _) in diagnosed.items()},
    }
    pictures = {arm.rule: units[arm][0]["pictures"] for arm in arms if arm.track == config.tracks[0]}
    return Outcome(results, write_report(results, trained, pictures))


def _score_arm(
    run: Run[Config], data: Data, arm: Arm, trained: dict[str, list[TrainedModel]]
) -> list[dict[str, Any]]:
    """By seed: what validation scenes chose for the arm, and the sealed scores of its schedules."""
    config, steps = run.config, run.config.data.episode.stream
    figure = "color" if arm.track == "rgb-only" else "absrel"

    def score(seed: int) -> dict[str, Any]:
        owner = arm._replace(rule=NO_WRITES) if arm.rule == GRADIENT else arm
        model = trained[str(owner)][config.seeds.index(seed)].model
        schedules: dict[str, tuple[str, ...]] = {"off": ("off",) * steps}
        selection: dict[str, Any] = {}
        if arm.rule == GRADIENT:
            selection = choose_gradient(model, data, figure, config.gradient_candidates())
            model = StreamModel.around(model.carrier, config.gradient_candidates()[selection["index"]])
        elif arm.rule != NO_WRITES:
            selection = choose_schedules(model, data, figure, arm.track in config.searched_tracks)
        if selection:
            schedules |= {action: (action,) * steps for action in ACTIONS}
            schedules[CHOSEN] = (selection["action"],) * steps
            model.save(run.folder("models") / f"{arm}-{seed}.safetensors")
        if TIMETABLE in selection:
            schedules[TIMETABLE] = candidate_schedules(steps)[selection[TIMETABLE]]
        paired = [name for name in ("off", CHOSEN, TIMETABLE) if name in schedules]
        return score_schedules(model, data, schedules, paired) | {"selection": selection}

    return run.map(f"score-{arm}", score, config.seeds)


def _arm_scores(by_seed: list[dict[str, Any]], data: Data) -> ArmScores:
    by_schedule = {
        name: {
            key: per_scene(
                torch.stack([unit["scores"][name][key] for unit in by_seed], -1), data.episodes("test")
            )
            for key in figures
        }
        for name, figures in by_seed[0]["scores"].items()
    }
    write = [unit["action_work"][unit["selection"].get("action", "off")] for unit in by_seed]
    return ArmScores(by_schedule, by_seed[0]["step_work"], float(np.mean(write)))


def _diagnose_arm(
    run: Run[Config], data: Data, arm: Arm, trained: list[TrainedModel]
) -> tuple[SceneScores, dict[str, int]]:
    """The diagnostics' figures by scene, and what they cost. Each unit's file keeps every candidate."""
    config, episodes = run.config, data.episodes("test")

    def probe(unit: tuple[int, int]) -> dict[str, Any]:
        episode, model = episodes[unit[0]], trained[config.seeds.index(unit[1])].model
        queries = data.dataset.truth(episode.scene, episode.queries)
        rollout = Rollout(model, load_inputs(data.dataset, episode), queries)
        found = diagnose(rollout, config.evaluations, config.permutations, zlib.crc32(str(unit).encode()))
        return found | {"steps": rollout.steps_taken}

    units = [(index, seed) for index in range(len(episodes)) for seed in config.seeds]
    rows = run.map(f"diagnose-{arm}", probe, units, key=lambda unit: f"episode-{unit[0]}-seed-{unit[1]}")
    figures = {
        key: per_scene(np.reshape([row["figures"][key] for row in rows], (len(episodes), -1)), episodes)
        for key in rows[0]["figures"]
    }
    evaluations = sum(len(found) for row in rows for found in row["candidates"].values())
    return figures, {"evaluations": evaluations, "replayed_steps": sum(row["steps"] for row in rows)}


def _describe_training(by_seed: list[TrainedModel]) -> dict[str, Any]:
    return {
        "parameters": by_seed[0].unrolled["parameters"],
        "best_steps": [each.unrolled["best_step"] for each in by_seed],
        "still_improving": still_improving([each.unrolled for each in by_seed]),
        "validation": [each.unrolled["evaluations"] for each in by_seed],
    }


def _label_access(track: str) -> dict[str, str]:
    """What each stage of a track may read. Nothing is pretrained."""
    labels = "colour" if track == "rgb-only" else "colour and depth"
    return {
        "input": "colour and depth" if track == "depth" else "colour",
        "bounds": {"depth": "warm-up depth", "colour": "training depth", "rgb-only": "configured"}[track],
        "loss": labels,
        "selection": "colour" if track == "rgb-only" else "depth",
        "sealed scoring": "colour and depth",
    }


STUDY = Study("trajectories", PRESETS, conduct, takes_data=True, manifest=Config.manifest)
