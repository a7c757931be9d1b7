"""A hard budget for a loop: reserve, choose among the feasible actions, then settle against what ran."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

from pyvox.errors import InputError
from pyvox.ops.work import Work, count_work

TICKS = 10**6  # per unit. The books are kept in integers, so rounding cannot overdraw them.


class LedgerError(RuntimeError):
    """The loop did something other than what it reserved. The run has failed."""


class Prices(Protocol):
    @property
    def unit(self) -> str: ...

    def price(self, work: Work) -> float: ...


class WorkUnits:
    """Every unit of every op costs 1, on any device."""

    unit = "work units"

    def price(self, work: Work) -> float:
        return work.total


def work_of(function: Callable[[], object]) -> Work:
    """The work of one call. It depends on shapes alone, so a rehearsal on dummy inputs will do."""
    with count_work() as work:
        function()
    return work


def combined(*works: Work) -> Work:
    total = Work()
    for work in works:
        for op, units in work.by_op.items():
            total.by_op[op] = total.by_op.get(op, 0) + units
            total.calls[op] = total.calls.get(op, 0) + work.calls.get(op, 0)
    return total


def without(work: Work, part: Work) -> Work:
    """What `work` adds to `part`, such as an action's work beyond that of a step with no action."""
    rest = Work()
    for op in dict.fromkeys([*work.by_op, *part.by_op]):
        units = work.by_op.get(op, 0) - part.by_op.get(op, 0)
        calls = work.calls.get(op, 0) - part.calls.get(op, 0)
        if units < 0 or calls < 0:
            raise ValueError(f"the part has more of {op!r} than the whole")
        if units or calls:
            rest.by_op[op], rest.calls[op] = units, calls
    return rest


def _ticks(amount: float) -> int:
    whole = math.floor(amount)
    return whole * TICKS + round((amount - whole) * TICKS)


