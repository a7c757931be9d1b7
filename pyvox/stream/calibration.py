"""Time the ops and whole episodes on this device, and fit a price table to their work counts."""

import platform
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.optimize import linprog

import pyvox
from pyvox import native
from pyvox.ops.backends import choose
from pyvox.ops.work import Work
from pyvox.stream.ledger import work_of
from pyvox.stream.prices import Overhead, PriceTable, Tariff, stretches
from pyvox.stream.workloads import Workload, episode_workload, op_workloads, shapes_to_time

SECONDS = 35
LEAST_ROUNDS = 3
SAMPLE_MS = 2.0  # A quicker call is repeated until it has taken this long.
HOLD_OUT_EVERY = 3
RATES = 4  # per op
EPISODE = "episode"
OP_AIM, EPISODE_AIM = 0.15, 0.10


class Timing(NamedTuple):
    work: Work
    milliseconds: float


def calibrate(
    device: torch.device | str = "cpu",
    width: int = 8,
    *,
    seconds: float = SECONDS,
    shapes: int = 24,
    largest: float = 1.0,
) -> PriceTable:
    """Prices for carriers of `width` channels, from `shapes` shapes per op, timed for about `seconds`.

    `largest` scales the top of the range of grid and image sides.
    """
    device, deadline = torch.device(device), time.perf_counter() + seconds
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        workloads: dict[str, list[Workload]] = {}
        for index, shape in enumerate(shapes_to_time(device, width, shapes, largest)):
            for name, call in (op_workloads(shape) | {EPISODE: episode_workload(shape, index)}).items():
                workloads.setdefault(name, []).append(call)
        timings, rounds = _time(workloads, device, deadline)
    measured_on = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine(),
        "device_type": device.type,
        "backend": choose("device", torch.empty(0, device=device)),
        "instruction_set": native.instruction_set(),
        "threads": torch.get_num_threads(),
        "width": width,
        "rounds": rounds,
        "pyvox": pyvox.__version__,
        "torch": str(torch.__version__),
    }
    return replace(fit_table(timings), measured_on=measured_on)


def fit_table(timings: dict[str, list[Timing]]) -> PriceTable:
    """Fit two thirds of each op's timings, and of the episodes'. The table's errors are those of the rest."""
    fitted, held = {}, {}
    for name, rows in timings.items():
        rows = sorted(rows, key=lambda row: row.work.total)
        held[name] = rows[1::HOLD_OUT_EVERY]
        fitted[name] = [row for index, row in enumerate(rows) if index % HOLD_OUT_EVERY != 1]
    ops = PriceTable({op: _fit_tariff(op, rows) for op, rows in fitted.items() if op != EPISODE})
    table = replace(ops, overhead=_fit_overhead(ops, fitted[EPISODE]))
    errors = {name: _median_error(table if name == EPISODE else ops, rows) for name, rows in held.items()}
    return replace(table, errors=errors)


def summary(table: PriceTable) -> str:
    lines = ["Median error of the predicted time, on shapes left out of the fit:"]
    missed = False
    for name, error in table.errors.items():
        aim = EPISODE_AIM if name == EPISODE else OP_AIM
        lines.append(f"  {name:<12}{error:>7.1%}" + (f"  above the aim of {aim:.0%}" if error > aim else ""))
        missed |= error > aim
    if missed:
        lines.append("Other programs disturb the timing. If any were running, calibrate again without them.")
    return "\n".join(lines)


def _time(
    workloads: dict[str, list[Workload]], device: torch.device, deadline: float
) -> tuple[dict[str, list[Timing]], int]:
    """Every shape runs once a round, so that a busy spell spoils a few samples of each and not all of one."""
    calls = [call for group in workloads.values() for call in group]
    works = [work_of(call) for call in calls]  # This also warms each up.
    samples: list[list[float]] = []
    round_seconds = 0.0
    while len(samples) < LEAST_ROUNDS or time.perf_counter() + round_seconds < deadline:
        started = time.perf_counter()
        samples.append([_sample(call, device) for call in calls])
        round_seconds = time.perf_counter() - started
    # Disturbances only ever add time, so the lower quartile is steadier than the median.
    rows = map(Timing, works, np.quantile(samples, 0.25, axis=0).tolist())
    return {name: [next(rows) for _ in group] for name, group in workloads.items()}, len(samples)


def _sample(call: Workload, device: torch.device) -> float:
    repeats, elapsed, started = 0, 0.0, time.perf_counter()
    while elapsed < SAMPLE_MS:
        call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        repeats, elapsed = repeats + 1, 1000 * (time.perf_counter() - started)
    return elapsed / repeats


def _fit_tariff(op: str, rows: Sequence[Timing]) -> Tariff:
    calls = np.array([row.work.calls[op] for row in rows])
    sizes = np.array([row.work.by_op[op] for row in rows]) / calls
    # Each rate rests on at least three shapes, or one noisy pair would set the price of everything larger.
    rates = min(RATES, max(len(rows) // 3, 1))
    starts = (0.0, *np.unique(np.quantile(sizes, np.arange(1, rates) / rates)).tolist())
    terms = calls[:, None] * np.array([[1, *stretches(size, starts)] for size in sizes])
    per_call, *per_unit = _fit(terms, np.zeros(len(rows)), [row.milliseconds for row in rows])
    # A flat last stretch would make every larger call free.
    per_unit[-1] = per_unit[-1] or rows[-1].milliseconds / rows[-1].work.by_op[op]
    return Tariff(per_call, tuple(per_unit), starts)


def _fit_overhead(ops: PriceTable, episodes: Sequence[Timing]) -> Overhead:
    # Python runs around each reading, new frame, rendering and write. Activations grow with the linear
    # layers, making rays with rendering, and image handling with the encoder.
    by_call, by_unit = ("pointwise", "lift", "render", "write"), ("pointwise", "render", "encoder")
    terms = [
        [*(work.calls.get(op, 0) for op in by_call), *(work.by_op.get(op, 0) for op in by_unit)]
        for work, _ in episodes
    ]
    rates = iter(
        _fit(terms, [ops.price(row.work) for row in episodes], [row.milliseconds for row in episodes])
    )
    return Overhead(*({op: next(rates) for op in names} for names in (by_call, by_unit)))


def _fit(terms: ArrayLike, known: ArrayLike, times: ArrayLike) -> list[float]:
    """The prices ≥ 0 with the least sum of |known + terms · prices − time| / time, which outliers barely move."""
    times = np.asarray(times, dtype=float)
    relative = np.asarray(terms, dtype=float) / times[:, None]
    scale = np.where(relative.any(0), relative.max(0), 1)
    rows, columns = relative.shape
    result = linprog(
        np.r_[np.zeros(columns), np.ones(2 * rows)],
        A_eq=np.c_[relative / scale, np.eye(rows), -np.eye(rows)],
        b_eq=1 - np.asarray(known) / times,
    )
    return (result.x[:columns].clip(min=0) / scale).tolist()


def _median_error(table: PriceTable, rows: Sequence[Timing]) -> float:
    return float(np.median([abs(table.price(work) / milliseconds - 1) for work, milliseconds in rows]))
