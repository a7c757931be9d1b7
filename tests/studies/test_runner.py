"""Run as a script, this file is one rank of the two-process test."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

from pyvox.errors import InputError
from pyvox.evaluate.statistics import gate
from pyvox.report import Report
from pyvox.studies import find_study
from pyvox.studies.runner import Outcome, Study, run_study
from pyvox.studies.storage import load_unit, save_unit


@dataclass(frozen=True)
class Config:
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4, 5)
    scale: float = 1.0


def toy(on_unit=lambda run, seed: None):
    def conduct(run):
        def work(seed):
            on_unit(run, seed)
            return torch.rand(()) * run.config.scale

        draws = run.map("draw", work, run.config.seeds)
        total = run.unit("total", lambda: sum(draws) + torch.rand(()))
        gain = gate(draws)
        results = {"gain": gain, "total": total, "undefined": np.nan}
        return Outcome(results, Report("Toy", "Is it positive?", "Yes.", f"{gain}", gain.verdict()))

    return Study("toy", {"smoke": Config(), "laptop": Config(scale=2.0)}, conduct, takes_data=True)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_protocol_is_on_disk_before_any_work(tmp_path):
    def check(run, seed):
        manifest = json.loads((tmp_path / "manifest.json").read_text())
        assert manifest["seeds"] == {"seeds": [0, 1, 2, 3, 4, 5]}
        assert manifest["versions"]["torch"] in torch.__version__
        assert "scale = 1.0" in (tmp_path / "config.toml").read_text()

    results = run_study(toy(check), "smoke", tmp_path)
    assert json.loads((tmp_path / "results.json").read_text()) == results
    assert results["undefined"] is None
    assert len(set(results["gain"]["values"])) == 6
    assert "not evidence" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_interrupted_run_does_only_what_is_left_and_ends_the_same(tmp_path):
    def interrupt(run, seed):
        if seed == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_study(toy(interrupt), "smoke", tmp_path / "broken")
    done = []
    run_study(toy(lambda run, seed: done.append(seed)), "smoke", tmp_path / "broken")
    run_study(toy(), "smoke", tmp_path / "whole")
    assert done == [4, 5]
    for name in ("results.json", "report.html"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_another_run_is_never_overwritten(tmp_path):
    out, changes, data = tmp_path / "out", tmp_path / "changes.toml", tmp_path / "data"
    data.mkdir()
    (data / "poses.txt").write_text("1")
    changes.write_text("scale = 3")
    run_study(toy(), "smoke", out, data=data)
    before = snapshot(out)
    with pytest.raises(InputError, match="preset was 'smoke', now 'laptop'"):
        run_study(toy(), "laptop", out, data=data)
    with pytest.raises(InputError, match=r"config\.scale was 1\.0, now 3\.0"):
        run_study(toy(), "smoke", out, data=data, config_file=changes)
    with pytest.raises(InputError, match="study was 'toy'"):
        run_study(replace(toy(), name="other"), "smoke", out, data=data)
    (data / "poses.txt").write_text("2")
    with pytest.raises(InputError, match=r"data\.sha256"):
        run_study(toy(), "smoke", out, data=data)
    assert snapshot(out) == before


def test_a_run_inside_its_data_folder_resumes(tmp_path):
    first = run_study(toy(), "smoke", tmp_path / "out", data=tmp_path)
    assert run_study(toy(), "smoke", tmp_path / "out", data=tmp_path) == first


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        run_study(toy(), "smoke", tmp_path)
    assert snapshot(tmp_path) == {tmp_path / "results.json": b"mine"}


def test_a_running_study_keeps_its_folder(tmp_path):
    with pytest.raises(InputError, match="another study is running"):
        run_study(toy(lambda run, seed: run_study(toy(), "smoke", tmp_path)), "smoke", tmp_path)


def test_bad_options_write_nothing(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(InputError, match="presets are smoke, laptop"):
        run_study(toy(), "huge", out)
    with pytest.raises(InputError, match="does not exist"):
        run_study(toy(), "smoke", out, data=tmp_path / "absent")
    with pytest.raises(InputError, match="takes no --data"):
        run_study(replace(toy(), takes_data=False), "smoke", out, data=tmp_path)
    with pytest.raises(InputError, match="device 'abacus'"):
        run_study(toy(), "smoke", out, device="abacus")
    assert not out.exists()


def test_unit_names_stay_apart_and_inside_the_run(tmp_path):
    names = ["a", "A", "a/b", "a b", "../..", "", "é" * 300]

    def conduct(run):
        with pytest.raises(ValueError, match="same key"):
            run.map("twice", str, [1, "1"])
        return Outcome({"names": run.map("echo", str, names)}, Report("", "", ""))

    assert run_study(replace(toy(), conduct=conduct), "smoke", tmp_path)["names"] == names
    assert len({path.name.lower() for path in (tmp_path / "units" / "echo").iterdir()}) == len(names)


def test_a_unit_comes_back_as_it_was(tmp_path):
    path, shared = tmp_path / "unit", torch.arange(6).reshape(2, 3)
    simple = {(1, "a"): [None, True, float("inf")], 2: {"tensor": "0"}}
    save_unit(path, (simple, shared, shared.T, np.arange(3.0)[::-1]))
    loaded = load_unit(path)
    assert loaded[0] == simple
    assert torch.equal(loaded[1], shared) and torch.equal(loaded[2], shared.T)
    assert isinstance(loaded[3], np.ndarray) and loaded[3].tolist() == [2, 1, 0]
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged"):
        load_unit(tmp_path / "cut")


def test_studies_are_found_by_name():
    assert find_study("world-model").name == "world-model"
    for name in ("worldmodel", "runner"):
        with pytest.raises(InputError, match=r"the studies are .*world-model"):
            find_study(name)


def test_two_processes_share_the_units_and_match_one(tmp_path):
    # As under torchrun, the launcher hosts the store.
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": "2",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
    }
    command = [sys.executable, __file__, str(tmp_path / "two")]
    ranks = [subprocess.Popen(command, env=environment | {"RANK": rank}) for rank in "01"]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert json.loads((tmp_path / "two" / "results.json").read_text()) == run_study(
        toy(), "smoke", tmp_path / "one"
    )
    done = sorted(path.name for path in (tmp_path / "two" / "done").iterdir())
    assert [name[0] for name in done] == list("012345")
    assert {name[-1] for name in done} == {"0", "1"}


def record_rank(run, seed):
    """Hold the first unit until the other rank has taken one."""
    folder = run.folder("done")
    (folder / f"{seed}-{os.environ['RANK']}").touch()
    while len(list(folder.iterdir())) < 2:
        time.sleep(0.01)


if __name__ == "__main__":
    run_study(toy(record_rank), "smoke", Path(sys.argv[1]))
