"""write's passes over the tokens, which read each input once."""

import triton
import triton.language as tl
from pyvox.kernels.launch import kernel, locate

TOKENS = tl.constexpr(64)


@triton.jit
def load_tile(
    matrix: tl.tensor, row: tl.tensor, column: tl.tensor, rows: tl.tensor, COLUMNS: tl.constexpr
) -> tl.tensor:
    inside = (row[:, None] < rows) & (column[None, :] < COLUMNS)
    return tl.load(matrix + row[:, None] * COLUMNS + column[None, :], inside, 0.0).to(tl.float32)


@triton.jit
def store_tile(
    matrix: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    COLUMNS: tl.constexpr,
    tile: tl.tensor,
) -> None:
    inside = (row[:, None] < rows) & (column[None, :] < COLUMNS)
    tl.store(matrix + row[:, None] * COLUMNS + column[None, :], tile, inside)


@triton.jit
def _load_kept(tokens: tl.tensor, weight: tl.tensor, column: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """A token without weight is not read, so it may be NaN."""
    pointers = tokens + tl.arange(0, TOKENS)[:, None] * COLUMNS + column[None, :]
    return tl.load(pointers, (weight != 0) & (column[None, :] < COLUMNS), 0.0).to(tl.float32)


@kernel("activations", "targets", "parts")
def accumulate(
    activations: tl.tensor,
    targets: tl.tensor,
    mask: tl.tensor,
    parts: tl.tensor,
    count: tl.int64,
    share: tl.int32,
    splits: tl.int32,
    M: tl.constexpr,
    D: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_D: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """`parts` [B,splits,d,m]: each is the moment of its `share` of the tokens."""
    ACROSS: tl.constexpr = (M + TILE_M - 1) // TILE_M
    TILES: tl.constexpr = ACROSS * ((D + TILE_D - 1) // TILE_D)
    part, tile = (tl.program_id(0) // TILES).to(tl.int64), tl.program_id(0) % TILES
    row, column = (
        tile // ACROSS * TILE_D + tl.arange(0, TILE_D),
        tile % ACROSS * TILE_M + tl.arange(0, TILE_M),
    )
    skipped = part % splits * share
    first, length = part // splits * count + skipped, tl.minimum(count - skipped, share).to(tl.int32)
    moment = tl.zeros((TILE_D, TILE_M), tl.float32)
    token = tl.arange(0, TOKENS)
    upcoming = tl.load(mask + first + token, token < length, 0)  # Read a turn early: the loads wait for it.
    for done in range(0, length, TOKENS):
        weight, base = upcoming.to(tl.float32)[:, None], first + done
        upcoming = tl.load(mask + base + TOKENS + token, token < length - done - TOKENS, 0)
        left = _load_kept(targets + base * D, weight, row, D)
        right = weight * _load_kept(activations + base * M, weight, column, M)
        moment = tl.dot(tl.trans(left), right, moment, PRECISION)
    store_tile(parts + part * D * M, row, column, D, M, moment)


@triton.jit
def _times_moment(
    source: tl.tensor,
    d_moment: tl.tensor,
    out: tl.tensor,
    weight: tl.tensor,
    length: tl.tensor,
    INNER: tl.constexpr,
    OUTER: tl.constexpr,
    TILE_INNER: tl.constexpr,
    TILE_OUTER: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    token = tl.arange(0, TOKENS)
    for first_column in range(0, OUTER, TILE_OUTER):
        column = first_column + tl.arange(0, TILE_OUTER)
        total = tl.zeros((TOKENS, TILE_OUTER), tl.float32)
        for first_inner in range(0, INNER, TILE_INNER):
            inner = first_inner + tl.arange(0, TILE_INNER)
            if TRANSPOSED:
                factor = tl.trans(load_tile(d_moment, column, inner, OUTER, INNER))
            else:
                factor = load_tile(d_moment, inner, column, INNER, OUTER)
            total = tl.dot(load_tile(source, token, inner, length, INNER), factor, total, PRECISION)
        store_tile(out, token, column, length, OUTER, tl.where(weight != 0, weight * total, 0.0))


@kernel("activations", "targets", "d_moment", "d_activations", "d_targets")
def distribute(
    activations: tl.tensor,
    targets: tl.tensor,
    mask: tl.tensor,
    d_moment: tl.tensor,
    d_activations: tl.tensor,
    d_targets: tl.tensor,
    count: tl.int64,
    M: tl.constexpr,
    D: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_D: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    scene, skipped = locate(count, TOKENS)
    first, length = scene * count + skipped, tl.minimum(count - skipped, TOKENS).to(tl.int32)
    token, d_moment = tl.arange(0, TOKENS), d_moment + scene * D * M
    weight = tl.load(mask + first + token, token < length, 0).to(tl.float32)[:, None]
    if d_activations is not None:
        source, out = targets + first * D, d_activations + first * M
        _times_moment(source, d_moment, out, weight, length, D, M, TILE_D, TILE_M, False, PRECISION)
    if d_targets is not None:
        source, out = activations + first * M, d_targets + first * D
        _times_moment(source, d_moment, out, weight, length, M, D, TILE_M, TILE_D, True, PRECISION)
