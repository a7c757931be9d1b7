"""Price tables: what counted work takes, in milliseconds, on one device. `pyvox calibrate` makes them."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from pyvox.config import from_dict, to_dict
from pyvox.errors import InputError
from pyvox.files import write_json
from pyvox.ops.work import Work

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**20


def stretches(units: float, starts: tuple[float, ...]) -> list[float]:
    """How many of `units` fall after each start and before the next."""
    return [min(max(units - low, 0), high - low) for low, high in pairwise((*starts, math.inf))]


def _require_prices(*prices: float) -> None:
    if not all(0 <= price < math.inf for price in prices):
        raise InputError("prices must be finite and 0 or more")


@dataclass(frozen=True)
class Tariff:
    """One op's milliseconds: a charge per call, and a rate per unit that changes as a call grows."""

    per_call: float
    per_unit: tuple[float, ...]
    starts: tuple[float, ...] = (0.0,)  # the units in one call from which each rate applies

    def __post_init__(self) -> None:
        _require_prices(self.per_call, *self.per_unit)
        rising = all(low < high for low, high in pairwise((*self.starts, math.inf)))
        if self.starts[:1] != (0,) or not rising or len(self.starts) != len(self.per_unit):
            raise InputError("starts must rise from 0, with one for each rate in per_unit")

    def price(self, units: int, calls: int) -> float:
        """Several calls are priced as if they were of one size."""
        parts = stretches(units / max(calls, 1), self.starts)
        return max(calls, 1) * (self.per_call + sum(map(math.prod, zip(parts, self.per_unit, strict=True))))


@dataclass(frozen=True)
class Overhead:
    """What a stream spends between its ops: Python around their calls, and elementwise work that grows with theirs."""

    per_call: dict[str, float] = field(default_factory=dict)
    per_unit: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _require_prices(*self.per_call.values(), *self.per_unit.values())

    def price(self, work: Work) -> float:
        elementwise = sum(rate * work.by_op.get(op, 0) for op, rate in self.per_unit.items())
        return sum(rate * work.calls.get(op, 0) for op, rate in self.per_call.items()) + elementwise


@dataclass(frozen=True)
class PriceTable:
    """Frozen prices for a `Ledger`. They predict time on the device that `measured_on` describes."""

    ops: dict[str, Tariff]
    overhead: Overhead = field(default_factory=Overhead)
    measured_on: dict[str, Any] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)  # held-out median, by op and for "episode"

    @property
    def unit(self) -> str:
        return "ms"

    def price(self, work: Work) -> float:
        if missing := sorted(work.by_op.keys() - self.ops.keys()):
            raise InputError(f"the price table has no price for {', '.join(missing)}")
        ops = sum(self.ops[op].price(units, work.calls.get(op, 0)) for op, units in work.by_op.items())
        return ops + self.overhead.price(work)

    def without_overhead(self) -> "PriceTable":
        """The ops' own time, for a loop that does little between them."""
        return replace(self, overhead=Overhead())

    def to_json(self) -> dict[str, Any]:
        return {"kind": "prices", "version": FORMAT_VERSION, **to_dict(self)}

    @classmethod
    def from_json(cls, values: object) -> "PriceTable":
        if not isinstance(values, Mapping) or values.get("kind") != "prices":
            raise InputError("it is not a price table; make one with `pyvox calibrate --out FILE`")
        if values.get("version") != FORMAT_VERSION:
            raise InputError(
                f"it has format version {values.get('version')!r}; this pyvox reads version {FORMAT_VERSION}"
            )
        own = {key: item for key, item in values.items() if key not in ("kind", "version")}
        return from_dict(own, cls(ops={}))

    def save(self, path: str | os.PathLike[str]) -> None:
        write_json(path, self.to_json())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "PriceTable":
        if not Path(path).is_file():
            raise InputError(f"{path} is not a file")
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes, so it is not a price table")
        try:
            return cls.from_json(json.loads(Path(path).read_bytes()))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}") from error
