"""Keeps held-out frames out of reach until every state is fixed."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pyvox.data.datasets import Dataset
from pyvox.data.episodes import Episode
from pyvox.data.frames import Frames


class SealError(RuntimeError):
    """Something was read or changed out of turn."""


def fingerprint(state: Any) -> str:
    """SHA-256 of a tensor, a mapping of tensors, or an object whose `tensors()` returns one."""
    if isinstance(state, Tensor):
        state = {"": state}
    tensors = state if isinstance(state, Mapping) else state.tensors()
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


class Vault:
    """The only way to the frames of an evaluation. It has two phases.

    First, `inputs` gives frames that no episode holds out, and `seal` records each state built from them.
    After `open`, `queries` and `truth` give cameras and labels, and no further state is accepted.
    """

    def __init__(
        self, dataset: Dataset, episodes: Sequence[Episode], device: torch.device | str = "cpu"
    ) -> None:
        self._dataset, self._device = dataset, device
        self._held_out = {(e.scene, frame) for e in episodes for frame in (*e.queries, *e.far_queries)}
        self._states: dict[Hashable, tuple[Any, str]] = {}
        self._opened = False

    def inputs(self, episode: Episode, frames: Sequence[int]) -> Frames:
        """Frames as the sensor gave them."""
        allowed = set(episode.frames)
        for frame in frames:
            if frame not in allowed or (episode.scene, frame) in self._held_out:
                raise SealError(f"frame {frame} of {episode.scene} is not an input")
        return self._dataset.load(episode.scene, frames).to(self._device)

    def seal(self, key: Hashable, state: Any) -> None:
        """Fix a state, which is anything that `fingerprint` takes."""
        if self._opened:
            raise SealError(f"cannot seal {key}: the queries have been opened")
        if key in self._states:
            raise SealError(f"{key} is already sealed")
        self._states[key] = state, fingerprint(state)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._states

    def open(self) -> None:
        if not self._states:
            raise SealError("seal the states before opening the queries")
        self._opened = True

    def state(self, key: Hashable) -> Any:
        """A sealed state, checked against its fingerprint."""
        state, sealed = self._states[key]
        if fingerprint(state) != sealed:
            raise SealError(f"{key} has changed since it was sealed")
        return state

    def verify(self) -> str:
        """Check every state, and return one fingerprint of them all."""
        for key in self._states:
            self.state(key)
        return hashlib.sha256("".join(sealed for _, sealed in self._states.values()).encode()).hexdigest()

    def queries(self, episode: Episode) -> Frames:
        return self.truth(episode, episode.queries)

    def truth(self, episode: Episode, frames: Sequence[int]) -> Frames:
        """Any frames, with the best depth and poses known."""
        if not self._opened:
            raise SealError("query cameras and labels cannot be read until the states are sealed and opened")
        return self._dataset.truth(episode.scene, frames).to(self._device)
