import json
import math
import random

import pytest

from pyvox.errors import InputError
from pyvox.ops.work import Work, record_work
from pyvox.stream.ledger import Ledger, LedgerError, combined, without, work_of

COSTS = {"off": 0, "small": 7, "large": 30}


def work(units, op="write"):
    return Work({op: units}, {op: 1}) if units else Work()


class Thirds:
    unit = "ms"

    def price(self, work):
        return work.total / 3


def ledger_of(budget, steps=4, **options):
    actions = {name: work(units) for name, units in COSTS.items()}
    return Ledger(
        budget, steps=steps, mandatory=work(10, "lift"), actions=actions, final=work(5, "render"), **options
    )


def take(ledger, action, extra=0):
    with ledger.step():
        record_work("lift", 10 + extra)
        if COSTS[ledger.reserve(action)]:
            record_work("write", COSTS[action])


@pytest.mark.parametrize("prices", [None, Thirds()])
def test_any_feasible_choices_finish_without_overdrawing(prices):
    dice = random.Random(0)
    for _ in range(200):
        budget = 45 + dice.uniform(0, 100)
        ledger = ledger_of(budget, prices=prices)
        while ledger.steps_left:
            take(ledger, dice.choice(ledger.feasible()))
            assert ledger.balance >= ledger.reserved > 0
        with ledger.closing():
            record_work("render", 5)
        assert ledger.balance >= 0
        assert ledger.spent + ledger.balance == pytest.approx(budget)


def test_future_work_is_reserved_to_the_unit():
    assert ledger_of(45 + 29).feasible() == ["off", "small"]
    ledger = ledger_of(45 + 30)
    take(ledger, "large")
    assert (ledger.feasible(), ledger.available, ledger.spent) == (["off"], 0, 40)
    with pytest.raises(LedgerError, match="feasible"):
        ledger.reserve("small")


@pytest.mark.parametrize("budget", [44, -1, math.nan])
def test_a_budget_must_cover_the_mandatory_work(budget):
    with pytest.raises(InputError, match="budget"):
        ledger_of(budget)


@pytest.mark.parametrize("extra", [-1, 1])
def test_a_mismatch_fails_the_run_for_good(extra):
    ledger = ledger_of(math.inf)
    with pytest.raises(LedgerError, match="lift reserved 10 units"):
        take(ledger, "off", extra)
    with pytest.raises(LedgerError, match="no more entries"):
        take(ledger, "off")


def test_steps_and_final_work_are_checked():
    ledger = ledger_of(100, steps=1)
    with pytest.raises(LedgerError, match="not been taken"):
        ledger.close(work(5, "render"))
    take(ledger, "off")
    with pytest.raises(LedgerError, match="every budgeted step"):
        ledger.reserve("off")
    with pytest.raises(LedgerError, match="final work"):
        ledger.close(work(6, "render"))


def test_fork_resume_and_extend():
    ledger = ledger_of(80)
    take(ledger, "small")
    take(ledger.fork(), "small")
    resumed = ledger_of(math.inf)
    resumed.resume(json.loads(json.dumps(ledger.saved())))
    assert (resumed.available, resumed.steps_left) == (ledger.available, ledger.steps_left) == (28, 3)
    resumed.extend(12, steps=1)
    assert resumed.feasible() == list(COSTS)


def test_work_arithmetic():
    whole = combined(work(3), work_of(lambda: record_work("write", 4)), work(2, "lift"))
    rest = without(whole, combined(work(3), work(2, "lift")))
    assert (rest.by_op, rest.calls) == ({"write": 4}, {"write": 1})
    with pytest.raises(ValueError, match="more of"):
        without(rest, whole)
