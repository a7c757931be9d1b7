"""A run's folder: its manifest, its lock, and the cached results of its units of work."""

import dataclasses
import fcntl
import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from pyvox.config import differences, to_dict
from pyvox.errors import InputError
from pyvox.files import atomic_path, write_json

_LARGEST_HASHED_FILE = 1 << 16


@contextmanager
def claim_folder(out: Path, manifest: dict[str, Any]) -> Iterator[None]:
    """Lock `out` for a new run, or for resuming the run with this manifest. Refuse anything else."""
    out.mkdir(parents=True, exist_ok=True)
    path = out / "manifest.json"
    if not path.exists() and any(not entry.name.startswith(".") for entry in out.iterdir()):
        raise InputError(f"{out} is not empty and holds no study; choose another --out")
    with (out / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another study is running in {out}; wait, or choose another --out") from None
        if not path.exists():
            write_json(path, manifest)
        try:
            changes = differences(json.loads(path.read_bytes()), manifest)
        except ValueError as error:
            raise InputError(f"{path} is not a study's manifest; choose another --out") from error
        if changes:
            raise InputError(f"{out} holds a different run ({'; '.join(changes[:3])}); choose another --out")
        yield


def fingerprint(data: Path, out: Path) -> str:
    """A hash of a file; or of a folder's names, sizes and small files, which hold its poses and lenses."""
    if data.is_file():
        with data.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256()
    for path in _files(data, out.resolve(), set()):
        size = path.stat().st_size
        digest.update(f"{str(path.relative_to(data))!a} {size}\n".encode())
        if size <= _LARGEST_HASHED_FILE or path.suffix in (".txt", ".json", ".log", ".csv"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def plain(value: Any) -> Any:
    """Dataclasses, arrays and numbers as strict JSON values: a number that is not finite becomes None."""
    if dataclasses.is_dataclass(value):
        value = to_dict(value)
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else to_dict(value)


def save_unit(path: Path, value: Any) -> None:
    """Save nested dicts, lists, tuples, scalars, tensors and arrays as one safetensors file."""
    tensors: dict[str, torch.Tensor] = {}

    def encode(item: Any) -> Any:
        if isinstance(item, torch.Tensor | np.ndarray):
            kind = "tensor" if isinstance(item, torch.Tensor) else "array"
            tensor = item.detach().cpu() if isinstance(item, torch.Tensor) else torch.from_numpy(item.copy())
            tensors[name := str(len(tensors))] = tensor.clone(memory_format=torch.contiguous_format)
            return {kind: name}
        if isinstance(item, Mapping):
            return {"dict": [[encode(key), encode(entry)] for key, entry in item.items()]}
        if isinstance(item, list | tuple):
            return {"list" if isinstance(item, list) else "tuple": [encode(entry) for entry in item]}
        if isinstance(item, np.generic):
            return item.item()
        if item is None or isinstance(item, bool | int | float | str):
            return item
        raise TypeError(
            f"a unit cannot return a {type(item).__name__}; return dicts, lists, numbers or tensors"
        )

    tree = json.dumps(encode(value))
    tensors["tree"] = torch.frombuffer(bytearray(tree.encode()), dtype=torch.uint8)
    with atomic_path(path) as temporary:
        save_file(tensors, temporary)


def load_unit(path: Path) -> Any:
    try:
        tensors = load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged; delete it and run the same command again") from error
    readers = {
        "tensor": lambda name: tensors[name],
        "array": lambda name: tensors[name].numpy(),
        "dict": dict,
        "list": list,
        "tuple": tuple,
    }

    def decode(node: dict[str, Any]) -> Any:
        ((kind, content),) = node.items()
        return readers[kind](content)  # type: ignore[operator]

    return json.loads(tensors["tree"].numpy().tobytes(), object_hook=decode)


def _files(folder: Path, skipped: Path, seen: set[Path]) -> Iterator[Path]:
    """Visible files in order, following links, since scan folders are often assembled from them."""
    if folder.resolve() == skipped or folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _files(path, skipped, seen)
        elif path.is_file():
            yield path
