"""`write`: the fast-weight update."""

import math
from typing import Any

import torch
from torch import Tensor

from pyvox.ops import backends, checks, library
from pyvox.ops.calls import Tokens
from pyvox.ops.work import record_work
from pyvox.reference import write as reference


def write(
    activations: Tensor,
    targets: Tensor,
    gate: Tensor,
    projection: Tensor,
    mask: Tensor | None = None,
    rate: float = 0.01,
    max_norm: float | None = 0.05,
) -> Tensor:
    """rate · Σᵢ maskᵢ · projectionᵀ(gate ⊙ targetsᵢ) · activationsᵢᵀ as [d,m], clipped to a Frobenius norm.

    Args:
        activations: [N,m], or [B,N,m] for a batch of scenes.
        targets: [N,d].
        gate: [d].
        projection: [d,d].
        mask: [N] bool or weights; None keeps every token. A token with 0 adds nothing, even if it is NaN.
        max_norm: None or inf for no clipping.
    """
    batch = checks.check_leading("activations", activations, "Nm")
    for name, value in (("targets", targets), ("gate", gate), ("projection", projection)):
        checks.check_float(name, value, activations)
    if targets.shape[:-1] != activations.shape[:-1]:
        expected = ", ".join(map(str, (*activations.shape[:-1], "d")))
        raise ValueError(f"targets must be [{expected}] to match activations, got {list(targets.shape)}")
    width = targets.shape[-1]
    gate = checks.widened(checks.per_scene("gate", gate, batch, (width,)))
    projection = checks.widened(checks.per_scene("projection", projection, batch, (width, width)))
    mask = _checked_mask(mask, batch, activations)
    rate, max_norm = _checked_scales(rate, max_norm)

    chosen = backends.choose("activations", activations)
    if chosen != "reference":
        return _write(activations, targets, gate, projection, mask, rate, max_norm, chosen)[0]
    _count(activations, targets)
    with torch.autocast(activations.device.type, enabled=False):
        activations, targets = checks.widened(activations), checks.widened(targets)
        return reference.write(activations, targets, gate, projection, mask, rate, max_norm)


def _checked_mask(mask: Tensor | None, batch: tuple[int, ...], activations: Tensor) -> Tensor:
    if mask is None:
        return activations.new_ones(activations.shape[:-1], dtype=torch.bool)
    checks.check_tensor("mask", mask)
    checks.check_device("mask", mask, activations)
    checks.check_no_gradient("mask", mask, "write")
    if mask.dtype not in (torch.bool, checks.sum_dtype(activations)):
        mask = mask.to(checks.sum_dtype(activations))
    return checks.per_scene("mask", mask, batch, (activations.shape[-2],))


def _checked_scales(rate: float, max_norm: float | None) -> tuple[float, float]:
    checks.check_no_gradient("rate", rate, "write")
    checks.check_no_gradient("max_norm", max_norm, "write")
    if not -math.inf < rate < math.inf:
        raise ValueError(f"rate must be finite, got {rate!r}")
    if max_norm is not None and not max_norm > 0:
        raise ValueError(f"max_norm must be above 0, got {max_norm!r}")
    return float(rate), math.inf if max_norm is None else float(max_norm)


def _count(activations: Tensor, targets: Tensor) -> None:
    record_work("write", activations.numel() * targets.shape[-1])


def _call(activations: Tensor, targets: Tensor, *rest: Any) -> Tokens:
    *tensors, rate, max_norm = rest
    sizes = *(1, *activations.shape)[-3:], targets.shape[-1]
    return Tokens._make((*library.dense(activations, targets, *tensors), rate, max_norm, *sizes))


def _allocate(activations: Tensor, targets: Tensor, gate: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    """The result, and the moment targetsᵀ · diag(mask) · activations, which backward needs."""
    shape = (*gate.shape, activations.shape[-1])
    return library.empty(gate, shape), library.empty(gate, shape)


def _forward(*args: Any) -> tuple[Tensor, Tensor]:
    *inputs, chosen = args
    call, (delta, moment) = _call(*inputs), _allocate(*inputs)
    _count(call.activations, call.targets)
    backends.launchers(chosen, "write").forward(call, delta, moment)
    return delta, moment


def _allocate_gradients(*args: Any) -> tuple[Tensor, ...]:
    activations, targets, gate, projection, *_, (by_activations, by_targets) = args
    wishes = (activations, by_activations), (targets, by_targets), (gate, True), (projection, True)
    return tuple([library.empty_gradient(like, wanted, like) for like, wanted in wishes])


def _backward(*args: Any) -> tuple[Tensor, ...]:
    *inputs, chosen, moment, d_delta, wanted = args
    gradients = _allocate_gradients(*args)
    backends.launchers(chosen, "write").backward(
        _call(*inputs), *library.dense(moment, d_delta), *library.only((*wanted, True, True), gradients)
    )
    return gradients


_INPUTS = (
    "Tensor activations, Tensor targets, Tensor gate, Tensor projection, Tensor mask, "
    "float rate, float max_norm, str backend"
)
_write = library.Op(f"write({_INPUTS}) -> (Tensor, Tensor)", _forward, _allocate)
_write_backward = library.Op(
    f"write_backward({_INPUTS}, Tensor moment, Tensor d_delta, bool[2] wanted) -> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _allocate_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:5], output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.options = inputs[5:]


def _gradients(ctx: Any, d_delta: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    if d_delta is None:
        return (None,) * 8
    *inputs, moment = ctx.saved_tensors
    needed = ctx.needs_input_grad[:4]
    results = _write_backward(*inputs, *ctx.options, moment, d_delta, needed[:2])
    return *library.only(needed, results), None, None, None, None


_write.differentiate(_save, _gradients)
