import json
from dataclasses import asdict, replace

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from pyvox.config import from_dict
from pyvox.errors import InputError
from pyvox.evaluate.statistics import Interval
from pyvox.studies import find_study
from pyvox.studies.dose import training
from pyvox.studies.dose.arms import BASELINE, batch_loss, registered_arms
from pyvox.studies.dose.config import PRESETS, Config
from pyvox.studies.dose.report import pareto_front
from pyvox.studies.dose.study import judge_seeds, load_corpus
from pyvox.studies.dose.task import generate_pairs
from pyvox.studies.runner import run_study

SMOKE = PRESETS["smoke"]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dose")
    lines = [f"{' '.join(source)}\t{' '.join(target)}\n" for source, target in generate_pairs(300)]
    (folder / "pairs.tsv").write_text("".join(lines))
    return folder, run_study(
        find_study("dose"), "smoke", folder / "run", data=folder / "pairs.tsv", device="cpu"
    )


def test_arms_share_their_start_and_match_in_dose(finished):
    records = finished[1]["seeds"]["0"]
    arms = [records[arm.label] for arm in SMOKE.arms]
    assert {arm["steps"] for arm in arms} == {SMOKE.arm_steps}
    assert {arm["curve"][0]["nll"] for arm in arms} == {records["base"]["curve"][-1]["nll"]}
    budget, dose = records["A"]["butterfly_tokens"], records["S-20"]["identity_tokens"]
    assert 0.15 < dose / budget < 0.25
    assert [(arm["butterfly_tokens"], arm["identity_tokens"]) for arm in arms[:4]] == [
        (budget, 0),
        (budget - dose, dose),
        (budget + dose, 0),
        (budget, dose),
    ]
    for percent in (5, 10):
        assert (
            records[f"BB-{percent}"]["butterfly_tokens"] - budget
            == records[f"BI-{percent}"]["identity_tokens"]
        )


def test_a_run_keeps_its_checkpoints_and_resumes_to_the_same_results(finished):
    folder, results = finished
    assert len(list(folder.glob("run/checkpoints/seed-0/*/checkpoint.safetensors"))) == 9
    assert "Sample translations" in (folder / "run/report.html").read_text()
    (folder / "run/units/arms/seed-0-bi-20.safetensors").unlink()
    run_study(find_study("dose"), "smoke", folder / "run", data=folder / "pairs.tsv", device="cpu")
    assert json.loads((folder / "run/results.json").read_text()) == results


def test_each_arm_steps_the_optimiser_once_per_batch_on_the_same_data(tmp_path, monkeypatch):
    corpus = load_corpus(SMOKE, None)
    start, _ = training.train(replace(SMOKE, base_steps=1), corpus, BASELINE, 0, None, tmp_path / "base", CPU)
    events = []

    def watched_loss(model, batch, identity):
        events.append(batch.source[-SMOKE.sentences :].tolist())
        return batch_loss(model, batch, identity)

    monkeypatch.setattr(training, "batch_loss", watched_loss)
    with register_optimizer_step_post_hook(lambda *_: events.append("step")):
        for arm in registered_arms(0.2):
            training.train(SMOKE, corpus, arm, 0, start, tmp_path / arm.label, CPU)
    assert events[1::2] == ["step"] * 4 * SMOKE.arm_steps
    assert events[::2] == events[: 2 * SMOKE.arm_steps : 2] * 4
    assert events[0] != events[2]


def test_the_base_model_learns_to_use_word_order_and_its_wiring(tmp_path):
    config = Config(width=32, base_steps=200, base_learning_rate=1e-2, generated_pairs=3000, curve_points=1)
    _, record = training.train(config, load_corpus(config, None), BASELINE, 0, None, tmp_path, CPU)
    assert record["nll"] < 1.5
    assert record["shuffle"]["low"] > 0.5 and record["structure"]["low"] > 0.1


def test_seeds_are_judged_on_their_means_and_one_undamaged_model_fails_the_gate():
    def seed(*losses):
        damage = asdict(Interval(1, 0.5, 1.5, 100))
        return {
            arm.label: {"nll": nll, "js": 0.3 - 0.2 * arm.identity, "shuffle": damage, "structure": damage}
            for arm, nll in zip(registered_arms(0.2), losses, strict=True)
        }

    seeds = [seed(1.0, 1.03, 1.0, 1.0), seed(2.0, 2.01, 2.0, 2.01)]
    assert judge_seeds(seeds, 0.2).recovery == pytest.approx(0.75)
    assert judge_seeds(seeds, 0.2).outcome == "supported"
    seeds[1]["BB-20"]["structure"] = asdict(Interval(0.1, -0.1, 0.3, 100))
    assert judge_seeds(seeds, 0.2).outcome == "not supported"


def test_the_pareto_front_drops_beaten_points():
    assert pareto_front([(3, 1), (1, 5), (2, 5), (1, 6), (2, 2), (4, 1)]) == [(1, 5), (2, 2), (3, 1)]


def test_bad_data_is_refused_before_anything_is_written(tmp_path):
    (tmp_path / "pairs.csv").write_text("one,eins\n")
    with pytest.raises(InputError, match="line 1"):
        run_study(find_study("dose"), "smoke", tmp_path / "run", data=tmp_path / "pairs.csv")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "change", [{"dose": 20}, {"curve": [0]}, {"seeds": [1, 1]}, {"arm_steps": 0}, {"max_tokens": 999}]
)
def test_bad_settings_are_refused(change):
    with pytest.raises(InputError):
        from_dict(change, Config)
