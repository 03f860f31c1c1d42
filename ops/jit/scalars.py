"""Functions of one float32 value. Unlike the C library's, these let a loop vectorise."""

import math

import ml_dtypes
import numpy as np

from tensortap.ops.jit.compiled import inlined
from tensortap.ops.tensors import BFLOAT16, FLOAT32

FP16_MAX = np.float32(np.finfo(np.float16).max)
BF16_MAX = np.float32(ml_dtypes.finfo(BFLOAT16).max)
_ZERO, _ONE = np.float32(0), np.float32(1)


@inlined
def to_fp16(value: np.float32, overflow: np.float32) -> np.float32:
    # Adding 2**13 times a value's own power of two pushes out the 13 bits that fp16 lacks, and the
    # adder rounds them to nearest even. Holding that power at 2**-14 gives the subnormals.
    size = np.abs(value)
    exponent = np.int32(np.float32(size).view(np.int32) & 0x7F800000)
    exponent = min(max(exponent, np.int32(113 << 23)), np.int32(143 << 23))
    pusher = np.int32(exponent + (13 << 23)).view(np.float32)
    size = (size + pusher) - pusher
    return np.float32(np.copysign(overflow if size > FP16_MAX else size, value))


@inlined
def to_bf16(value: np.float32, overflow: np.float32) -> np.float32:
    bits = np.float32(value).view(np.uint32)
    rounded = np.uint32((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).view(np.float32)
    if np.abs(rounded) > BF16_MAX:
        rounded = np.copysign(overflow, value)
    return value if np.isnan(value) else rounded


@inlined
def to_tf32(value: np.float32) -> np.float32:
    """fp16's digits with float32's range."""
    bits = np.float32(value).view(np.uint32)
    rounded = np.uint32((bits + 0xFFF + ((bits >> 13) & 1)) & 0xFFFFE000).view(np.float32)
    return rounded if np.isfinite(rounded) and np.isfinite(value) else value


_EXP_SERIES = np.array([1 / math.factorial(n) for n in range(7, -1, -1)], FLOAT32)
_EXP_VANISHES = np.float32(-104)  # below this, exp rounds to 0
_LOG2_E = np.float32(1 / math.log(2))
# ln 2 in two parts. The first is short, so that its product with an exponent is exact.
_LN2_HIGH = np.float32(355 / 512)
_LN2_LOW = np.float32(math.log(2) - 355 / 512)
_HEADROOM = 64  # keeps 2**n a normal number down to the smallest subnormal result
_UNDO_HEADROOM = np.float32(2.0**-_HEADROOM)


@inlined
def exp_of_negative(value: np.float32) -> np.float32:
    """As 2**n * exp(r), with a small r."""
    vanishes = value < _EXP_VANISHES
    x = _ZERO if vanishes else value
    n = np.rint(x * _LOG2_E)
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = _EXP_SERIES[0]
    for power in range(1, _EXP_SERIES.size):
        series = series * r + _EXP_SERIES[power]
    # Adding 2**23 leaves the biased exponent in the lowest bits, with no conversion.
    biased = np.float32(n + np.float32(2**23 + 127 + _HEADROOM)).view(np.int32)
    scaled = series * np.int32(biased << 23).view(np.float32) * _UNDO_HEADROOM
    return _ZERO if vanishes else np.float32(scaled)


@inlined
def sigmoid(x: np.float32) -> np.float32:
    small = exp_of_negative(-np.abs(x))
    return (small if x < 0 else _ONE) / (_ONE + small)


# A minimax fit of erf(x) / x as a ratio of polynomials in x**2 on [0, 4], good to 2.5e-8.
_ERF_NUMERATOR = np.array(
    [1.98679473e-06, 0.000284563467, 0.00388325075, 0.0531014594, 0.193542933, 1.12837914], FLOAT32
)
_ERF_DENOMINATOR = np.array(
    [3.74201749e-05, 0.00118554784, 0.0152070657, 0.115349115, 0.504855515, 1.0], FLOAT32
)
_ERF_SATURATES = np.float32(3.92)  # from here on, erf rounds to 1


@inlined
def erf(x: np.float32) -> np.float32:
    above, below = _ERF_NUMERATOR[0], _ERF_DENOMINATOR[0]
    for power in range(1, _ERF_NUMERATOR.size):
        above = above * (x * x) + _ERF_NUMERATOR[power]
        below = below * (x * x) + _ERF_DENOMINATOR[power]
    y = x * above / below
    saturated = np.abs(x) > _ERF_SATURATES or np.abs(y) > _ONE
    return np.float32(np.copysign(_ONE, x) if saturated else y)