class Ledger:
    """The account of a loop of `steps` steps, each of which does `mandatory` work and one action.

    `actions` gives each action's work beyond the mandatory; one of them, such as "off", must be `Work()`.
    `final` is the work after the last step. The mandatory and final work is reserved from the start, so the
    loop can always finish. Amounts are in `prices.unit`; a budget of `math.inf` only checks and counts.

        ledger = Ledger(budget, steps=8, mandatory=observe, actions={"off": Work(), "refine": refine})
        with ledger.step():
            ...                                       # the mandatory work
            action = ledger.reserve(choose(ledger.feasible()))
            ...                                       # the action
    """

    def __init__(
        self,
        budget: float,
        *,
        steps: int,
        mandatory: Work,
        actions: Mapping[str, Work],
        final: Work | None = None,
        prices: Prices | None = None,
    ) -> None:
        if not any(not work.by_op for work in actions.values()):
            raise InputError("one action must add no work, or a step could be left with no feasible action")
        self.prices: Prices = prices or WorkUnits()
        self.mandatory, self.actions, self.final = mandatory, dict(actions), final or Work()
        self._step_cost = _ticks(self.prices.price(mandatory))
        self._action_costs = {name: _ticks(self.prices.price(work)) for name, work in actions.items()}
        self._final_cost = _ticks(self.prices.price(self.final))
        self._budget: float = 0
        self._spent = self.steps_left = 0
        self._chosen: str | None = None
        self._ended: str | None = None  # why no more can be booked
        self.extend(budget, steps)

    @property
    def balance(self) -> float:
        return (self._budget - self._spent) / TICKS

    @property
    def spent(self) -> float:
        return self._spent / TICKS

    @property
    def reserved(self) -> float:
        """What the remaining steps, the chosen action and the final work will take."""
        return self._reserved() / TICKS

    @property
    def available(self) -> float:
        """What is left for actions."""
        return (self._budget - self._spent - self._reserved()) / TICKS

    def cost(self, action: str) -> float:
        """The price of `action`, beyond the step's mandatory work."""
        return self._action_costs[action] / TICKS

    def feasible(self) -> list[str]:
        """The actions that leave enough for everything mandatory, in the order they were given."""
        free = self._budget - self._spent - self._reserved()
        return [action for action, cost in self._action_costs.items() if cost <= free]

    def extend(self, budget: float, steps: int) -> None:
        """Add to the budget and to the steps, for a loop whose length is not known at the start."""
        self._check_open()
        if not budget >= 0 or steps < 0:
            raise InputError(f"the budget and the steps must be 0 or more, got {budget} and {steps}")
        added = math.inf if math.isinf(budget) else _ticks(budget)
        needed = self._reserved() + steps * self._step_cost - (self._budget - self._spent)
        if added < needed:
            raise InputError(
                f"a budget of {budget:,.10g} {self.prices.unit} is too small: "
                f"the mandatory work takes {needed / TICKS:,.10g}"
            )
        self._budget += added
        self.steps_left += steps

    def reserve(self, action: str) -> str:
        """Choose this step's action, before running it. Returns `action`."""
        self._check_open()
        if self._chosen is not None:
            raise LedgerError(f"{self._chosen!r} is already reserved for this step")
        if not self.steps_left:
            raise LedgerError("every budgeted step has been taken")
        if action not in self.feasible():
            raise LedgerError(f"{action!r} is not among the feasible actions, {self.feasible()}")
        self._chosen = action
        return action

    def settle(self, observed: Work) -> float:
        """End the step, whose whole trace is `observed`. Returns what it was charged."""
        self._check_open()
        if self._chosen is None:
            raise self._fail("the step ended with no action reserved")
        self._compare(combined(self.mandatory, self.actions[self._chosen]), observed, repr(self._chosen))
        charge = self._step_cost + self._action_costs[self._chosen]
        self._spent, self.steps_left, self._chosen = self._spent + charge, self.steps_left - 1, None
        return charge / TICKS

    def close(self, observed: Work) -> None:
        """Settle the final work, which was reserved from the start. Nothing can be booked afterwards."""
        self._check_open()
        if self.steps_left:
            raise LedgerError(f"{self.steps_left} steps have not been taken")
        self._compare(self.final, observed, "the final work")
        self._spent, self._final_cost, self._ended = self._spent + self._final_cost, 0, "it is closed"

    @contextmanager
    def step(self) -> Iterator[Work]:
        """Count the block's work and `settle` it. Call `reserve` inside."""
        self._check_open()
        try:
            with count_work() as observed:
                yield observed
        except BaseException:
            self._ended = self._ended or "a step was interrupted"
            raise
        self.settle(observed)

    @contextmanager
    def closing(self) -> Iterator[Work]:
        """Count the block's work and `close` with it."""
        with count_work() as observed:
            yield observed
        self.close(observed)

    def fork(self) -> "Ledger":
        """An independent account with the same history."""
        return copy.copy(self)

    def saved(self) -> dict[str, Any]:
        """The position between two steps, as JSON, for `resume` on a ledger of the same work and prices."""
        self._check_open()
        budget = None if math.isinf(self._budget) else self._budget
        return {"unit": self.prices.unit, "budget": budget, "spent": self._spent, "steps": self.steps_left}

    def resume(self, saved: Mapping[str, Any]) -> None:
        if saved["unit"] != self.prices.unit:
            raise InputError(f"the saved budget is in {saved['unit']}, not {self.prices.unit}")
        budget = math.inf if saved["budget"] is None else saved["budget"]
        if budget - saved["spent"] < saved["steps"] * self._step_cost + self._final_cost:
            raise InputError("the saved balance does not cover the mandatory work at these prices")
        self._budget, self._spent, self.steps_left = budget, saved["spent"], saved["steps"]

    def _reserved(self) -> int:
        chosen = 0 if self._chosen is None else self._action_costs[self._chosen]
        return self.steps_left * self._step_cost + chosen + self._final_cost

    def _compare(self, expected: Work, observed: Work, what: str) -> None:
        def entry(work: Work, op: str) -> str:
            return f"{work.by_op.get(op, 0):,} units in {work.calls.get(op, 0)} calls"

        differences = [
            f"{op} reserved {entry(expected, op)}, but ran {entry(observed, op)}"
            for op in sorted({*expected.by_op, *observed.by_op})
            if entry(expected, op) != entry(observed, op)
        ]
        if differences:
            raise self._fail(f"{what} did not match its reservation: {'; '.join(differences)}")

    def _fail(self, reason: str) -> LedgerError:
        self._ended = reason
        return LedgerError(reason)

    def _check_open(self) -> None:
        if self._ended:
            raise LedgerError(f"this ledger takes no more entries: {self._ended}")
