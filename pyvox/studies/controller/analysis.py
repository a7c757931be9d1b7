"""From each unit's scores to per-scene figures, paired comparisons and the decisions. The rules are fixed here."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from pyvox.data.episodes import Episode
from pyvox.evaluate.statistics import Gain, Verdict
from pyvox.model.streaming import ACTIONS
from pyvox.studies.controller.config import MAIN, RESIDUAL, Config
from pyvox.studies.controller.contest import AMPLE, LIMITS
from pyvox.studies.controller.outside import CONSTANT, GRID_UNLIMITED
from pyvox.studies.static import SceneScores, compare, scene_scores, summarize
from pyvox.train.data import Data

Table = dict[str, SceneScores]  # by method

GOALS = {  # the question, and what follows unless it is supported
    "S0": (
        "Does the carrier, without writes, beat a constant depth?",
        "Find the carrier's bottleneck first.",
    ),
    "P0": (
        "Does the controller beat the best fixed policy and each outside one?",
        "Claim no overall utility.",
    ),
    "B1": ("Does a search with hindsight beat the best fixed policy?", "Stop enlarging the policy."),
    "B3": ("Does the controller beat the best fixed policy?", "Claim no deployable dynamic method."),
    "B3, horizon": ("Do long-horizon values beat one-step values?", "Claim no long-term value."),
    "AB, feedback": ("Does feedback help at equal capacity and cost?", "Claim no closed loop."),
    "AB, interaction": ("Is the dynamic gain larger with the fixed readout?", "Claim no special fit."),
    "X1": ("Does the controller's gain hold in every repeat?", "Do not extrapolate."),
    "X2": ("Does one switch suffice to beat the best fixed policy?", "Claim no simple online trajectory."),
}


def analyse(
    config: Config,
    primary: str,
    tests: Mapping[str, Data],
    scored: Mapping[tuple[str, str, int], Any],
    outside: Mapping[str, Any],
    diagnosed: Sequence[Any],
) -> dict[str, Any]:
    """Every gain is baseline AbsRel − method AbsRel, so a positive one favours the method."""
    episodes = {name: tests.get(name, tests[MAIN]).episodes("test") for name, _, _ in scored}
    tables: dict[str, dict[str, Table]] = {}
    for name, label in dict.fromkeys(key[:2] for key in scored):
        seeds = [scored[name, label, seed]["scores"] for seed in config.seeds]
        tables.setdefault(name, {})[label] = {
            method: scene_scores([seed[method] for seed in seeds], episodes[name]) for method in seeds[0]
        }
    others = {
        name: {method: scene_scores([each], episodes[name]) for method, each in unit["scores"].items()}
        for name, unit in outside.items()
    }
    main, offline = (
        tables[MAIN][primary],
        scene_scores([unit["figures"] for unit in diagnosed], episodes[MAIN]),
    )
    error = {method: figures["absrel"] for method, figures in main.items()}
    hindsight = {
        "best action per scene": np.min([error[a] for a in ACTIONS if a in error], 0),
        "search": offline["search"],
    }
    ample = tables[MAIN][AMPLE]
    gains = {
        method: compare(error[method], error["controller"])
        for method in ("fixed", "off", "timetable", "frame", "state", "feedback withheld", "one-step")
    } | {"colour-greedy": compare(ample["colour-greedy"]["absrel"], ample["controller"]["absrel"])}
    failed = any(figures["failure_rate"].max() > 0 for figures in main.values())
    results: dict[str, Any] = {
        "verdict": verdict(gains["fixed"], not failed),
        "budget": primary,
        "budgets": {label: scored[MAIN, label, config.seeds[0]]["budget"] for label in tables[MAIN]},
        "failed_predictions": failed,
        "controller_against": gains,
        "controller_against_outside": {
            name: {
                method: compare(each["absrel"], tables[name][primary]["controller"]["absrel"])
                for method, each in table.items()
            }
            for name, table in others.items()
        },
        "by_budget": {
            label: _key_comparison(table) for label, table in tables[MAIN].items() if label != RESIDUAL
        },
        "repeats": {name: _key_comparison(each[primary]) for name, each in tables.items()},
        "matrix": {
            "equal total budget": _matrix(tables[MAIN][RESIDUAL], tables[RESIDUAL][primary]),
            "equal share of writes": _matrix(main, tables[RESIDUAL][primary]),
        },
        "hindsight": {name: summarize(each) for name, each in hindsight.items()},
        "search_against_fixed": compare(error["fixed"], hindsight["search"]),
        "search_to_policy_gap": summarize(error["controller"] - hindsight["search"]),
        "diagnostics": {name: summarize(each) for name, each in offline.items() if name != "search"},
        "cost_of_switch_limits": {name: summarize(error[name] - error["controller"]) for name in LIMITS},
        "one_switch_against_fixed": compare(error["fixed"], error["switch limit 1"]),
        "carrier_against_constant": compare(others[MAIN][CONSTANT]["absrel"], error["off"]),
        "curves": _curves([scored[MAIN, primary, seed]["curves"] for seed in config.seeds], episodes[MAIN]),
        "summary": {
            name: {label: _summary(table) for label, table in each.items()} for name, each in tables.items()
        },
        "outside": {name: _summary(table) for name, table in others.items()},
        "test_scenes": {name: each.manifest.scenes("test") for name, each in tests.items()},
        "per_scene_absrel": error | hindsight | {name: each["absrel"] for name, each in others[MAIN].items()},
    }
    results["decisions"] = decide(results)
    return results


def verdict(gain: Gain | None, controls_pass: bool = True) -> Verdict:
    return Verdict.NOT_ESTABLISHED if gain is None else gain.verdict(controls_pass)


def weakest(verdicts: Sequence[Verdict]) -> Verdict:
    """The verdict of a claim that needs all of `verdicts`."""
    order = [Verdict.HARMFUL, Verdict.NOT_ESTABLISHED, Verdict.PARTIAL, Verdict.SUPPORTED]
    return min(verdicts, key=order.index)


def decide(results: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By goal: the question, its verdict, and what follows."""
    against, interaction = (
        results["controller_against"],
        results["matrix"]["equal total budget"]["interaction"],
    )
    rivals = [
        gain for name, gain in results["controller_against_outside"][MAIN].items() if name != GRID_UNLIMITED
    ]
    repeats = [
        each["controller against fixed"]
        for name, each in results["repeats"].items()
        if name not in (MAIN, RESIDUAL)
    ]
    needed = {
        "S0": [results["carrier_against_constant"]],
        "P0": [against["fixed"], *rivals],
        "B1": [results["search_against_fixed"]],
        "B3": [against["fixed"]],
        "B3, horizon": [against["one-step"]],
        "AB, feedback": [against["feedback withheld"]],
        "AB, interaction": [interaction, against["fixed"]],
        "X1": [against["fixed"], *repeats],
        "X2": [results["one_switch_against_fixed"]],
    }
    decisions = {}
    for goal, (question, otherwise) in GOALS.items():
        found = weakest([verdict(gain, not results["failed_predictions"]) for gain in needed[goal]])
        follows = "The claim stands." if found == Verdict.SUPPORTED else otherwise
        decisions[goal] = {"question": question, "verdict": found, "decision": follows}
    return decisions


