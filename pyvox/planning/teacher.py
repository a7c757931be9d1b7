"""The teacher path: it sees the queries and all depth, so nothing here can be deployed.

A subset of the candidates is a number whose bit i is set if candidate i is measured.
"""

from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from pyvox.cameras import Cameras
from pyvox.data.frames import Frames
from pyvox.errors import InputError
from pyvox.evaluate.metrics import succeeded, true_depth
from pyvox.evaluate.regions import NEAR_PIXELS
from pyvox.ops.fill import fill
from pyvox.planning.audit import Purpose, Read
from pyvox.planning.features import pose_gap
from pyvox.planning.layers import Layer
from pyvox.planning.pool import Pool
from pyvox.planning.scoring import METRICS, QueryScorer

DepthModel = Callable[[Frames, Cameras], Tensor]  # (context, query cameras) to ray depth [Q,H,W]

MOST_CANDIDATES = 14
_BITS_AT_ONCE = 4  # Sixteen subsets stay in the cache.


def subset_of(candidates: Iterable[int]) -> int:
    return sum(1 << int(candidate) for candidate in candidates)


def members(subset: int) -> list[int]:
    return [bit for bit in range(int(subset).bit_length()) if subset >> bit & 1]


def subsets_of_size(count: int, size: int) -> np.ndarray:
    """Those with earlier frames come first, and so win ties."""
    return np.array([subset_of(chosen) for chosen in combinations(range(count), size)])


class Teacher:
    """Scores subsets of `pool` on `queries`. A view in which no point lands is predicted as `constant`."""

    def __init__(self, pool: Pool, queries: Frames, constant: float) -> None:
        if len(pool) > MOST_CANDIDATES:
            raise InputError(
                f"every subset is scored, so {MOST_CANDIDATES} candidates are the most; got {len(pool)}"
            )
        self._pool, self._queries, self._constant = pool, queries, constant

    def predict(self, subset: int) -> Tensor:
        """[Q,H,W] reproject + fill, from the context and the subset."""
        return self._filled(self.zbuffer(subset)[None])[0]

    def zbuffer(self, subset: int) -> Tensor:
        """[Q,H,W], infinite where empty."""
        return reduce(torch.minimum, (layer.depth for layer in self._layers_of(subset)))

    def covered(self, subset: int) -> Tensor:
        """[Q,H,W] pixels within 8 of a hit. For the empty subset, this is NEAR."""
        distance = reduce(torch.minimum, (layer.hit_distance for layer in self._layers_of(subset)))
        return torch.from_numpy(distance.numpy() <= NEAR_PIXELS)

    def nearest_to_queries(self) -> list[int]:
        """All candidates, by their pose's distance to the nearest query."""
        return np.argsort(pose_gap(self._pool.cameras, self._cameras), kind="stable").tolist()

    def score_subsets(self, model: DepthModel | None = None) -> np.ndarray:
        """[2^N, Q, METRICS], with NaN for an empty region, and for the learned figures without a model."""
        guess = None if model is None else model(self._pool.context, self._cameras).cpu()
        if guess is not None and not succeeded(guess).all():
            raise ValueError("the model predicted a negative or non-finite depth")
        self._pool.reads.append(Read("query", "depth", None, Purpose.SEALED_QUERY_EVALUATION))
        truth, layers = true_depth(self._queries).numpy(), self._layers
        scorers = [
            QueryScorer(
                truth[query],
                np.stack([layer.hit_distance[query].numpy() <= NEAR_PIXELS for layer in layers]),
                None if guess is None else guess[query].detach().numpy(),
            )
            for query in range(len(truth))
        ]
        low = np.arange(1 << min(_BITS_AT_ONCE, len(self._pool)))
        depths = torch.stack([self.zbuffer(subset) for subset in low.tolist()])
        unions, scores = (
            torch.empty_like(depths),
            np.empty((1 << len(self._pool), len(truth), len(METRICS)), np.float32),
        )
        for high in range(0, len(scores), len(low)):
            filled = self._filled(torch.minimum(depths, self.zbuffer(high), out=unions)).numpy()
            for query, scorer in enumerate(scorers):
                scores[high + low, query] = scorer.score(high + low, filled[:, query])
        return scores

    @cached_property
    def _cameras(self) -> Cameras:
        self._pool.reads.append(Read("query", "camera", None, Purpose.QUERY_CAMERA_TEACHER_ONLY))
        return self._queries.cameras

    @cached_property
    def _layers(self) -> list[Layer]:
        """The context's, then each candidate's."""
        pool = self._pool
        pool.reads.append(Read("context", "depth", None, Purpose.ORACLE_TEACHER_ONLY))
        candidates = [pool.read_depth(index, Purpose.ORACLE_TEACHER_ONLY) for index in range(len(pool))]
        context = Layer(pool.context, self._cameras)
        return [context, *(Layer(source, self._cameras, context) for source in candidates)]

    def _layers_of(self, subset: int) -> list[Layer]:
        return [self._layers[0], *(self._layers[1 + candidate] for candidate in members(subset))]

    def _filled(self, zbuffers: Tensor) -> Tensor:
        filled = fill(zbuffers, self._cameras)
        images = filled.numpy()
        images[images[..., 0, 0] == 0] = self._constant
        return filled
