import torch
from torch import Tensor

from pyvox.native import kernels
from pyvox.ops.calls import Views
from pyvox.ops.cpu import address, geometry


def forward(depth: Tensor, views: Views, sigma: Tensor, cue: Tensor, slope: Tensor | None) -> None:
    """`sigma` is [B]. `slope` [B,N,3] is the derivative of `cue` by it."""
    kernels().depth_cue(*geometry(views), *map(address, (depth, sigma, cue, slope)), torch.get_num_threads())
