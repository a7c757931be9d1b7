"""Registration with torch.library, which lets torch.compile and CUDA graphs see through an op."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("pyvox", "DEF")


def define(schema: str, run: Callable[..., Any], allocate: Callable[..., Any]) -> Any:
    """Register `torch.ops.pyvox.<name>` and return it. `allocate` makes its outputs without filling them."""
    name = _library.define(schema)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pyvox::{name}", allocate, lib=_library)
    return getattr(torch.ops.pyvox, name).default


class _FirstOrderOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Tensor:
        raise RuntimeError('the fused ops have no second derivative; use pyvox.backend("reference")')


def differentiate(
    op: Any, save: Callable[..., None], backward: Callable[..., Sequence[Tensor | None]]
) -> None:
    """Give an op its gradient. `backward` gets None for outputs that the loss did not use."""

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.set_materialize_grads(False)
        save(ctx, inputs, output)

    def first_order(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return tuple(backward(ctx, *upstream))
        with torch.no_grad():
            gradients = backward(ctx, *upstream)
        return tuple(None if g is None else _FirstOrderOnly.apply(g.requires_grad_()) for g in gradients)

    torch.library.register_autograd(op, first_order, setup_context=setup_context, lib=_library)


def dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def empty_gradient(like: Tensor | None, wanted: bool, anchor: Tensor) -> Tensor:
    """A contiguous float32 gradient, or an empty tensor, since an op cannot return None."""
    return anchor.new_empty(like.shape if wanted and like is not None else 0, dtype=torch.float32)
