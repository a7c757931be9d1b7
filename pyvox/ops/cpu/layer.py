import torch
from torch import Tensor

from pyvox.native import kernels

_ACTIVATIONS = {"none": 0, "silu": 1, "gelu": 2}


def launch(
    kernel: str, values: Tensor, weight: Tensor, gate: Tensor | None, activation: str, *tensors: Tensor | None
) -> None:
    outputs, inputs, *window = weight.shape
    grid = values.shape[:3] if window else (1, 1, values.numel() // inputs)
    stencil = *grid, inputs, outputs, len(window), _ACTIVATIONS[activation]
    getattr(kernels(), kernel)(values, weight, gate, *stencil, *tensors, torch.get_num_threads())
