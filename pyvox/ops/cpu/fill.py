import torch
from torch import Tensor

from pyvox.native import kernels


def forward(values: Tensor, known: Tensor | None, intrinsics: Tensor | None, filled: Tensor) -> Tensor:
    """Depth [...,H,W] comes with `intrinsics`; other values [...,C,H,W] come with `known`."""
    if not values.numel():
        return filled
    values = values.contiguous()
    known = None if known is None else known.contiguous()
    intrinsics = None if intrinsics is None else intrinsics.double().contiguous()
    channels, (height, width) = 1 if known is None else values.shape[-3], values.shape[-2:]
    sizes = values.numel() // (channels * height * width), channels, height, width
    tensors = values, known, intrinsics, filled
    if kernels().fill(*tensors, values.dtype == torch.float64, *sizes, torch.get_num_threads()) < 0:
        raise RuntimeError("fill did not converge")
    return filled