def _summary(table: Table) -> dict[str, Any]:
    return {
        method: {name: summarize(each) for name, each in figures.items()} for method, figures in table.items()
    }


def _key_comparison(table: Table) -> dict[str, Gain | None]:
    off, fixed, controller = (table[method]["absrel"] for method in ("off", "fixed", "controller"))
    return {"fixed against off": compare(off, fixed), "controller against fixed": compare(fixed, controller)}


def _matrix(fixed_readout: Table, residual_readout: Table) -> dict[str, Any]:
    rows, columns = (
        {"fixed": fixed_readout, "residual": residual_readout},
        ("off", "common", "fixed", "controller"),
    )
    error = {row: {column: table[column]["absrel"] for column in columns} for row, table in rows.items()}
    dynamic = {row: each["common"] - each["controller"] for row, each in error.items()}
    return {
        "cells": {
            row: {column: summarize(each[column]) for column in columns} for row, each in error.items()
        },
        "readout_without_writes": compare(error["residual"]["off"], error["fixed"]["off"]),
        "writes_against_off": {row: compare(each["off"], each["common"]) for row, each in error.items()},
        "controller_against_common": {row: compare(each, 0) for row, each in dynamic.items()},
        "interaction": compare(dynamic["fixed"], dynamic["residual"]),
    }


def _curves(seeds: Sequence[Any], episodes: Sequence[Episode]) -> dict[str, Any]:
    """By policy and step: the new frame's AbsRel before its step, and its rise from after it to the end."""
    curves = {}
    for policy in seeds[0]:
        mean = {
            when: torch.stack([seed[policy][when] for seed in seeds]).mean(0) for when in seeds[0][policy]
        }
        figures = {"before": mean["before"], "forgetting": mean["at the end"] - mean["after"]}
        steps = [
            scene_scores([{k: v[:, t] for k, v in figures.items()}], episodes)
            for t in range(mean["before"].shape[1])
        ]
        curves[policy] = {name: [summarize(step[name]) for step in steps] for name in figures}
    return curves
