"""Declaring and starting kernels."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl


def kernel(*aligned: str) -> Callable[[Callable[..., None]], Any]:
    """`triton.jit`, compiled again only for new dtypes and constants, and the alignment of these pointers."""

    def declare(function: Callable[..., None]) -> Any:
        annotations = inspect.get_annotations(function)
        values = [name for name, kind in annotations.items() if kind is not tl.constexpr]
        return triton.jit(function, do_not_specialize=[name for name in values if name not in aligned])

    return declare


def launch(function: Any, programs: int, *args: Any, registers: int | None = None, **constants: Any) -> None:
    """Start a kernel on the current stream of its first argument's device.

    Programs lie along one axis, since the other two end at 65,535. `registers` is a thread's budget; left
    to itself, NVIDIA's assembler may spill a few, or take a few more and halve the programs that fit.
    """
    if registers and not torch.version.hip:
        constants["maxnreg"] = registers
    if programs:
        with torch.cuda.device(args[0].get_device()):
            function[(programs,)](*args, **constants, enable_fp_fusion=True)


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


@triton.jit
def locate(count: tl.tensor, size: tl.tensor) -> tl.tuple:
    """Which set of `count` items this program works on, and the first of its `size` items; both 64-bit."""
    program = tl.program_id(0)
    per_set = tl.cdiv(count, size).to(tl.int32)
    return (program // per_set).to(tl.int64), (program % per_set).to(tl.int64) * size
