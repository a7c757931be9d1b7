"""The compiled CPU kernels, for the best instruction set that this processor runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

try:
    from pyvox._native import instruction_sets as _kernels
    from pyvox._native import prefer_huge_pages as prefer_huge_pages
    from pyvox._native import release_scratch as release_scratch
except ImportError as error:
    raise ImportError(
        f"pyvox's C++ kernels are not built; install it with `pip install .` ({error})"
    ) from error


def instruction_sets() -> list[str]:
    """The sets that this processor runs, slowest first."""
    return list(_kernels)


def _checked(name: str) -> str:
    if name not in _kernels:
        raise ValueError(f"this processor runs the instruction sets {instruction_sets()}, not {name!r}")
    return name


_chosen = _checked(os.environ.get("PYVOX_ISA") or instruction_sets()[-1])


def instruction_set() -> str:
    return _chosen


def kernels() -> ModuleType:
    return _kernels[_chosen]


@contextmanager
def use_instruction_set(name: str) -> Iterator[None]:
    """Override the choice for the whole process, as the variable PYVOX_ISA does at import."""
    global _chosen
    previous, _chosen = _chosen, _checked(name)
    try:
        yield
    finally:
        _chosen = previous
