"""The sums behind a tensor's statistics, taken in float64 over one strip of it at a time."""

import numpy as np

from tensortap.ops.jit.compiled import compiled, inlined_strictly
from tensortap.ops.jit.vectors import (
    LANES,
    PAIR,
    Pointer,
    Vector,
    address,
    filled,
    greater,
    lane_max,
    lane_min,
    lane_sum,
    lesser,
    load,
    multiply_add,
    prefetch,
    store,
    widened,
)
from tensortap.ops.tensors import Array

GROWTH_EPSILON = 1e-5
STRIP = 2048  # a few strips fit in the first-level cache

# The places in a row of sums. TOTAL and SQUARES are of deviations from ORIGIN until `finish`.
SIZE, TOTAL, SQUARES, GROWTH, FIRST, LAST, LOW, HIGH, NAN, INF, ORIGIN, SUMS = range(12)

_HALF = LANES // 2


@compiled
def scan(values: Array, sums: Array) -> None:
    """Of float64 values. The strip machine scans those of float32."""
    rises, row = np.empty(STRIP + 1), address(sums, 0)
    for start in range(0, values.size, STRIP):
        count = min(STRIP, values.size - start)
        strip, upcoming = address(values, start), address(values, start + STRIP)
        scan_strip(strip, count, start == 0, False, address(rises, 0), row, upcoming)
    finish(row, values.size)


@inlined_strictly
def finish(sums: Pointer, size: int) -> None:
    """Leave the plain sum in TOTAL, and the squared deviations from the mean in SQUARES."""
    squares = sums[SQUARES] - sums[TOTAL] * sums[TOTAL] / size
    sums[SQUARES] = 0.0 if squares < 0 else squares
    sums[SIZE], sums[TOTAL] = size, sums[TOTAL] + sums[ORIGIN] * size


@inlined_strictly
def scan_strip(
    x: Pointer,
    count: int,
    is_first: bool,
    narrow: bool,
    rises: Pointer,
    sums: Pointer,
    upcoming: Pointer,
) -> None:
    """Memory is idle while this computes, so it fetches the strip at `upcoming` meanwhile."""
    low, high = _take_rises(x, count, rises)
    if is_first:
        sums[TOTAL] = sums[SQUARES] = sums[GROWTH] = sums[NAN] = sums[INF] = 0
        sums[FIRST], sums[LOW], sums[HIGH] = x[0], np.inf, -np.inf
        # Deviations from the first value keep a small spread beside a large mean. 0 is quicker.
        is_far = np.isfinite(x[0]) and not abs(x[0]) <= high - low < np.inf
        sums[ORIGIN] = x[0] if is_far else 0
    else:
        rises[count] = sums[LAST]  # in the tensor's own type, in which neighbours are subtracted
        sums[GROWTH] += (x[0] - rises[count]) / (sums[LAST] + GROWTH_EPSILON)
    sums[LAST] = x[count - 1]
    if not np.isfinite(_add_sums(x, count, narrow, rises, sums, upcoming)):
        low, high = _count_non_finite(x, count, sums)
    sums[LOW], sums[HIGH] = min(sums[LOW], low), max(sums[HIGH], high)


@inlined_strictly
def _take_rises(x: Pointer, count: int, rises: Pointer) -> tuple[float, float]:
    """Write each value's step to the next. Returns the range, which holds if all are finite."""
    rises[count - 1] = 0
    low = high = filled(x[0], PAIR)
    if count > PAIR:
        for start in range(0, count - 1, PAIR):
            i = min(start, count - 1 - PAIR)  # the last vector overlaps the one before it
            following = load(x, i + 1, PAIR)
            store(rises, i, following - load(x, i, PAIR))
            low, high = lesser(low, following), greater(high, following)
    else:
        for i in range(count - 1):
            rises[i] = x[i + 1] - x[i]
            low, high = lesser(low, x[i + 1]), greater(high, x[i + 1])
    return lane_min(low), lane_max(high)


@inlined_strictly
def _add_sums(
    x: Pointer, count: int, narrow: bool, rises: Pointer, sums: Pointer, upcoming: Pointer
) -> float:
    """Returns the strip's own sum of squares."""
    origin = sums[ORIGIN]
    growths = filled(0.0, _HALF)
    lower = upper = growths, growths
    # The last value's rise of 0 adds nothing, unless it is over a divisor of 0 or a non-finite one.
    in_vectors = (count - (not (narrow and np.isfinite(x[count - 1])))) // LANES * LANES
    for i in range(0, in_vectors, LANES):
        prefetch(upcoming, i)
        # In halves: of a whole vector, LLVM gathers the upper half again one value at a time.
        p, q = _wide_half(x, i), _wide_half(x, i + _HALF)
        lower, upper = _with_moments(lower, p, origin), _with_moments(upper, q, origin)
        a, b = _wide_half(rises, i), p + GROWTH_EPSILON
        c, d = _wide_half(rises, i + _HALF), q + GROWTH_EPSILON
        # Division is the slowest step. No product of two float32 values overflows a float64.
        growths += multiply_add(a, d, c * b) / (b * d) if narrow else a / b + c / d
    total, square = lane_sum(lower[0] + upper[0]), lane_sum(lower[1] + upper[1])
    growth = lane_sum(growths)
    for i in range(in_vectors, count):
        total += x[i] - origin
        square += (x[i] - origin) * (x[i] - origin)
        growth += rises[i] / (x[i] + GROWTH_EPSILON) if i < count - 1 else 0.0
    sums[TOTAL] += total
    sums[SQUARES] += square
    sums[GROWTH] += growth
    return float(square)


@inlined_strictly
def _wide_half(x: Pointer, i: int) -> Vector:
    return widened(load(x, i, _HALF))


@inlined_strictly
def _with_moments(sums: tuple[Vector, Vector], x: Vector, origin: float) -> tuple[Vector, Vector]:
    deviations = x - origin if origin else x
    return sums[0] + deviations, multiply_add(deviations, deviations, sums[1])


@inlined_strictly
def _count_non_finite(x: Pointer, count: int, sums: Pointer) -> tuple[float, float]:
    """Returns the range of the finite values."""
    nan = inf = np.int32(0)
    for i in range(count):
        nan, inf = np.int32(nan + np.isnan(x[i])), np.int32(inf + np.isinf(x[i]))
    sums[NAN] += nan
    sums[INF] += inf
    if nan + inf == count:
        return np.inf, -np.inf
    finite = 0
    while not np.isfinite(x[finite]):
        finite += 1
    low = high = filled(x[finite], PAIR)
    in_vectors = count // PAIR * PAIR
    for i in range(0, in_vectors, PAIR):
        low, high = _widen_range(load(x, i, PAIR), low, high)
    for i in range(in_vectors, count):
        low, high = _widen_range(filled(x[i], PAIR), low, high)
    return lane_min(low), lane_max(high)


@inlined_strictly
def _widen_range(values: Vector, low: Vector, high: Vector) -> tuple[Vector, Vector]:
    values = values + values * 0  # infinity becomes NaN, which never wins
    return lesser(values, low), greater(values, high)
