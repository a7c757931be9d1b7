"""Scattered accesses of WIDTH adjacent values each.

`index` is [..., thread] and counts whole vectors; values are [WIDTH, ..., thread]. Triton decides which
thread holds what from the shape of an access, and its versions disagree on all but flat ones. Flattened here,
an access leaves every value with its thread, and is one instruction of up to 16 bytes.
"""

import triton
import triton.language as tl


@triton.jit
def addresses(base: tl.tensor, index: tl.tensor, mask: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """Pointers [WIDTH,n] and their mask."""
    mask = tl.reshape(tl.broadcast(mask, index)[0], (index.numel,))[None, :]
    return base + (tl.reshape(index, (index.numel,))[None, :] * WIDTH + tl.arange(0, WIDTH)[:, None]), mask


@triton.jit
def load(base: tl.tensor, index: tl.tensor, mask: tl.tensor, otherwise: tl.tensor) -> tl.tensor:
    """Float32 values, shaped like `otherwise`."""
    pointers, mask = addresses(base, index, mask, otherwise.numel // index.numel)
    values = tl.load(pointers, mask, tl.reshape(otherwise, pointers.shape).to(base.dtype.element_ty))
    return tl.reshape(values, otherwise.shape).to(tl.float32)


@triton.jit
def store(base: tl.tensor, index: tl.tensor, mask: tl.tensor, values: tl.tensor) -> None:
    pointers, mask = addresses(base, index, mask, values.numel // index.numel)
    tl.store(pointers, tl.reshape(values, pointers.shape), mask)
