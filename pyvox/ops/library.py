"""Registration with torch.library, which lets torch.compile and other tracers see through an op."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_library = torch.library.Library("pyvox", "DEF")
_has_storage = torch._C._has_storage
_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_VALUES = frozenset({type(None), bool, int, float, str, list, tuple})


class Op:
    """`torch.ops.pyvox.<name>`. `allocate` makes the outputs of `run` without filling them, by
    `new_empty(size=...)`, since torch parses a positional shape at twice the cost.

    The dispatcher costs as much as a small kernel, so a call goes around it when nothing there would act.
    """

    def __init__(self, schema: str, run: Callable[..., Any], allocate: Callable[..., Any]) -> None:
        self._name, self._run = _library.define(schema), run
        self._record: Callable[..., Any] = run
        _library.impl(self._name, run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"pyvox::{self._name}", allocate, lib=_library)
        self._registered = getattr(torch.ops.pyvox, self._name).default

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_compiling() or _is_watched() or not _are_plain(args):
            return self._registered(*args)
        # Forward-mode differentiation goes to autograd too, which refuses it.
        if (torch.is_grad_enabled() and torch._C._any_requires_grad(*args)) or forward_ad._current_level >= 0:
            return self._record(*args)
        return self._run(*args)

    def differentiate(
        self, save: Callable[..., None], backward: Callable[..., Sequence[Tensor | None]]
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
                return tuple(backward(ctx, *upstream))
            with torch.no_grad():
                gradients = backward(ctx, *upstream)
            sources = (*upstream, *ctx.saved_tensors)
            return tuple(None if g is None else _FirstOrderOnly.apply(g, *sources) for g in gradients)

        torch.library.register_autograd(
            self._registered, first_order, setup_context=setup_context, lib=_library
        )
        methods = {"forward": staticmethod(forward), "backward": staticmethod(first_order)}
        function = type(self._name.title(), (torch.autograd.Function,), methods)
        # Function.apply only adds support for function transforms, which take the registered op.
        self._record = super(torch.autograd.Function, function).apply  # type: ignore[arg-type, misc]


def _are_plain(values: tuple[Any, ...]) -> bool:
    """Whether a kernel can read them as they are. Lazily zero, lazily negated and vectorised tensors cannot be."""
    for value in values:
        if type(value) in _TENSORS:
            if not _has_storage(value) or value._is_zerotensor() or value.is_neg():
                return False
        elif type(value) not in _VALUES:
            return False
    return True


def _is_watched() -> bool:
    """Whether a dispatch mode, a function transform, a tracer or the profiler wants to see each op."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd._profiler_enabled()
    )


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


def empty_gradient(like: Tensor | None, wanted: bool, anchor: Tensor) -> Tensor:
    """A contiguous float32 gradient, or an empty tensor, since an op cannot return None."""
    return anchor.new_empty(size=like.shape if wanted and like is not None else (0,), dtype=torch.float32)
