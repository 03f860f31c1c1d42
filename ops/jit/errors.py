"""The sums behind a tensor's deviation from its reference, in float64, one strip at a time."""

import math

import numpy as np

from tensortap.ops.jit.compiled import compiled, inlined_strictly
from tensortap.ops.jit.scan import STRIP
from tensortap.ops.jit.vectors import (
    LANES,
    Pointer,
    Vector,
    address,
    filled,
    greater,
    lane_max,
    lane_sum,
    load,
    magnitude,
    multiply_add,
    only_second_zero,
    widened,
    zeros,
)
from tensortap.ops.tensors import Array

# The places in a row of sums, which starts as zeros.
SIZE, SIGNAL, ENERGY, PRODUCT, NOISE, ERROR, PEAK, ZEROED, NAN, INF, TURNED, ERRORS = range(12)

_HALF = LANES // 2


@compiled
def compare(reference: Array, other: Array, sums: Array) -> None:
    """Of float32 or float64 values."""
    for start in range(0, reference.size, STRIP):
        count = min(STRIP, reference.size - start)
        compare_strip(address(reference, start), address(other, start), count, address(sums, 0))


@inlined_strictly
def compare_strip(reference: Pointer, other: Pointer, count: int, sums: Pointer) -> None:
    nothing, zeroed = filled(0.0, _HALF), zeros(reference, LANES)
    lower: tuple[Vector, ...] = nothing, nothing, nothing, nothing, nothing
    upper = lower
    peak, in_vectors = zeroed, count // LANES * LANES
    for i in range(0, in_vectors, LANES):
        # In halves: of a whole vector, LLVM gathers the upper half again one value at a time.
        lower = _with_errors(lower, load(reference, i, _HALF), load(other, i, _HALF))
        j = i + _HALF
        upper = _with_errors(upper, load(reference, j, _HALF), load(other, j, _HALF))
        x, y = load(reference, i, LANES), load(other, i, LANES)
        peak, zeroed = greater(peak, magnitude(x)), zeroed + only_second_zero(x, y)
    noise = lane_sum(lower[3] + upper[3])
    sums[SIZE] += count
    if not math.isfinite(noise):
        in_vectors = 0
    else:
        sums[SIGNAL] += lane_sum(lower[0] + upper[0])
        sums[ENERGY] += lane_sum(lower[1] + upper[1])
        sums[PRODUCT] += lane_sum(lower[2] + upper[2])
        sums[NOISE] += noise
        sums[ZEROED] += lane_sum(zeroed)
        sums[ERROR] = max(sums[ERROR], lane_max(greater(lower[4], upper[4])))
        sums[PEAK] = max(sums[PEAK], lane_max(peak))
    _one_by_one(
        address(reference, in_vectors), address(other, in_vectors), count - in_vectors, sums
    )


@inlined_strictly
def _with_errors(sums: tuple[Vector, ...], reference: Vector, other: Vector) -> tuple[Vector, ...]:
    x, y = widened(reference), widened(other)
    error = y - x
    return (
        multiply_add(x, x, sums[0]),
        multiply_add(y, y, sums[1]),
        multiply_add(x, y, sums[2]),
        multiply_add(error, error, sums[3]),
        greater(sums[4], magnitude(error)),
    )


@inlined_strictly
def _one_by_one(reference: Pointer, other: Pointer, count: int, sums: Pointer) -> None:
    """For the end of a strip, and for all of one that has a NaN or an infinity."""
    signal = energy = product = noise = 0.0
    error, peak, zeroed, nan, inf, turned = sums[ERROR], sums[PEAK], 0, 0, 0, 0
    for i in range(count):
        x, y = np.float64(reference[i]), np.float64(other[i])
        if math.isfinite(x):
            peak = max(peak, abs(x))
        if math.isnan(y):
            nan += not math.isnan(x)
        elif math.isinf(y):
            inf += int(x != y)
        elif not math.isfinite(x):
            turned += 1
        else:
            signal, energy = signal + float(x * x), energy + float(y * y)
            product, noise = product + float(x * y), noise + float((y - x) * (y - x))
            error = max(error, abs(y - x))
            zeroed += int(y == 0 and x != 0)
    sums[SIGNAL] += signal
    sums[ENERGY] += energy
    sums[PRODUCT] += product
    sums[NOISE] += noise
    sums[ZEROED] += zeroed
    sums[NAN] += nan
    sums[INF] += inf
    sums[TURNED] += turned
    sums[ERROR], sums[PEAK] = error, peak
