"""The frames of one episode that a rule may come to know: the context and the candidates, never a query."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.planning.audit import Purpose, Read
from pyvox.planning.layers import Layer


class Pool:
    """Every read of a candidate's depth passes through here, and is added to `reads`.

    Args:
        context: frames that are measured already; there may be none.
        candidates: frames that may be measured, in capture order.
        positions: each candidate's frame number; by default 0, 1, ...
        measure: gives the ray depth [H,W] of candidate i; by default it comes from `candidates`.
        seed: whole numbers that, with the budget, seed the random rule.
        shared: keep reprojections for later rules. Memory then grows with the square of the pool.
    """

    def __init__(
        self,
        context: Frames,
        candidates: Frames,
        positions: Sequence[int] | None = None,
        *,
        measure: Callable[[int], Tensor | np.ndarray] | None = None,
        seed: Sequence[int] = (0,),
        shared: bool = True,
    ) -> None:
        self.positions = np.array(range(len(candidates)) if positions is None else positions)
        self.positions.flags.writeable = False
        if len(self.positions) != len(candidates) or (np.diff(self.positions) <= 0).any():
            raise InputError("positions must give each candidate's frame number, in increasing order")
        self.context, self.cameras, self.seed = context, candidates.cameras, tuple(seed)
        self.reads: list[Read] = []
        self.remembered: dict[Hashable, np.ndarray] = {}
        self._candidates, self._measure, self._shared = candidates, measure, shared
        self._frames: dict[int, Frames] = {}
        self._layers: dict[int, Layer] = {}

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def color(self) -> Tensor:
        return self._candidates.color

    def read_depth(self, candidate: int, purpose: Purpose) -> Frames:
        """One candidate with its depth."""
        self.reads.append(Read("candidate", "depth", candidate, purpose))
        return self._frame(candidate)

    def layer(self, candidate: int | None) -> Layer:
        """A candidate's measurements, or the context's for None, in all the candidates' cameras."""
        self.reads.append(
            Read(
                "context" if candidate is None else "candidate", "reprojection", candidate, Purpose.FREE_INPUT
            )
        )
        if candidate is None:
            return self._context_layer
        if candidate not in self._layers:
            if not self._shared:
                self._layers.clear()
            self._layers[candidate] = Layer(self._frame(candidate), self.cameras, self._context_layer)
        return self._layers[candidate]

    @cached_property
    def _context_layer(self) -> Layer:
        return Layer(self.context, self.cameras)

    def _frame(self, candidate: int) -> Frames:
        if candidate not in self._frames:
            frame = self._candidates[candidate]
            if self._measure is not None:
                frame = Frames(frame.color, self._measure(candidate), frame.cameras, "ray")
            self._frames[candidate] = frame
        return self._frames[candidate]
