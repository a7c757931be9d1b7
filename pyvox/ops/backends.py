"""Which implementation runs an op."""

import functools
import importlib
import importlib.util
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch
from torch import Tensor

BACKENDS = ("reference", "cpu", "triton")
_PACKAGES = {"cpu": "pyvox.ops.cpu", "triton": "pyvox.kernels"}
_HAS_TRITON = importlib.util.find_spec("triton") is not None


class _Choice(threading.local):
    def __init__(self) -> None:
        self.name: str | None = None


_choice = _Choice()


@contextmanager
def backend(name: str | None) -> Iterator[None]:
    """Run the ops called in this block, on this thread, on "reference", "cpu" or "triton".

    Backward uses the backend that forward used. None restores the default, which follows the tensors' device.
    """
    if name is not None and name not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, got {name!r}")
    previous, _choice.name = _choice.name, name
    try:
        yield
    finally:
        _choice.name = previous


def choose(name: str, tensor: Tensor, *, has_float64: bool = False) -> str:
    """The backend for a call whose leading argument, `name`, is `tensor`.

    Kernels compute in float32, so float64 runs on the reference unless the op `has_float64` kernels.
    """
    chosen = _choice.name or ("cpu" if tensor.is_cpu else "triton" if tensor.is_cuda else "reference")
    if chosen == "cpu" and not tensor.is_cpu:
        raise ValueError(f'{name} is on {tensor.device}, but the "cpu" backend takes CPU tensors')
    if tensor.dtype == torch.float64 and not has_float64:
        return "reference"
    if chosen == "triton":
        if not _HAS_TRITON:
            raise RuntimeError(
                'the "triton" backend needs Triton: install it, or use pyvox.backend("reference")'
            )
        if not (tensor.is_cuda or (tensor.is_cpu and os.environ.get("TRITON_INTERPRET") == "1")):
            raise ValueError(
                f'{name} is on {tensor.device}, but the "triton" backend takes CUDA tensors '
                "(or CPU tensors with TRITON_INTERPRET=1)"
            )
    return chosen


@functools.cache
def launchers(chosen: str, op: str) -> ModuleType:
    """The module whose `forward` and `backward` start one op's kernels."""
    return importlib.import_module(f"{_PACKAGES[chosen]}.{op}")


def available_backends() -> list[str]:
    runs_triton = _HAS_TRITON and (torch.cuda.is_available() or os.environ.get("TRITON_INTERPRET") == "1")
    return [name for name in BACKENDS if name != "triton" or runs_triton]
