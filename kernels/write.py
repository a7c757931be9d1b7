"""write's launchers."""

from typing import Any

import torch
from pyvox.kernels.launch import blocks, launch, power_of_two
from pyvox.kernels.write_moment import finish, unfinish
from pyvox.kernels.write_tokens import TOKENS, accumulate, distribute
from torch import Tensor

from pyvox.ops.calls import Tokens

BUSY_PROGRAMS = 768  # The tokens are split among about this many programs,
LEAST_SHARE = 256  # each of which takes at least this many.


def _tiling(call: Tokens) -> dict[str, Any]:
    # Larger tiles spill registers.
    tile_m, tile_d = min(max(power_of_two(call.inputs), 16), 32), min(max(power_of_two(call.outputs), 16), 64)
    # Three TF32 products reach float32's accuracy on matrix units. AMD's multiply float32 as it is.
    precision = "ieee" if torch.version.hip else "tf32x3"
    sizes = {"M": call.inputs, "D": call.outputs, "TILE_M": tile_m, "TILE_D": tile_d}
    # Pipelined, the loops would copy transposed operands four bytes at a time, and run out of registers.
    return {**sizes, "PRECISION": precision, "num_stages": 1}


def forward(call: Tokens, delta: Tensor, moment: Tensor) -> None:
    """`moment` [B,d,m] is targetsᵀ · diag(mask) · activations."""
    if not moment.numel():
        return
    tiling = _tiling(call)
    tiles = call.scenes * blocks(call.inputs, tiling["TILE_M"]) * blocks(call.outputs, tiling["TILE_D"])
    share = max(blocks(call.count, blocks(BUSY_PROGRAMS, tiles) * TOKENS.value) * TOKENS.value, LEAST_SHARE)
    splits = max(blocks(call.count, share), 1)
    parts = moment if splits == 1 else moment.new_empty((call.scenes, splits, call.outputs, call.inputs))
    launch(accumulate, tiles * splits, *call[:2], call.mask, parts, call.count, share, splits, **tiling)
    if splits > 1:
        torch.sum(parts, 1, out=moment.view(call.scenes, call.outputs, call.inputs))
    launch(finish, call.scenes, moment, call.gate, call.projection, call.rate, call.max_norm, delta, **tiling)


def backward(
    call: Tokens,
    moment: Tensor,
    d_delta: Tensor,
    d_activations: Tensor | None,
    d_targets: Tensor | None,
    d_gate: Tensor,
    d_projection: Tensor,
) -> None:
    tiling, scratch, d_moment = _tiling(call), torch.empty_like(moment), torch.empty_like(moment)
    inputs = moment, call.gate, call.projection, call.rate, call.max_norm, d_delta
    launch(unfinish, call.scenes, *inputs, scratch, d_moment, d_gate, d_projection, **tiling)
    if d_activations is not None or d_targets is not None:
        programs = call.scenes * blocks(call.count, TOKENS.value)
        launch(
            distribute,
            programs,
            *call[:2],
            call.mask,
            d_moment,
            d_activations,
            d_targets,
            call.count,
            **tiling,
        )
