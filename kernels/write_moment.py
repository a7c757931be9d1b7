"""write's work on the small [d,m] moment: gate, projection and clipping, in one program a scene."""

import triton
import triton.language as tl
from pyvox.kernels.launch import kernel
from pyvox.kernels.write_tokens import load_tile, store_tile


@triton.jit
def _gated(
    moment: tl.tensor, gate: tl.tensor, row: tl.tensor, column: tl.tensor, D: tl.constexpr, M: tl.constexpr
) -> tl.tensor:
    return tl.load(gate + row, row < D, 0.0)[:, None] * load_tile(moment, row, column, D, M)


@triton.jit
def _unclipped(
    moment: tl.tensor,
    gate: tl.tensor,
    projection: tl.tensor,
    rate: tl.tensor,
    out: tl.tensor,
    upstream: tl.tensor,
    M: tl.constexpr,
    D: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_D: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tuple:
    """Store rate · projectionᵀ · diag(gate) · moment; return its norm and its product with `upstream`."""
    squares, overlap = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
    for top in range(0, D, TILE_D):
        for left in range(0, M, TILE_M):
            row, column = top + tl.arange(0, TILE_D), left + tl.arange(0, TILE_M)
            tile = tl.zeros((TILE_D, TILE_M), tl.float32)
            for first in range(0, D, TILE_D):
                inner = first + tl.arange(0, TILE_D)
                turned = tl.trans(load_tile(projection, inner, row, D, D))
                tile = tl.dot(turned, _gated(moment, gate, inner, column, D, M), tile, PRECISION)
            store_tile(out, row, column, D, M, rate * tile)
            wide = (rate * tile).to(tl.float64)  # So that squares cannot overflow.
            squares += tl.sum(wide * wide)
            if upstream is not None:
                overlap += tl.sum(wide * load_tile(upstream, row, column, D, M))
    tl.debug_barrier()
    return tl.sqrt(squares), overlap


@kernel("moment", "projection", "delta")
def finish(
    moment: tl.tensor,
    gate: tl.tensor,
    projection: tl.tensor,
    rate: tl.float32,
    max_norm: tl.float32,
    delta: tl.tensor,
    M: tl.constexpr,
    D: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_D: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    scene = tl.program_id(0).to(tl.int64)
    moment, gate, projection = moment + scene * D * M, gate + scene * D, projection + scene * D * D
    delta += scene * D * M
    norm, _ = _unclipped(moment, gate, projection, rate, delta, None, M, D, TILE_M, TILE_D, PRECISION)
    if norm > max_norm:
        for first in range(0, D * M, TILE_D * TILE_M):
            entry = first + tl.arange(0, TILE_D * TILE_M)
            tl.store(delta + entry, tl.load(delta + entry, entry < D * M) * (max_norm / norm), entry < D * M)


@kernel("moment", "projection", "d_delta", "scratch", "d_moment", "d_projection")
def unfinish(
    moment: tl.tensor,
    gate: tl.tensor,
    projection: tl.tensor,
    rate: tl.float32,
    max_norm: tl.float32,
    d_delta: tl.tensor,
    scratch: tl.tensor,
    d_moment: tl.tensor,
    d_gate: tl.tensor,
    d_projection: tl.tensor,
    M: tl.constexpr,
    D: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_D: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """The gradient of `finish`. `scratch` holds the unclipped result, and then rate times its gradient."""
    scene = tl.program_id(0).to(tl.int64)
    moment, gate, projection = moment + scene * D * M, gate + scene * D, projection + scene * D * D
    d_delta, scratch, d_moment = d_delta + scene * D * M, scratch + scene * D * M, d_moment + scene * D * M
    norm, overlap = _unclipped(
        moment, gate, projection, rate, scratch, d_delta, M, D, TILE_M, TILE_D, PRECISION
    )
    shrink = rate * tl.where(norm > max_norm, max_norm / norm, 1.0)
    along = tl.where(norm > max_norm, overlap / (norm * norm), 0.0)
    for first in range(0, D * M, TILE_D * TILE_M):
        entry = first + tl.arange(0, TILE_D * TILE_M)
        across = tl.load(d_delta + entry, entry < D * M) - along * tl.load(scratch + entry, entry < D * M)
        tl.store(scratch + entry, shrink * across, entry < D * M)
    tl.debug_barrier()

    for top in range(0, D, TILE_D):
        row = top + tl.arange(0, TILE_D)
        by_gate = tl.zeros((TILE_D,), tl.float32)
        for left in range(0, M, TILE_M):
            column = left + tl.arange(0, TILE_M)
            tile = tl.zeros((TILE_D, TILE_M), tl.float32)
            for first in range(0, D, TILE_D):
                inner = first + tl.arange(0, TILE_D)
                factor = load_tile(scratch, inner, column, D, M)
                tile = tl.dot(load_tile(projection, row, inner, D, D), factor, tile, PRECISION)
            store_tile(d_moment, row, column, D, M, tl.load(gate + row, row < D, 0.0)[:, None] * tile)
            by_gate += tl.sum(tile * load_tile(moment, row, column, D, M), 1)
        tl.store(d_gate + scene * D + row, by_gate, row < D)
        for left in range(0, D, TILE_M):
            other = left + tl.arange(0, TILE_M)
            part = tl.zeros((TILE_D, TILE_M), tl.float32)
            for first in range(0, M, TILE_M):
                shared = first + tl.arange(0, TILE_M)
                turned = tl.trans(load_tile(scratch, other, shared, D, M))
                part = tl.dot(_gated(moment, gate, row, shared, D, M), turned, part, PRECISION)
            store_tile(d_projection + scene * D * D, row, other, D, D, part)
