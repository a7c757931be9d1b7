import torch
from torch import Tensor

from pyvox.native import kernels
from pyvox.ops.calls import Views
from pyvox.ops.cpu import geometry


def forward(views: Views, depth: Tensor) -> None:
    kernels().reproject(*geometry(views), depth.data_ptr(), torch.get_num_threads())
