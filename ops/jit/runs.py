"""Short runs of values. The checks before a loop that Numba has vectorised would outweigh them."""

from tensortap.ops.jit.compiled import inlined, shared
from tensortap.ops.jit.vectors import (
    LANES,
    PAIR,
    Pointer,
    even_lanes,
    load,
    store,
)


@shared
def run_inside(shift: int, stride: int, count: int, length: int) -> tuple[int, int]:
    """The span of those i below `count` for which `shift + i * stride` is an index of `length`."""
    return max(0, -(shift // stride)), min(count, (length - 1 - shift) // stride + 1)


@inlined
def copy_run(source: Pointer, stride: int, count: int, target: Pointer) -> None:
    """Copy `count` values that lie `stride` apart. The last vector overlaps the one before it."""
    if stride == 1 and count >= LANES:
        for i in range(0, count - LANES, LANES):
            store(target, i, load(source, i, LANES))
        store(target, count - LANES, load(source, count - LANES, LANES))
    elif stride == 2 and count > LANES:
        last = count - 1 - LANES  # a pair of vectors would reach past the last value
        for i in range(0, last, LANES):
            store(target, i, even_lanes(load(source, 2 * i, PAIR)))
        store(target, last, even_lanes(load(source, 2 * last, PAIR)))
        target[count - 1] = source[2 * count - 2]
    else:
        for i in range(count):
            target[i] = source[i * stride]
