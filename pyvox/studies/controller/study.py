"""Train the models and their controllers, choose the fixed policies on validation scenes, then test once."""

import json
from functools import partial
from typing import Any

import torch

from pyvox.evaluate.rollout import load_inputs
from pyvox.files import write_text
from pyvox.model.streaming import StreamModel
from pyvox.stream.controller import Controller
from pyvox.studies.controller.analysis import analyse
from pyvox.studies.controller.config import MAIN, PRESETS, RESIDUAL, SCANS, Config
from pyvox.studies.controller.contest import AMPLE, Contest, open_loop
from pyvox.studies.controller.diagnostics import diagnose
from pyvox.studies.controller.outside import export_episodes, score_outside, score_saved
from pyvox.studies.controller.report import write_report
from pyvox.studies.controller.scoring import score_policies
from pyvox.studies.runner import Outcome, Run, Study
from pyvox.studies.streaming import train_stream_models
from pyvox.train.branches import Labels
from pyvox.train.carrier import training_depth_prior
from pyvox.train.controller import regress, unexplained
from pyvox.train.data import Data


def conduct(run: Run[Config]) -> Outcome:
    config, data = run.config, run.config.open(run.data)
    tests = {MAIN: data} | config.further_tests(data, run.data)
    run.unit("export", lambda: export_episodes(data, run.folder("episodes")))
    saved = score_saved(data, run.out / "predictions")
    trained = train_stream_models(run, data, config.recipes())
    models = {
        (name, seed): each[i].model for i, seed in enumerate(config.seeds) for name, each in trained.items()
    }
    taught = _each(
        run, "teach", {key: partial(_teach, run, data, key, model) for key, model in models.items()}
    )
    contests = {key: _contest(config, key[0], model, taught[key], data) for key, model in models.items()}
    budgets = {key: _budgets(config, contests, *key) for key in contests}
    caps = {key: [*each.values(), contests[key].budget(1)] for key, each in budgets.items()}
    validation = _each(
        run, "validate", {k: partial(c.validation_errors, data, caps[k]) for k, c in contests.items()}
    )

    work, chosen = {}, {}
    for (name, seed), contest in contests.items():
        for label, budget in budgets[name, seed].items():
            key = (name, label, seed)
            chosen[key] = contest.choose(validation[name, seed], budget)
            if name in (MAIN, RESIDUAL):
                chosen[key]["common"] = _common_schedule(config, contests, validation, seed)
            whole = name == MAIN and label != RESIDUAL
            entries = contest.all_entries(chosen[key], budget) if whole else contest.key_entries(chosen[key])
            work[key] = partial(score_policies, contest.model, entries, budget, data)
    primary = share_label(config.budget)
    for seed in config.seeds:
        for name in list(tests)[1:]:
            contest = _contest(config, MAIN, models[MAIN, seed], taught[MAIN, seed], tests[name])
            chosen[name, primary, seed] = choice = {"fixed": chosen[MAIN, primary, seed]["fixed"]}
            entries, budget = contest.key_entries(choice), contest.budget(config.budget)
            work[name, primary, seed] = partial(score_policies, contest.model, entries, budget, tests[name])
    scored = _each(run, "score", work)

    cap, constant = budgets[MAIN, config.seeds[0]][primary], training_depth_prior(data).absrel_optimal
    diagnosed = run.map(
        "diagnose",
        lambda seed: diagnose(contests[MAIN, seed], cap, config.search_evaluations, data),
        config.seeds,
    )
    names = [name for name in (MAIN, SCANS) if name in tests]
    found = run.map(
        "outside", lambda n: score_outside(tests[n], constant, cap, config.grid_steps, run.device), names
    )
    outside = dict(zip(names, found, strict=True))
    outside[MAIN]["scores"] |= saved
    if run.is_main:
        _write_logs(run, scored, diagnosed)
    results = analyse(config, primary, tests, scored, outside, diagnosed)
    results["chosen"] = {" / ".join(map(str, key)): each for key, each in chosen.items()}
    results["teaching"] = {f"{name} / {seed}": each["figures"] for (name, seed), each in taught.items()}
    pictures = zip(
        data.episodes("test"),
        outside[MAIN]["pictures"],
        scored[MAIN, primary, config.seeds[0]]["pictures"],
        strict=False,
    )
    views = {f"{e.scene}, frame {e.queries[0]}": fixed | learned for e, fixed, learned in pictures}
    return Outcome(results, write_report(results, trained, views))


