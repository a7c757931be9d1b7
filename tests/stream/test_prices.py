import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pyvox.errors import InputError
from pyvox.ops.work import Work
from pyvox.stream.calibration import Timing, calibrate, fit_table, summary
from pyvox.stream.prices import Overhead, PriceTable, Tariff

TABLE = PriceTable(
    {"render": Tariff(0.5, (0.01, 0.03), (0.0, 100.0))}, Overhead({"render": 0.25}, {"render": 0.001})
)


def test_a_price_by_hand():
    work = Work({"render": 300}, {"render": 2})
    assert TABLE.without_overhead().price(work) == pytest.approx(2 * (0.5 + 1 + 1.5))
    assert TABLE.price(work) == pytest.approx(6 + 0.5 + 0.3)
    assert TABLE.price(Work()) == 0
    with pytest.raises(InputError, match="no price for lift"):
        TABLE.price(Work({"lift": 1}, {"lift": 1}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_survives_saving(tmp_path, encoding):
    path = tmp_path / "prices.json"
    TABLE.save(path)
    path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert PriceTable.load(path) == TABLE


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "format version 2"),
        ({"kind": "scene"}, "not a price table"),
        ({"ops": {"render": {"per_call": -1, "per_unit": [1]}}}, "0 or more"),
        ({"ops": {"render": {"per_call": 1, "per_unit": [1, 2]}}}, "starts must rise"),
        ({"ops": {"render": {"per_call": "1", "per_unit": [1]}}}, "must be a number"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, change, message):
    (tmp_path / "prices.json").write_text(json.dumps(TABLE.to_json() | change))
    with pytest.raises(InputError, match=message):
        PriceTable.load(tmp_path / "prices.json")


def simulated_timings():
    """An op that slows past a cache's size, in episodes with overhead; 3% noise, and a few tripled timings."""
    rng = np.random.default_rng(0)

    def op(units):
        return 0.05 + 1e-6 * units + 2e-6 * max(units - 3e5, 0)

    def noisy(milliseconds):
        return milliseconds * rng.normal(1, 0.03) * (3 if rng.random() < 0.08 else 1)

    sizes = np.geomspace(1e4, 1e7, 24).astype(int).tolist()
    return {
        "render": [Timing(Work({"render": n}, {"render": 1}), noisy(op(n))) for n in sizes],
        "episode": [
            Timing(Work({"render": 9 * n}, {"render": 9}), noisy(9 * (op(n) + 0.2 + 5e-7 * n))) for n in sizes
        ],
    }


def test_the_fit_recovers_bent_prices_and_overhead_despite_outliers():
    table = fit_table(simulated_timings())
    assert max(table.errors.values()) < 0.06
    assert table.overhead.per_call["render"] == pytest.approx(0.2, rel=0.25)
    assert "above the aim" not in summary(table)


def test_held_out_shapes_set_the_error_and_not_the_prices():
    timings = simulated_timings()
    table = fit_table(timings)
    for rows in timings.values():
        rows[1::3] = [row._replace(milliseconds=2 * row.milliseconds) for row in rows[1::3]]
    spoiled = fit_table(timings)
    assert replace(spoiled, errors=table.errors) == table
    assert min(spoiled.errors.values()) > 0.4
    assert "above the aim of 10%" in summary(spoiled)


def test_calibration_prices_every_op(tmp_path):
    table = calibrate(seconds=0, shapes=3, largest=0.2)
    ops = {"render", "lift", "write", "depth_cue", "reproject", "fill", "encoder", "pointwise", "voxel_conv"}
    ops |= {"summary"}
    assert table.ops.keys() == ops and table.errors.keys() == ops | {"episode"}
    assert all(tariff.price(2 * 10**9, 1) > tariff.price(10**9, 1) > 0 for tariff in table.ops.values())
    table.save(tmp_path / "prices.json")
    assert PriceTable.load(tmp_path / "prices.json") == table


@pytest.mark.parametrize("unit", ["work units", "ms"])
def test_the_example_keeps_to_its_budget(tmp_path, monkeypatch, unit):
    TABLE.save(tmp_path / "prices.json")
    monkeypatch.setattr("sys.argv", ["example", *([str(tmp_path / "prices.json")] if unit == "ms" else [])])
    names = runpy.run_path(Path(__file__).parents[2] / "examples" / "price_a_loop.py", run_name="__main__")
    assert names["refined"] == [0, 2, 4]
    assert names["ledger"].prices.unit == unit
    assert 0 <= names["ledger"].balance < names["ledger"].cost("fine")
