"""Sums that many threads add to.

Float atomics round in the order they arrive. For the same bits on every run a kernel runs twice: "measure"
bounds the sums, and "fixed" adds 64-bit integers, scaled so that the bound just fits.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from pyvox.kernels.vectors import addresses
from torch import Tensor


@triton.jit
def add(
    base: tl.tensor,
    index: tl.tensor,
    mask: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    MODE: tl.constexpr,
) -> None:
    """Like `vectors.store`, but adding."""
    if MODE != "measure":
        terms = (values.to(tl.float64) * scale).to(tl.int64) if MODE == "fixed" else values
        pointers, due = addresses(base, index, mask, values.numel // index.numel)
        tl.atomic_add(pointers, tl.reshape(terms, pointers.shape), due, sem="relaxed")


def repeatable_sums(run: Callable[[str, Tensor, Tensor], None], like: Tensor, programs: int) -> Tensor:
    """Float32 sums shaped `like` [sets, cells, channels], from a kernel with `programs` programs a set.

    `run(mode, sums, scales)` starts the kernel. To measure, each program stores its total magnitude per
    channel in `scales` [sets, programs, channels]; to add, it reads `scales` [sets, channels]. If a term is
    not finite, the whole channel is NaN.
    """
    sets, _, channels = like.shape
    sums = like.new_zeros(like.shape, dtype=torch.int64)
    magnitudes = like.new_empty((sets, programs, channels), dtype=torch.float64)
    run("measure", sums, magnitudes)
    scales = 2.0**62 / magnitudes.sum(1).clamp(min=1e-60)
    run("fixed", sums, scales)
    return (sums / scales.where(scales > 0, torch.nan)[:, None]).float()
