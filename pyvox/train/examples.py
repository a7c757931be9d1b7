"""Training tuples: a scene's two contexts, and rays of the queries that they share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyvox.data.datasets import Dataset
from pyvox.data.episodes import Episode
from pyvox.data.frames import Frames
from pyvox.model.losses import Rays
from pyvox.model.volume import Volume
from pyvox.train.cache import CACHE_BYTES


class Context(NamedTuple):
    frames: Frames
    volume: Volume


class Example(NamedTuple):
    episode: Episode
    contexts: tuple[Context, ...]
    rays: Rays
    pixels: Tensor  # [Q,R] which pixel of its query each ray is, row by row


class _Prepared(NamedTuple):
    contexts: tuple[Context, ...]
    centers: Tensor  # [Q,1,3]
    table: Tensor  # [Q,H·W,6 or 7] direction, colour and depth, so that one gather makes the rays


class Examples:
    """Draws tuples from torch's global generator, which `fit` seeds by step.

    The draw reads no image, so models trained with one seed see one list of tuples, provided that they
    draw before using the generator otherwise.

    Args:
        place: gives a context's volume, such as `CarrierConfig.place`.
        rays: per tuple, shared equally among its queries.
        depth_labels: False never reads the queries' depth.
    """

    def __init__(
        self,
        dataset: Dataset,
        episodes: Sequence[Episode],
        place: Callable[[Frames], Volume],
        rays: int = 1024,
        depth_labels: bool = True,
        device: torch.device | str = "cpu",
    ) -> None:
        self._dataset, self._episodes, self._place = dataset, episodes, place
        self._rays, self._depth_labels, self._device = rays, depth_labels, device
        self._prepared: dict[Episode, _Prepared] = {}
        self._room = CACHE_BYTES

    def draw(self, both_contexts: bool = True) -> Example:
        """A tuple with both of its episode's contexts, or with one of them at random."""
        episode = self._episodes[int(torch.randint(len(self._episodes), ()))]
        contexts, centers, table = self._prepared.get(episode) or self._prepare(episode)
        queries, count, columns = table.shape
        pixels = torch.randint(count, (queries, max(1, self._rays // queries))).to(table.device)
        rows = table.gather(1, pixels[..., None].expand(-1, -1, columns))
        depth = rows[..., 6] if columns == 7 else None
        rays = Rays(centers.expand(*pixels.shape, 3), rows[..., :3], rows[..., 3:6], depth)
        contexts = contexts if both_contexts else (contexts[int(torch.randint(2, ()))],)
        return Example(episode, contexts, rays, pixels)

    def _prepare(self, episode: Episode) -> _Prepared:
        inputs = [self._dataset.load(episode.scene, frames).to(self._device) for frames in episode.contexts]
        queries = self._dataset.truth(episode.scene, episode.queries).to(self._device)
        columns = [queries.cameras.rays()[1], queries.color.movedim(1, -1)]
        if self._depth_labels and queries.depth is not None:
            columns.append(queries.depth[..., None])
        contexts = tuple(Context(frames, self._place(frames)) for frames in inputs)
        prepared = _Prepared(contexts, queries.cameras.centers[:, None], torch.cat(columns, -1).flatten(1, 2))
        size = prepared.table.nbytes + sum(2 * f.color.nbytes + 24 * volume.grid**3 for f, volume in contexts)
        if size <= self._room:
            self._room -= size
            self._prepared[episode] = prepared
        return prepared
