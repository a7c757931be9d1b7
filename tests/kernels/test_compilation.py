"""The kernels compile well for real GPUs, whether or not there is one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

KERNELS = {"pack", "march", "replay", "unpack", "tabulate", "gather", "spread"}
KERNELS |= {"accumulate", "finish", "unfinish", "distribute", "weigh", "splat"}


def compiled(target, *cases):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), target, *cases]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_every_kernel_compiles_for_sm_80():
    assert {row["kernel"] for row in compiled("sm_80", "render", "lift", "write", "project")} == KERNELS


def test_sm_90_gets_wide_accesses_no_spills_and_no_recompilation_for_a_new_count():
    rows = compiled("sm_90")
    assert {row["kernel"] for row in rows} == KERNELS
    assert not [row for row in rows if row["recompiled"]]
    # These two are reported where cuobjdump exists.
    assert not [row for row in rows if row.get("stack") or row.get("local")]
    usual = [row for row in rows if row["case"] in ("render", "lift")]
    assert {row["kernel"] for row in usual if row["wide_loads"]} >= {"march", "replay", "gather", "spread"}
    assert {row["kernel"] for row in usual if row["wide_atomics"]} == {"replay", "spread"}
