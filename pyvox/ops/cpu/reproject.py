import torch
from torch import Tensor

from pyvox.native import kernels
from pyvox.ops.calls import Views


def forward(views: Views, depth: Tensor) -> None:
    kernels().reproject(*views, depth, torch.get_num_threads())
