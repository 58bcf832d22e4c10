"""The matrix product behind every pass of dense, convolutional and local layers."""

from collections.abc import Callable
from typing import NamedTuple

from mptrain.kernels.contract import RATE, TILE_ROWS, TILE_VECTORS
from mptrain.kernels.tile import (
    load_tile,
    mask_tile,
    multiply_add,
    rectify,
    repeat_row,
    scale_onto,
    store_tile,
    tile_rows,
    transpose_square,
    zero_tile,
)
from mptrain.kernels.vector import splat
from mptrain.runtime.jit import Doubles, Floats, Ints, Longs, given, inline, kernel, prefetch
from mptrain.runtime.target import LANES

PANEL = TILE_VECTORS * LANES


class Epilogue(NamedTuple):
    """What a tile does with its sums before it stores them."""

    relu: bool
    masked: bool  # Whether `relu_mask` applies.
    relu_mask: Floats
    mask_rows: Ints
    descend: bool  # Whether c gains the sums times `factor`, instead of becoming them.
    factor: float


class Prefetch(NamedTuple):
    """Memory that is fetched meanwhile: where it starts, and how far each step and tile go on."""

    start: Floats
    per_step: int
    per_tile: int


class Operands(NamedTuple):
    """One block of steps of a product, as `gemm` hands it to its tiles. The names are `gemm`'s."""

    a: Floats
    a_rows: Ints
    a_steps: Ints
    b: Floats
    b_steps: Ints
    depth: int
    c: Floats
    c_rows: Ints
    columns: int
    accumulate: bool
    bias: Floats
    epilogue: Epilogue
    ahead: Prefetch


def _tiles(height: int, vectors: int) -> Callable[[int, int, Operands], None]:
    """A function that does the rows from `row` to `end` in tiles of one size."""

    @inline
    def run(row: int, end: int, op: Operands) -> None:
        epilogue = op.epilogue
        while row < end:
            tile = zero_tile(height, vectors)
            if op.accumulate:
                tile = load_tile(tile, tile_rows(tile, op.c, op.c_rows + row, end - row))
            elif given(op.bias):
                tile = repeat_row(tile, op.bias)
            sources = tile_rows(tile, op.a, op.a_rows + row, end - row)
            coming = op.ahead.start + row // height * op.ahead.per_tile
            for k in range(op.depth):
                tile = multiply_add(tile, sources, op.a_steps[k], op.b + op.b_steps[k])
                if vectors == TILE_VECTORS and height > 1:
                    prefetch(coming + k * op.ahead.per_step, 2)
            targets = tile_rows(tile, op.c, op.c_rows + row, end - row)
            if epilogue.relu:
                tile = rectify(tile, splat(0.0))
            if epilogue.masked:
                masks = tile_rows(tile, epilogue.relu_mask, epilogue.mask_rows + row, end - row)
                tile = mask_tile(tile, masks)
            if epilogue.descend:
                tile = scale_onto(tile, targets, splat(epilogue.factor))
            store_tile(tile, targets, op.columns)
            row += height

    return run


def _panel(vectors: int) -> Callable[[int, int, Operands], None]:
    """A function that does all rows of a panel that is up to `vectors` wide."""
    height = TILE_ROWS[vectors]
    tall = _tiles(height, vectors)
    single = _tiles(1, vectors)
    short = _tiles(4, vectors) if vectors > 1 else tall
    narrower = _panel(vectors - 1) if vectors > 1 else None

    @inline
    def run(rows: int, columns: int, operands: Operands) -> None:
        rest = rows % height
        whole = rows if rest > 4 or (vectors == 1 and rest > 1) else rows - rest
        tall(0, whole, operands)
        if rows - whole == 1:
            single(whole, rows, operands)
        elif vectors > 1:
            short(whole, rows, operands)

    if narrower is None:
        return run

    @inline
    def choose(rows: int, columns: int, operands: Operands) -> None:
        if columns > (vectors - 1) * LANES:
            run(rows, columns, operands)
        else:
            narrower(rows, columns, operands)

    return choose


_any_panel = _panel(TILE_VECTORS)


@kernel
def gemm(
    a: Floats,
    a_rows: Ints,
    a_steps: Ints,
    b: Floats,
    b_steps: Ints,
    c: Floats,
    c_rows: Ints,
    rows: int,
    depth: int,
    columns: int,
    block: int,
    accumulate: int,
    bias: Floats,
    relu: int,
    relu_mask: Floats,
    mask_rows: Ints,
    step: Doubles,
    lr_scale: float,
    depth_count: Longs,
    ahead: Floats,
    ahead_step: int,
    ahead_tile: int,
) -> None:
    """c[c_rows[i] + j] = Σ_k a[a_rows[i] + a_steps[k]] · b[b_steps[k] + j], one tile wide.

    Each sum runs in the order of k, whatever the tile or the `block` of steps that is kept in
    cache, so rows and columns can be cut anywhere without changing a bit.

    A sum starts from c if `accumulate`, else from `bias`. Then come `relu`, and zeros where
    `relu_mask` is not positive. With a `step`, c is weights and takes a step of SGD on the sums.
    `depth_count` overrides a depth that is known only while running. The memory at `ahead` is
    fetched meanwhile, `ahead_step` values for each step of a tile. The next tile goes on from
    there, or else `ahead_tile` values after this one began.
    """
    depth = depth_count[0] if given(depth_count) else depth
    factor = -step[RATE] * lr_scale if given(step) else 0.0
    first = 0
    while True:
        last = first + block >= depth or given(step)
        size = depth - first if last else block
        adds = accumulate != 0 or first > 0
        epilogue = Epilogue(
            relu=last and relu != 0,
            masked=last and given(relu_mask),
            relu_mask=relu_mask,
            mask_rows=mask_rows,
            descend=given(step),
            factor=factor,
        )
        operands = Operands(
            a=a,
            a_rows=a_rows,
            a_steps=a_steps + first,
            b=b,
            b_steps=b_steps + first,
            depth=size,
            c=c,
            c_rows=c_rows,
            columns=columns,
            accumulate=adds,
            bias=bias,
            epilogue=epilogue,
            ahead=Prefetch(ahead + first * PANEL, ahead_step, ahead_tile or size * ahead_step),
        )
        _any_panel(rows, columns, operands)
        if last:
            return
        first += block


@kernel
def transpose(
    source: Floats,
    source_at: Ints,
    source_pitch: int,
    target: Floats,
    target_at: Ints,
    target_pitch: int,
    count: int,
) -> None:
    """Transpose `count` squares of LANES rows, each from `source_at` to `target_at`."""
    for n in range(count):
        transpose_square(source + source_at[n], source_pitch, target + target_at[n], target_pitch)
