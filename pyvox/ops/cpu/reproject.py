import torch
from torch import Tensor

from pyvox.native import kernels
from pyvox.ops.calls import Views


def forward(views: Views, depth: Tensor, indices: Tensor | None) -> None:
    kernels().reproject(*views, depth, indices, torch.get_num_threads())
