"""Checkpoint files: safetensors with a versioned JSON header, written atomically and never unpickled."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor, nn

from pyvox.errors import InputError
from pyvox.files import atomic_path

FORMAT_VERSION = 1


class Checkpoint(NamedTuple):
    kind: str  # what the file holds, such as "carrier" or "training"
    tensors: dict[str, Tensor]
    metadata: dict[str, Any]


def save_checkpoint(
    path: str | os.PathLike[str],
    kind: str,
    tensors: Mapping[str, Tensor],
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Write `tensors` and JSON-able `metadata`. The file is either whole or as it was before."""
    header = json.dumps({"version": FORMAT_VERSION, "kind": kind, "metadata": dict(metadata or {})})
    # The copy separates tied weights, which safetensors refuses.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with atomic_path(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(copies, {"pyvox": header}))


def load_checkpoint(path: str | os.PathLike[str], kind: str | None = None) -> Checkpoint:
    """Read a file of `save_checkpoint` onto the CPU. With `kind`, refuse any other kind."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["pyvox"])
            version, found, metadata = header["version"], header["kind"], dict(header["metadata"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a pyvox checkpoint ({error})") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; this pyvox reads version {FORMAT_VERSION}")
    if kind is not None and found != kind:
        raise InputError(f"{path} is a {found!r} checkpoint, not a {kind!r} one")
    return Checkpoint(found, tensors, metadata)


def load_weights(model: nn.Module, tensors: Mapping[str, Tensor], source: object) -> None:
    """Copy `tensors` into `model`, naming `source` if they do not fit."""
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"the weights in {source} do not fit this model: {error}") from error
