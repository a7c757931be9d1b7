"""`pyvox study world-model`: a gated, lifted linear model against learned baselines on a hovercraft."""

from typing import Any

from pyvox.studies.runner import Outcome, Run, Study
from pyvox.studies.world_model.analysis import analyse
from pyvox.studies.world_model.lifted import LiftedLinearModel
from pyvox.studies.world_model.plates import write_up
from pyvox.studies.world_model.protocol import NETWORKS, PRESETS, Config, Trial

__all__ = ["STUDY", "LiftedLinearModel"]


def conduct(run: Run[Config]) -> Outcome:
    config = run.config

    def train(job: tuple[str, int]) -> dict[str, Any]:
        name, seed = job
        return Trial(config, seed).train(name, run.device, run.folder("training", name.lower(), seed))

    def measure(seed: int) -> dict[str, Any]:
        return Trial(config, seed).measure({name: trained[name, seed]["weights"] for name in NETWORKS})

    def train_longer(name: str) -> dict[str, Any]:
        trial = Trial(config, config.seeds[0])
        longer = trial.train(name, run.device, run.folder("training", name.lower(), "longer"), longer=2)
        return trial.score(trial.network(name, longer["weights"]).rollout)

    jobs = [(name, seed) for seed in config.seeds for name in NETWORKS]
    trained = dict(
        zip(jobs, run.map("train", train, jobs, key=lambda job: f"{job[0].lower()}-{job[1]}"), strict=True)
    )
    trials = run.map("measure", measure, config.seeds)
    results = analyse(config, trials)
    results["trained_twice_as_long"] = dict(
        zip(NETWORKS, run.map("train-longer", train_longer, NETWORKS, key=str.lower), strict=True)
    )
    results["training"] = {
        name: [
            {key: trained[name, seed][key] for key in ("steps", "validation_mse")} for seed in config.seeds
        ]
        for name in NETWORKS
    }
    return Outcome(results, write_up(config, results, trials[0]))


STUDY = Study("world-model", PRESETS, conduct)
