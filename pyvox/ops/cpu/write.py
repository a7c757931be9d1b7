import torch
from torch import Tensor

from pyvox.native import kernels
from pyvox.ops.calls import Tokens


def _launch(kernel: str, call: Tokens, *tensors: Tensor | None) -> None:
    inputs = call.activations.float(), call.targets.float(), call.gate, call.projection, call.mask
    options = call.mask.dtype == torch.bool, *call[5:]
    getattr(kernels(), kernel)(*inputs, *options, *tensors, torch.get_num_threads())


def forward(call: Tokens, delta: Tensor, moment: Tensor) -> None:
    """`moment` [B,d,m] is targetsᵀ · diag(mask) · activations."""
    _launch("write_forward", call, delta, moment)


def backward(
    call: Tokens,
    moment: Tensor,
    d_delta: Tensor,
    d_activations: Tensor | None,
    d_targets: Tensor | None,
    d_gate: Tensor,
    d_projection: Tensor,
) -> None:
    _launch("write_backward", call, moment, d_delta, d_activations, d_targets, d_gate, d_projection)
