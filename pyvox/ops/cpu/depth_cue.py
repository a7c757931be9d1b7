import torch
from torch import Tensor

from pyvox.native import kernels
from pyvox.ops.calls import Views


def forward(depth: Tensor, views: Views, sigma: Tensor, cue: Tensor, slope: Tensor | None) -> None:
    """`sigma` is [B]. `slope` [B,N,3] is the derivative of `cue` by it."""
    kernels().depth_cue(*views, depth, sigma, cue, slope, torch.get_num_threads())


def backward(slope: Tensor, d_cue: Tensor, d_sigma: Tensor) -> None:
    size = 3 * slope.shape[-2]
    kernels().depth_cue_backward(slope, d_cue, d_sigma.numel(), size, d_sigma, torch.get_num_threads())
