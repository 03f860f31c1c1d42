"""The sums behind a tensor's deviation from its reference, in float64, one strip at a time."""

import math

import numpy as np

from tensortap.ops.jit.compiled import compiled, inlined_strictly
from tensortap.ops.jit.scan import STRIP
from tensortap.ops.jit.vectors import (
    LANES,
    Pointer,
    address,
    filled,
    greater,
    is_zero,
    lane_max,
    lane_min,
    lane_sum,
    lesser,
    load,
    load_part,
    multiply_add,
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
    signal = energy = product = noise = low = high = filled(0.0, _HALF)
    peak = trough = zeroed = zeros(reference, _HALF)
    for i in range(0, count, _HALF):
        if count - i >= _HALF:
            a, b = load(reference, i, _HALF), load(other, i, _HALF)
        else:
            a = load_part(address(reference, i), count - i, _HALF)
            b = load_part(address(other, i), count - i, _HALF)
        x, y = widened(a), widened(b)
        error = y - x
        signal, energy = multiply_add(x, x, signal), multiply_add(y, y, energy)
        product, noise = multiply_add(x, y, product), multiply_add(error, error, noise)
        low, high = lesser(low, error), greater(high, error)
        trough, peak = lesser(trough, a), greater(peak, a)
        zeroed += is_zero(b) * (1 - is_zero(a))
    sums[SIZE] += count
    total = lane_sum(noise)
    if not math.isfinite(total):
        _compare_non_finite(reference, other, count, sums)
        return
    sums[SIGNAL] += lane_sum(signal)
    sums[ENERGY] += lane_sum(energy)
    sums[PRODUCT] += lane_sum(product)
    sums[NOISE] += total
    sums[ZEROED] += lane_sum(zeroed)
    sums[ERROR] = max(sums[ERROR], lane_max(high), -lane_min(low))
    sums[PEAK] = max(sums[PEAK], lane_max(peak), -lane_min(trough))


@inlined_strictly
def _compare_non_finite(reference: Pointer, other: Pointer, count: int, sums: Pointer) -> None:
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
