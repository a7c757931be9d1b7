"""The protocol: a base model for each seed, every arm from that checkpoint, then the verdict."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from pyvox.evaluate.statistics import Interval
from pyvox.studies.dose.arms import BASELINE, Arm, registered_arms
from pyvox.studies.dose.config import PRESETS, Config
from pyvox.studies.dose.corpus import UNKNOWN, Corpus, build_corpus, read_pairs
from pyvox.studies.dose.metrics import unigram_nll
from pyvox.studies.dose.report import build_report
from pyvox.studies.dose.task import generate_pairs
from pyvox.studies.dose.training import SAMPLES, Record, train
from pyvox.studies.dose.verdict import Scores, Verdict, judge
from pyvox.studies.runner import Outcome, Run, Study


def load_corpus(config: Config, data: Path | None) -> Corpus:
    pairs = generate_pairs(config.generated_pairs) if data is None else read_pairs(data)
    return build_corpus(pairs, config.max_tokens, config.words, config.held_out)


def describe_corpus(corpus: Corpus) -> dict[str, Any]:
    samples = corpus.test[:SAMPLES]
    return {
        "train_pairs": len(corpus.train),
        "validation_pairs": len(corpus.validation),
        "test_pairs": len(corpus.test),
        "too_long": corpus.too_long,
        "leaves": 2**corpus.depth,
        "unknown_share": ((corpus.test.target == UNKNOWN).sum() / corpus.test.tokens.sum()).item(),
        "unigram_nll": unigram_nll(corpus.train, corpus.test, len(corpus.target_words)),
        "sample_sources": list(map(corpus.source_words.decode, samples.source)),
        "sample_targets": list(map(corpus.target_words.decode, samples.target)),
    }


def judge_seeds(seeds: Sequence[Mapping[str, Record]], dose: float) -> Verdict:
    """Judge the means over `seeds`. Damage must show in every one of their four registered arms."""
    arms = [[records[arm.label] for records in seeds] for arm in registered_arms(dose)]
    means = [Scores(*(fmean(record[name] for record in arm) for name in Scores._fields)) for arm in arms]
    shuffle, structure = (
        all(Interval(**record[name]).above_zero for arm in arms for record in arm)
        for name in ("shuffle", "structure")
    )
    return judge(*means, shuffle_hurts=shuffle, structure_hurts=structure)


def conduct(run: Run[Config]) -> Outcome:
    config = run.config
    corpus = load_corpus(config, run.data)

    def train_base(seed: int) -> tuple[dict, Record]:
        folder = run.folder("checkpoints", f"seed-{seed}", "base")
        return train(config, corpus, BASELINE, seed, None, folder, run.device)

    bases = dict(zip(config.seeds, run.map("base", train_base, config.seeds), strict=True))

    def train_arm(job: tuple[int, Arm]) -> Record:
        seed, arm = job
        folder = run.folder("checkpoints", f"seed-{seed}", arm.label.lower())
        return train(config, corpus, arm, seed, bases[seed][0], folder, run.device)[1]

    jobs = list(product(config.seeds, config.arms))
    records = run.map("arms", train_arm, jobs, key=lambda job: f"seed-{job[0]}-{job[1].label.lower()}")
    seeds = {seed: {"base": record} for seed, (_, record) in bases.items()}
    for (seed, arm), record in zip(jobs, records, strict=True):
        seeds[seed][arm.label] = record

    gates = judge_seeds(list(seeds.values()), config.dose)
    by_seed = {seed: judge_seeds([arms], config.dose) for seed, arms in seeds.items()}
    facts = describe_corpus(corpus)
    results = {
        "verdict": gates.outcome,
        "gates": gates,
        "gates_by_seed": by_seed,
        "corpus": facts,
        "seeds": seeds,
    }
    return Outcome(results, build_report(config, facts, seeds, gates, by_seed))


def _check_data(config: Config, data: Path | None) -> dict[str, int]:
    corpus = load_corpus(config, data)
    return {"train_pairs": len(corpus.train), "test_pairs": len(corpus.test)}


STUDY = Study("dose", PRESETS, conduct, takes_data=True, manifest=_check_data)
