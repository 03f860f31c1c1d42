"""A few filters times a panel of patches, in tiles of sums that stay in registers."""

from tensortap.ops.jit.compiled import called, inlined
from tensortap.ops.jit.vectors import (
    LANES,
    PAIR,
    Pointer,
    Vector,
    address,
    filled,
    lane_sum,
    load,
    load_part,
    prefetch,
    store,
    store_part,
    zeros,
)

TILE_FILTERS = 6  # times a pair of vectors is 12 registers of sums, out of at least 16
TERMS_AHEAD = 8  # so many more offsets must follow the last term's
_UNROLLED = 4

_Rows = tuple[Pointer, int, int]  # the first row, the distance to the next, and their count
_Terms = tuple[Pointer, Pointer, int]  # the scratch, the offsets into it, and their count


@called
def multiply(
    w: _Rows, terms: _Terms, columns: int, bias: Pointer, is_first: bool, out: _Rows
) -> None:
    """Add one pass of terms to a few filters' panel. The first pass starts from the bias."""
    for tile, left in enumerate(range(0, columns, PAIR)):
        width = min(PAIR, columns - left)
        # Each of the first three tiles fetches two of the filters that come next.
        upcoming = address(w[0], (TILE_FILTERS + 2 * min(tile, 2)) * w[1])
        if width > LANES:
            _add(_tile(w, terms, left, upcoming, PAIR), bias, is_first, out, left, width, PAIR)
        else:
            _add(_tile(w, terms, left, upcoming, LANES), bias, is_first, out, left, width, LANES)


@inlined
def multiply_one(
    w: _Rows, patch: Pointer, count: int, bias: Pointer, is_first: bool, out: _Rows, column: int
) -> None:
    """The same for a single column. Its vectors run along the terms."""
    whole = count - count % PAIR
    rest = load_part(address(patch, whole), count - whole, PAIR)
    for row in range(w[2]):
        weights, target = address(w[0], row * w[1]), address(out[0], row * out[1] + column)
        total = load_part(address(weights, whole), count - whole, PAIR) * rest
        for k in range(0, whole, PAIR):
            total += load(weights, k, PAIR) * load(patch, k, PAIR)
        target[0] = (bias[row] if is_first else target[0]) + lane_sum(total)


@inlined
def _tile(w: _Rows, terms: _Terms, left: int, upcoming: Pointer, lanes: int) -> tuple[Vector, ...]:
    """A short tile repeats its last filter."""
    w0, pitch, last = w[0], w[1], w[2] - 1
    w1, w2 = address(w0, min(1, last) * pitch), address(w0, min(2, last) * pitch)
    w3, w4 = address(w0, min(3, last) * pitch), address(w0, min(4, last) * pitch)
    filters = w0, w1, w2, w3, w4, address(w0, last * pitch)
    patches, offsets, count = address(terms[0], left), terms[1], terms[2]
    zero, unrolled = zeros(w0, lanes), count - count % _UNROLLED
    sums: tuple[Vector, ...] = zero, zero, zero, zero, zero, zero
    for start in range(0, unrolled, _UNROLLED):
        prefetch(upcoming, start)
        prefetch(upcoming, start + pitch)
        for k in range(start, start + _UNROLLED):
            prefetch(patches, offsets[k + TERMS_AHEAD])
            sums = _with_term(sums, filters, k, load(patches, offsets[k], lanes))
    for k in range(unrolled, count):
        sums = _with_term(sums, filters, k, load(patches, offsets[k], lanes))
    return sums


@inlined
def _with_term(
    sums: tuple[Vector, ...], w: tuple[Pointer, ...], k: int, x: Vector
) -> tuple[Vector, ...]:
    return (
        sums[0] + w[0][k] * x,
        sums[1] + w[1][k] * x,
        sums[2] + w[2][k] * x,
        sums[3] + w[3][k] * x,
        sums[4] + w[4][k] * x,
        sums[5] + w[5][k] * x,
    )


@inlined
def _add(
    sums: tuple[Vector, ...],
    bias: Pointer,
    is_first: bool,
    out: _Rows,
    left: int,
    width: int,
    lanes: int,
) -> None:
    for row in range(TILE_FILTERS):  # a fixed count, so that the sums stay in registers
        if row < out[2]:
            target = address(out[0], row * out[1] + left)
            if width == lanes:
                before = filled(bias[row], lanes) if is_first else load(target, 0, lanes)
                store(target, 0, before + sums[row])
            else:
                before = filled(bias[row], lanes) if is_first else load_part(target, width, lanes)
                store_part(target, width, before + sums[row])
