"""Quick random scalars."""

import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Dice:
    """Built on `random.random` alone, whose sequence for a seed is the same in every Python version."""

    def __init__(self, seed: int, purpose: str) -> None:
        self._next = random.Random(f"{purpose} {seed}").random

    def __call__(self, low: float = 0.0, high: float = 1.0) -> float:
        return low + (high - low) * self._next()

    def around(self, reach: float) -> float:
        return reach * (2 * self._next() - 1)

    def scale(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return low * (high / low) ** self._next()

    def count(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return low + int((high - low + 1) * self._next())

    def chance(self, probability: float) -> bool:
        return self._next() < probability

    def sign(self) -> int:
        return 1 if self._next() < 0.5 else -1

    def pick(self, options: Sequence[T]) -> T:
        return options[int(len(options) * self._next())]
