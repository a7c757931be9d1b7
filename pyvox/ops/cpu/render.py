import torch
from torch import Tensor

from pyvox.native import kernels
from pyvox.ops.calls import March

_ACTIVATIONS = {"softplus": 0, "relu": 1, "exp": 2}


def _launch(kernel: str, call: March, *tensors: Tensor | None) -> None:
    density, color = call.density.float(), None if call.color is None else call.color.float()
    inputs = density, color, call.bounds, call.origins, call.directions, call.limits
    sizes = call.scenes, call.channels, *density.shape[-3:], call.rays, call.samples
    options = _ACTIVATIONS[call.activation], call.density_scale, call.padding == "zeros"
    getattr(kernels(), kernel)(*inputs, *sizes, *options, *tensors, torch.get_num_threads())


def forward(call: March, color: Tensor, depth: Tensor, opacity: Tensor, band: Tensor | None) -> None:
    _launch("render_forward", call, color, depth, opacity, band)


def backward(
    call: March,
    d_color: Tensor | None,
    d_depth: Tensor | None,
    d_opacity: Tensor | None,
    d_band: Tensor | None,
    d_density: Tensor | None,
    d_grid_color: Tensor | None,
    d_clipped: Tensor | None,
) -> None:
    """`d_clipped` [B,R,8] is by the four results of pyvox.reference.render.clip_rays, and 0 for a miss."""
    _launch("render_backward", call, d_color, d_depth, d_opacity, d_band, d_density, d_grid_color, d_clipped)
