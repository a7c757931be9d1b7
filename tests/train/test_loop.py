import json
import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch import nn

from pyvox.errors import InputError
from pyvox.model.checkpoint import load_checkpoint
from pyvox.train.loop import Optimization, fit, seeded

CONFIG = Optimization(steps=45, learning_rate=0.02, schedule="cosine", warmup=5, batch=3, weight_decay=0.1)


def train(folder=None, config=CONFIG, before_step=lambda step: None, **options):
    """Dropout, a channels-last weight, a parameter that one sample uses and one that none does."""
    with seeded(0):
        model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Dropout(0.1), nn.Conv2d(4, 1, 1))
    model.to(memory_format=torch.channels_last)
    model.rare, model.unused = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1))

    def loss(step, sample):
        before_step(step)
        images = torch.randn(8, 2, 3, 3)
        error = (model(images).flatten() - images[:, 0, 1, 1]).square().mean()
        return {"loss": error + (model.rare.square().sum() if sample == 1 else 0), "error": error}

    history = fit(model, loss, config, folder=folder, checkpoint_every=25, **options)
    return model.state_dict(), history


def child(*arguments, **environment):
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.Popen(command, env={**os.environ, "OMP_NUM_THREADS": "1", **environment})


def test_it_learns_and_logs_every_step(tmp_path):
    _, history = train(tmp_path)
    assert history.log[-1]["error"] < history.log[0]["error"] / 3
    assert [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()] == history.log
    assert [row["step"] for row in history.log] == list(range(1, 46))
    rates = [row["learning_rate"] for row in history.log]
    assert rates[0] == 0.004 and rates[5] == 0.02 and rates[-1] < 1e-4


def test_it_matches_plain_adam_with_clipping():
    ours, plain = nn.Linear(3, 1), nn.Linear(3, 1)
    plain.load_state_dict(ours.state_dict())
    inputs = 10 * torch.randn(5, 4, 3, generator=torch.Generator().manual_seed(0))
    fit(ours, lambda step, _: ours(inputs[step]).square().mean(), Optimization(5, 0.1))
    optimizer = torch.optim.Adam(plain.parameters(), 0.1)
    for batch in inputs:
        optimizer.zero_grad()
        plain(batch).square().mean().backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


def test_a_killed_run_resumes_to_the_same_bits(tmp_path):
    assert child("kill", tmp_path / "broken").wait(120) == -signal.SIGKILL
    steps = []
    resumed, history = train(tmp_path / "broken", before_step=steps.append)
    whole, whole_history = train(tmp_path / "whole")
    assert steps[0] == 25
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert history.log == whole_history.log
    assert (tmp_path / "broken/log.jsonl").read_bytes() == (tmp_path / "whole/log.jsonl").read_bytes()


def test_two_processes_match_one(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2"}
    group["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    workers = [child("parallel", tmp_path, RANK=str(rank), **group) for rank in range(2)]
    try:
        assert [worker.wait(120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    tensors = load_checkpoint(tmp_path / "checkpoint.safetensors").tensors
    weights, _ = train()
    torch.testing.assert_close({name: tensors[f"model.{name}"] for name in weights}, dict(weights))
    assert tensors["model.unused"] == 1


def test_the_lowest_score_is_kept_also_when_a_finished_run_is_reopened(tmp_path):
    options = {"evaluate": {10: 3.0, 20: 1.0, 30: float("nan"), 45: 2.0}.get, "evaluate_at": (10, 20, 30)}
    config = replace(CONFIG, schedule="constant")
    expected, _ = train(config=replace(config, steps=20))
    for _ in range(2):
        weights, history = train(tmp_path, config, **options)
        assert history.best_step == 20 and len(history.evaluations) == 4 and len(history.log) == 45
        torch.testing.assert_close(weights, expected, rtol=0, atol=0)


def test_another_run_is_never_overwritten(tmp_path):
    train(tmp_path, identity={"data": "a"})
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="data was 'a', now 'b'"):
        train(tmp_path, identity={"data": "b"})
    with pytest.raises(InputError, match="seed was 0, now 1"):
        train(tmp_path, replace(CONFIG, seed=1), identity={"data": "a"})
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_run_that_failed_at_once_does_not_block_its_folder(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, before_step=lambda step: 1 / step)
    assert train(tmp_path, replace(CONFIG, steps=7))[1].step == 7


def test_a_folder_in_use_is_refused(tmp_path):
    with pytest.raises(InputError, match="another process"):
        train(tmp_path, before_step=lambda step: train(tmp_path))


def test_a_diverged_run_stops_and_keeps_its_last_checkpoint(tmp_path):
    model = nn.Linear(1, 1)
    with pytest.raises(InputError, match="nan at step 13"):
        fit(
            model,
            lambda step, _: model.weight.sum() * (torch.nan if step == 12 else 1),
            Optimization(30),
            folder=tmp_path,
            checkpoint_every=10,
        )
    _, tensors, metadata = load_checkpoint(tmp_path / "checkpoint.safetensors")
    assert metadata["step"] == 10 and tensors["model.weight"].isfinite().all()


def test_the_callers_random_state_is_untouched():
    before = torch.get_rng_state()
    train()
    assert torch.equal(torch.get_rng_state(), before)


if __name__ == "__main__":
    if sys.argv[1] == "kill":
        train(sys.argv[2], before_step=lambda step: step == 43 and os.kill(os.getpid(), signal.SIGKILL))
    else:
        train(sys.argv[2], data_parallel=True)
