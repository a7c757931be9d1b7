"""Registration with torch.library, which lets torch.compile and other tracers see through an op."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cpu  # type: ignore[attr-defined]
from torch.autograd import forward_ad

from pyvox import native

_HUGE_PAGE = 2**21
_library = torch.library.Library("pyvox", "DEF")
_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_VALUES = frozenset({bool, int, float, str, list, tuple})


class Op:
    """`torch.ops.pyvox.<name>`. `allocate` makes the outputs of `run` without filling them.

    The dispatcher costs as much as a small kernel, so a call goes around it when nothing there would act.
    """

    def __init__(self, schema: str, run: Callable[..., Any], allocate: Callable[..., Any]) -> None:
        self._name, self._run = _library.define(schema), run
        self._record: Callable[..., Any] = run
        _library.impl(self._name, run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"pyvox::{self._name}", allocate, lib=_library)
        self._registered = getattr(torch.ops.pyvox, self._name).default

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or (wants_gradient := _inspect(args)) is None:
            return self._registered(*args)
        # Forward-mode differentiation goes to autograd too, which refuses it.
        if (wants_gradient and torch.is_grad_enabled()) or forward_ad._current_level >= 0:
            return self._record(*args)
        return self._run(*args)

    def differentiate(
        self,
        save: Callable[..., None],
        gradients: Callable[..., tuple[Tensor | None, ...]],
        backward: "Op",
    ) -> None:
        """Give the op its gradient, by `gradients(ctx, a way to call backward, *upstream)`.

        Upstream is None for outputs that the loss did not use. `save(ctx, inputs, output)` must keep every
        input that takes a gradient, or else an output.
        """

        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            ctx.set_materialize_grads(False)
            save(ctx, inputs, output)

        def first_order(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
            if not torch.is_grad_enabled():
                return gradients(ctx, backward, *upstream)
            with torch.no_grad():
                results = gradients(ctx, backward, *upstream)
            sources = (*upstream, *ctx.saved_tensors)
            return tuple(None if g is None else _FirstOrderOnly.apply(g, *sources) for g in results)

        def direct_forward(ctx: Any, *inputs: Any) -> Any:
            output = self._run(*inputs)
            ctx.set_materialize_grads(False)
            save(ctx, inputs, output)
            return output

        def direct_backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
            """What forward saved has been looked at already."""
            if torch.compiler.is_dynamo_compiling() or torch.is_grad_enabled() or _inspect(upstream) is None:
                return first_order(ctx, *upstream)
            return gradients(ctx, backward._run, *upstream)

        torch.library.register_autograd(
            self._registered, first_order, setup_context=setup_context, lib=_library
        )
        methods = {"forward": staticmethod(direct_forward), "backward": staticmethod(direct_backward)}
        function: Any = type(self._name.title(), (torch.autograd.Function,), methods)
        function._backward_cls.apply = direct_backward  # Its own would only look this up on every call.
        # Function.apply only adds support for function transforms, which take the registered op.
        self._record = super(torch.autograd.Function, function).apply  # type: ignore[misc]


def _inspect(values: tuple[Any, ...]) -> bool | None:
    """Whether any of them requires a gradient, or None if the call must go through the dispatcher.

    It must if a dispatch mode, a function transform, a tracer or the profiler wants to see each op, and for tensors
    that a kernel cannot read as they are: subclasses, and lazily negated, lazily zero or vectorised ones.
    """
    if (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd._profiler_enabled()
    ):
        return None
    wants_gradient = False
    try:
        for value in values:
            if value is None or type(value) in _VALUES:
                continue
            if type(value) not in _TENSORS or value.is_neg() or not value.data_ptr():
                return None
            wants_gradient = wants_gradient or value.requires_grad
    except RuntimeError:  # It has no memory.
        return None
    return wants_gradient


class _FirstOrderOnly(torch.autograd.Function):
    """Ties a gradient to all that it depends on, so that differentiating it fails instead of giving zero."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor | None) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Tensor:
        raise RuntimeError('the fused ops have no second derivative; use pyvox.backend("reference")')


def dense(*tensors: Tensor | None) -> list[Any]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def only(wanted: Sequence[bool], tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    """None in place of each tensor that is not wanted."""
    return [tensor if want else None for want, tensor in zip(wanted, tensors, strict=True)]


@functools.lru_cache(256)
def _layout(shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    strides = tuple(math.prod(size or 1 for size in shape[axis + 1 :]) for axis in range(len(shape)))
    return tuple(shape), strides, 4 * math.prod(shape)


def empty(beside: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Contiguous float32 on the same device. On a CPU it is made as compiled graphs make theirs, at half the cost."""
    if type(beside) not in _TENSORS or not beside.is_cpu:
        return beside.new_empty(size=shape, dtype=torch.float32)
    sizes, strides, size = _layout(shape)
    tensor = _empty_strided_cpu(sizes, strides, torch.float32)
    if size > _HUGE_PAGE:
        native.prefer_huge_pages(tensor, size)
    return tensor


def empty_gradient(like: Tensor | None, wanted: bool, beside: Tensor) -> Tensor:
    """With no elements if it is not wanted, since an op cannot return None."""
    return empty(beside, like.shape if wanted and like is not None else (0,))
