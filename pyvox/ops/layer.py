"""`layer`: one layer of a narrow network, fused. Torch's own CPU layers are built for many more channels."""

from typing import Any

import torch
from torch import Tensor

from pyvox.ops import backends, checks, library
from pyvox.ops.cpu.layer import launch
from pyvox.reference import layer as reference

WIDEST_LINEAR = 4096  # Weights. Past that, BLAS is faster.


def layer(
    values: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str = "none",
    *,
    gate: Tensor | None = None,
    addend: Tensor | None = None,
) -> Tensor:
    """activation(gate · (weight * values + bias) + addend), with channels last. Convolutions pad with zeros.

    Only float32 on the "cpu" backend has a kernel. Everything else runs torch's layers, and so cuDNN on a GPU.

    Args:
        values: [...,I] for a linear layer, [V,H,W,I] for images, or [Z,Y,X,I] for one grid.
        weight: [O,I], [O,I,3,3] or [O,I,3,3,3], likewise.
        bias: [O].
        activation: "none", "silu" or "gelu".
        gate: [...], for a linear layer only. It takes no gradient.
        addend: in the shape of the result, [...,O].
    """
    _check(values, weight, bias, gate, addend, activation)
    tensors = [each for each in (values, weight, bias, gate, addend) if each is not None]
    if (
        all(each.is_cpu and each.dtype is torch.float32 for each in tensors)
        and (weight.ndim > 2 or weight.numel() <= WIDEST_LINEAR)
        and not torch.is_autocast_enabled("cpu")
        and backends.choose("values", values) == "cpu"
    ):
        keep = activation != "none" and torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
        return _layer(values, weight, bias, gate, addend, activation, keep)[0]
    return reference.layer(values, weight, bias, gate, addend, activation)


def _check(
    values: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    gate: Tensor | None,
    addend: Tensor | None,
    activation: str,
) -> None:
    shape, rows = weight.shape, values.shape[:-1]
    if len(shape) < 2 or 0 in shape or shape[2:] not in ((), (3, 3), (3, 3, 3)):
        raise ValueError(f"weight must be [O,I], [O,I,3,3] or [O,I,3,3,3], got {list(shape)}")
    if values.shape[-1:] != shape[1:2] or (len(shape) > 2 and len(rows) != 3):
        raise ValueError(f"values are {list(values.shape)}, which does not suit weight {list(shape)}")
    if activation not in reference.ACTIVATIONS:
        raise ValueError(f"activation must be one of {list(reference.ACTIVATIONS)}, got {activation!r}")
    if bias is not None:
        checks.check_shape("bias", bias, shape[:1])
    if addend is not None:
        checks.check_shape("addend", addend, (*rows, shape[0]))
    if gate is not None:
        if len(shape) > 2:
            raise ValueError("gate applies to a linear layer only")
        checks.check_shape("gate", gate, rows)
        checks.check_no_gradient("gate", gate, "layer")


def _allocate(values: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """The result, and the activation's argument if backward will need it."""
    shape, keep = (*values.shape[:-1], weight.shape[0]), rest[-1]
    return library.empty(values, shape), library.empty(values, shape if keep else (0,))


def _forward(*args: Any) -> tuple[Tensor, Tensor]:
    *tensors, activation, keep = args
    values, weight, bias, gate, addend = library.dense(*tensors)
    out, sums = _allocate(*args)
    launch("layer_forward", values, weight, gate, activation, bias, addend, out, sums if keep else None)
    return out, sums


def _allocate_gradients(
    values: Tensor,
    weight: Tensor,
    gate: Tensor | None,
    sums: Tensor,
    d_out: Tensor,
    activation: str,
    by_values: bool,
    by_weights: bool,
) -> tuple[Tensor, ...]:
    """By the activation's argument, the values, the weight and the bias."""
    by_parameters = (weight.shape, weight.shape[:1]) if by_weights else ((0,), (0,))
    shapes = sums.shape, values.shape if by_values else (0,), *by_parameters
    return tuple([library.empty(values, shape) for shape in shapes])


def _backward(*args: Any) -> tuple[Tensor, ...]:
    *tensors, activation, by_values, by_weights = args
    values, weight, gate, sums, d_out = library.dense(*tensors)
    gradients = _allocate_gradients(*args)
    wanted = library.only((True, by_values, by_weights, by_weights), gradients)
    launch("layer_backward", values, weight, gate, activation, sums, d_out, *wanted)
    return gradients


_layer = library.Op(
    "layer(Tensor values, Tensor weight, Tensor? bias, Tensor? gate, Tensor? addend, str activation, bool keep)"
    " -> (Tensor, Tensor)",
    _forward,
    _allocate,
)
_layer_backward = library.Op(
    "layer_backward(Tensor values, Tensor weight, Tensor? gate, Tensor sums, Tensor d_out, str activation, "
    "bool by_values, bool by_weights) -> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _allocate_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.activation, _ = inputs
    ctx.save_for_backward(*tensors, output[1])
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, d_out: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    if d_out is None:
        return (None,) * 7
    by_values, by_weight, by_bias = ctx.needs_input_grad[:3]
    values, weight, bias, gate, addend, sums = ctx.saved_tensors
    if (
        ctx.activation != "none" and sums.shape != d_out.shape
    ):  # Under vmap or a tracer, no gradient was foreseen.
        sums = _layer(values, weight, bias, gate, addend, "none", False)[0]
    d_sums, d_values, d_weight, d_bias = _layer_backward(
        values, weight, gate, sums, d_out, ctx.activation, by_values, by_weight or by_bias
    )
    gradients = d_values, d_weight, d_bias, None, d_out if ctx.activation == "none" else d_sums, None, None
    return tuple(library.only(ctx.needs_input_grad, gradients))


_layer.differentiate(_save, _gradients)
