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

_LARGE = 2**21  # Bytes of an output that may have room for a huge page.
_library = torch.library.Library("pyvox", "DEF")
_is_tracing, _is_profiling = torch._C._is_tracing, torch.autograd._profiler_enabled
_dispatch_modes = torch._C._len_torch_dispatch_stack
_are_transforms_active = torch._C._are_functorch_transforms_active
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
        # A tracer, a dispatch mode, a function transform and the profiler each want to see every op.
        if (
            torch.compiler.is_dynamo_compiling()
            or _is_tracing()
            or _dispatch_modes()
            or _are_transforms_active()
            or _is_profiling()
            or not _are_plain(args)
        ):
            return self._registered(*args)
        # Forward-mode differentiation goes to autograd too, which refuses it.
        if forward_ad._current_level >= 0:
            return self._record(*args)
        if torch.is_grad_enabled():
            for value in args:
                if type(value) in _TENSORS and value.requires_grad:
                    return self._record(*args)
        return self._run(*args)

    def differentiate(
        self, save: Callable[..., None], backward: Callable[..., tuple[Tensor | None, ...]]
    ) -> None:
        """Give the op its gradient. `backward` gets None for outputs that the loss did not use.

        `save` must keep every input that takes a gradient, or else an output.
        """

        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            ctx.set_materialize_grads(False)
            save(ctx, inputs, output)

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = self._run(*inputs)
            setup_context(ctx, inputs, output)
            return output

        def first_order(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
            if not torch.is_grad_enabled():
                return backward(ctx, *upstream)
            with torch.no_grad():
                gradients = backward(ctx, *upstream)
            sources = (*upstream, *ctx.saved_tensors)
            return tuple(None if g is None else _FirstOrderOnly.apply(g, *sources) for g in gradients)

        torch.library.register_autograd(
            self._registered, first_order, setup_context=setup_context, lib=_library
        )
        methods = {"forward": staticmethod(forward), "backward": staticmethod(first_order)}
        function: Any = type(self._name.title(), (torch.autograd.Function,), methods)
        function._backward_cls.apply = first_order  # Its own would only look this up on every call.
        # Function.apply only adds support for function transforms, which take the registered op.
        self._record = super(torch.autograd.Function, function).apply  # type: ignore[misc]


def _are_plain(values: tuple[Any, ...]) -> bool:
    """Whether a kernel can read them as they are. Lazily zero, lazily negated and vectorised tensors cannot be."""
    try:
        for value in values:
            if value is None:
                continue
            if type(value) in _TENSORS:
                if value.is_neg() or not value.data_ptr():
                    return False
            elif type(value) not in _VALUES:
                return False
    except RuntimeError:  # It has no memory.
        return False
    return True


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
    if size > _LARGE:
        native.prefer_huge_pages(tensor, size)
    return tensor


def empty_gradient(like: Tensor | None, wanted: bool, beside: Tensor) -> Tensor:
    """With no elements if it is not wanted, since an op cannot return None."""
    return empty(beside, like.shape if wanted and like is not None else (0,))
