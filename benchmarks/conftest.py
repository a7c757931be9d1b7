"""`compare`: times pyvox beside its baselines in one run, and reports ratios. A missed floor is shown, not failed."""

import copy
import ctypes
import itertools
import json
import re
import statistics
import sys
import timeit
from pathlib import Path

import cpuinfo
import pytest
import torch
from rich.console import Console
from rich.table import Table

from benchmarks.page import RESULTS, cells
from pyvox import native
from pyvox.files import write_json

TURNS, TURN_SECONDS = 7, 0.08
ROWS = []


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="merge the results into benchmarks/results/")


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def peak_bytes(run, device):
    """The most memory that one call adds. On a CPU only Linux tells."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    if sys.platform != "linux":
        return None
    native.release_scratch()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    run()
    return max(_resident("VmHWM") - before, 0)


def _synchronised(call, device):
    def run():
        call()
        if device == "cuda":
            torch.cuda.synchronize()

    return run


def _measure(fixtures, name, calls, device):
    """Contenders take turns, so that a machine whose speed drifts treats them alike."""
    runs = {label: _synchronised(call, device) for label, call in calls.items()}
    peaks, seconds = {}, {}
    for label, run in runs.items():
        run()
        peaks[label] = peak_bytes(run, device)
        seconds[label] = timeit.timeit(run, number=1)
    medians = {label: [] for label in runs}
    for turn in range(TURNS if max(seconds.values()) < 0.25 else 3):
        for label, run in runs.items():
            benchmark, rounds = next(fixtures), min(int(TURN_SECONDS / seconds[label]), 1000)
            benchmark.name, benchmark.fullname = f"{label} {turn}", f"{name}: {label} {turn}"
            benchmark.group = name
            warmups = rounds // 4 + (seconds[label] < 1)  # The turn before leaves caches and memory cold.
            benchmark.pedantic(run, rounds=max(rounds, 1), warmup_rounds=warmups)
            medians[label].append(benchmark.stats.stats.median)
    return {
        label: {"seconds": statistics.median(medians[label]), "peak_bytes": peaks[label]} for label in runs
    }


@pytest.fixture
def compare(benchmark, request):
    unused = copy.copy(benchmark)
    fixtures = itertools.chain([benchmark], map(copy.copy, itertools.repeat(unused)))  # Each times once.

    def compare(name, contenders, floor=None, *, beside=None, device="cpu", least_bytes=None):
        """The ratio is the fastest other contender's time over that of "pyvox". `beside` is shown, but not counted."""
        timings = _measure(fixtures, name, contenders | (beside or {}), device)
        best = min((timings[label]["seconds"] for label in contenders if label != "pyvox"), default=None)
        ratio = best and best / timings["pyvox"]["seconds"]
        row = {"name": name, "suite": request.path.stem.removeprefix("test_"), "ratio": ratio, "floor": floor}
        ROWS.append((device, row | {"timings": timings, "least_bytes": least_bytes}))

    return compare


def _machine(device):
    if device == "cuda":
        return torch.cuda.get_device_name()
    return f"{cpuinfo.get_cpu_info()['brand_raw']}, {native.instruction_set()}, {torch.get_num_threads()} threads"


def _record(machine, rows):
    path = RESULTS / (re.sub(r"\W+", "-", machine).lower() + ".json")
    earlier = json.loads(path.read_text())["rows"] if path.exists() else []
    merged = {row["name"]: row for row in (*earlier, *rows)}
    write_json(path, {"machine": machine, "torch": torch.__version__, "rows": list(merged.values())})


def pytest_terminal_summary(config):
    for device in dict(ROWS):
        machine, rows = _machine(device), [row for where, row in ROWS if where == device]
        table = Table("case", "ratio", "floor", "pyvox", "others", title=machine, box=None)
        for row in rows:
            table.add_row(*cells(row))
        Console(width=230, markup=False).print(table)
        if config.getoption("record"):
            _record(machine, rows)