def share_label(share: float) -> str:
    return f"{100 * share:g}%"


def _each(run: Run[Config], stage: str, work: dict[Any, Any]) -> dict[Any, Any]:
    done = run.map(stage, lambda key: work[key](), work, key=lambda key: "-".join(map(str, key)))
    return dict(zip(work, done, strict=True))


def _teach(run: Run[Config], data: Data, key: tuple[str, int], model: StreamModel) -> dict[str, Any]:
    pupils = run.config.pupils(key[0])
    train, held = run.config.controller.label(model, data, list(pupils.values()), run.config.regression)
    controllers = {
        name: regress(model, each, train, held, run.config.regression) for name, each in pupils.items()
    }
    controllers["controller"].save(run.folder("models") / f"{key[0]}-{key[1]}.safetensors", model)
    figures = {
        "labelled states": len(train.summaries),
        "scored branch steps": int(Labels.cat([train, held]).errors.isfinite().sum()),
        "unexplained": {name: unexplained(each, train, held) for name, each in controllers.items()},
    }
    return {
        "weights": {name: dict(each.state_dict()) for name, each in controllers.items()},
        "figures": figures,
    }


@torch.no_grad()
def _contest(config: Config, name: str, model: StreamModel, taught: dict[str, Any], data: Data) -> Contest:
    controllers = {role: Controller(each).eval() for role, each in config.pupils(name).items()}
    for role, controller in controllers.items():
        controller.load_state_dict(taught["weights"][role])
    episode = data.episodes("test")[0]
    return Contest(model, controllers, load_inputs(data.dataset, episode), len(episode.queries))


def _budgets(config: Config, contests: dict[Any, Contest], name: str, seed: int) -> dict[str, int]:
    contest = contests[name, seed]
    if name != MAIN:
        return {share_label(config.budget): contest.budget(config.budget)}
    shares = {
        share_label(share): contest.budget(share) for share in sorted({config.budget, *config.other_budgets})
    }
    return shares | {AMPLE: contest.ample_budget(), RESIDUAL: contests[RESIDUAL, seed].budget(config.budget)}


def _common_schedule(
    config: Config, contests: dict[Any, Contest], validation: dict[Any, Any], seed: int
) -> str:
    """Of the open-loop policies that write and fit both readouts uncut, the best on validation over both."""
    rows = [(MAIN, seed), (RESIDUAL, seed)]
    errors = {
        name: sum(validation[row][" ".join(path)] for row in rows)
        for name, path in open_loop(config.data.episode.stream).items()
        if name != "off"
        and all(contests[row].fits(path, contests[row].budget(config.budget)) for row in rows)
    }
    return min(errors, key=errors.__getitem__, default="off")


def _write_logs(run: Run[Config], scored: dict[Any, Any], diagnosed: list[dict[str, Any]]) -> None:
    steps = [
        {"setting": name, "budget": label, "seed": seed, **record}
        for (name, label, seed), unit in scored.items()
        for record in unit["log"]
    ]
    candidates = [
        {"seed": seed, "episode": index, "errors": errors}
        for seed, unit in zip(run.config.seeds, diagnosed, strict=True)
        for index, errors in enumerate(unit["candidates"])
    ]
    for name, rows in {"steps": steps, "candidates": candidates}.items():
        write_text(run.out / f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


STUDY = Study("controller", PRESETS, conduct, takes_data=True, manifest=Config.manifest)
