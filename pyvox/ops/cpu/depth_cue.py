import torch
from torch import Tensor

from pyvox.native import kernels
from pyvox.ops.calls import Views


def forward(depth: Tensor, views: Views, sigma: Tensor, cue: Tensor, slope: Tensor | None) -> None:
    """`sigma` is [B]. `slope` [B,N,3] is the derivative of `cue` by it."""
    kernels().depth_cue(*views, depth, sigma, cue, slope, torch.get_num_threads())
