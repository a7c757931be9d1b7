"""Work counts, which depend on shapes alone and are the same on every backend."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(eq=False)
class Work:
    """Units of forward work, and calls, by op name."""

    by_op: dict[str, int] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=dict)

    @property
    def total(self) -> int:
        return sum(self.by_op.values())


class _Counters(threading.local):
    def __init__(self) -> None:
        self.open: tuple[Work, ...] = ()


_counters = _Counters()


@contextmanager
def count_work() -> Iterator[Work]:
    """Count the work of the ops called in this block, on this thread. Blocks may nest."""
    work, outer = Work(), _counters.open
    _counters.open = (*outer, work)
    try:
        yield work
    finally:
        _counters.open = outer


def record_work(op: str, units: int) -> None:
    for work in _counters.open:
        work.by_op[op] = work.by_op.get(op, 0) + units
        work.calls[op] = work.calls.get(op, 0) + 1
