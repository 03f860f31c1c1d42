"""Paddle-Lite's three figures, with the range and the non-finite counts, as a mergeable record."""

import functools
import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tensortap.ops.buffers import contiguous
from tensortap.ops.compiled import compiled, compiled_sum, readonly
from tensortap.ops.tensors import FLOAT32, Array, DType

GROWTH_EPSILON = 1e-5


class Statistics(NamedTuple):
    """Of a run of the flattened tensor. NaN and infinity propagate, as in the device's log.

    `minimum` and `maximum` are of the finite values. The two end values keep their own type,
    because Paddle-Lite subtracts neighbours in it. `at_limits` counts the smallest and largest
    codes of a quantized tensor.
    """

    size: int = 0
    total: float = 0.0
    m2: float = 0.0
    growth: float = 0.0
    first: np.floating = np.float32(0)
    last: np.floating = np.float32(0)
    minimum: float = math.inf
    maximum: float = -math.inf
    nan: int = 0
    inf: int = 0
    at_limits: int = 0

    @classmethod
    def of(cls, block: Array) -> "Statistics":
        if not block.size:
            return cls()
        if block.dtype == FLOAT32:
            return cls._of_floats(readonly(block).ravel(), np.int32, np.uint32)
        found = cls._of_floats(readonly(contiguous(block, np.float64)).ravel(), np.int64, np.uint64)
        if block.dtype.kind in "iu":  # float64 cannot hold every 64-bit integer
            found = found._replace(minimum=block.min().item(), maximum=block.max().item())
        return found._replace(at_limits=_at_limits(block))

    @classmethod
    def _of_floats(cls, values: Array, signed: type, unsigned: type) -> "Statistics":
        scanned = _scan(values, values.view(signed), values.view(unsigned))
        total, m2, growth, low, high, nan, inf = scanned
        return cls(values.size, total, m2, growth, values[0], values[-1], low, high, nan, inf)

    def merge(self, following: "Statistics") -> "Statistics":
        if not (self.size and following.size):
            return self if self.size else following
        size, shift = self.size + following.size, following.mean - self.mean
        with np.errstate(all="ignore"):
            step = np.float64(following.first - self.last) / (float(self.last) + GROWTH_EPSILON)
        return Statistics(
            size,
            self.total + following.total,
            self.m2 + following.m2 + shift * shift * self.size * following.size / size,
            self.growth + float(step) + following.growth,
            self.first,
            following.last,
            min(self.minimum, following.minimum),
            max(self.maximum, following.maximum),
            self.nan + following.nan,
            self.inf + following.inf,
            self.at_limits + following.at_limits,
        )

    @property
    def mean(self) -> float:
        return self.total / self.size if self.size else math.nan

    @property
    def std(self) -> float:
        return math.sqrt(self.m2 / self.size) if self.size else math.nan

    @property
    def ave_grow_rate(self) -> float:
        return self.growth / self.size if self.size else math.nan

    @property
    def finite_range(self) -> tuple[float, float]:
        return (
            (self.minimum, self.maximum) if self.minimum <= self.maximum else (math.nan, math.nan)
        )


@functools.cache
def is_quantized(dtype: DType) -> bool:
    """True of the integer types in which quantized models hold their tensors."""
    return "int" in dtype.name and dtype.itemsize <= 2


def _at_limits(block: Array) -> int:
    if not is_quantized(block.dtype):
        return 0
    limits = ml_dtypes.iinfo(block.dtype)
    return int(np.count_nonzero(block == limits.min) + np.count_nonzero(block == limits.max))


@compiled_sum
def _scan(
    values: Array, signed: Array, unsigned: Array
) -> tuple[float, float, float, float, float, int, int]:
    """The sum, the squared deviations and the growth; the finite range, and the two counts.

    Floats are ordered as their bits are, backwards below zero, with NaN and infinity outermost.
    Integer minima vectorise, which those of floats do not while NaN must be respected.
    """
    # Deviations from the first value, not from 0, keep the spread of a tensor with a large mean.
    origin = np.float64(values[0]) if np.isfinite(values[0]) else 0.0
    offset = values[0] - origin
    squares, growth = offset * offset, 0.0
    low, high, outermost = signed[0], signed[0], unsigned[0]
    for i in range(1, values.size):
        deviation = values[i] - origin
        offset += deviation
        squares += deviation * deviation
        growth += np.float64(values[i] - values[i - 1]) / (values[i - 1] + GROWTH_EPSILON)
        low, high = min(low, signed[i]), max(high, signed[i])
        outermost = max(outermost, unsigned[i])
    ends = np.empty(3, signed.dtype)
    ends[0], ends[1], ends[2] = low, high, outermost
    m2 = squares - offset * offset / values.size
    extremes, nan, inf = ends.view(values.dtype), 0, 0  # both ends of the range are among these
    if not np.isfinite(extremes).all():
        nan, inf = _count_non_finite(values)
        if nan + inf < values.size:
            _find_finite_ends(values, signed, unsigned, ends)
    least, most = (extremes.min(), extremes.max()) if nan + inf < values.size else (np.inf, -np.inf)
    return origin * values.size + offset, 0.0 if m2 < 0 else m2, growth, least, most, nan, inf


@compiled
def _count_non_finite(values: Array) -> tuple[int, int]:
    nan = inf = 0
    for i in range(values.size):
        nan += values[i] != values[i]
        inf += np.isinf(values[i])
    return nan, inf


@compiled
def _find_finite_ends(values: Array, signed: Array, unsigned: Array, ends: Array) -> None:
    """As `_scan` does, with the first finite value standing in for those that are not."""
    first = 0
    while not np.isfinite(values[first]):
        first += 1
    stand_in, unsigned_stand_in = signed[first], unsigned[first]
    low, high, outermost = stand_in, stand_in, unsigned_stand_in
    for i in range(values.size):
        finite, bits, unsigned_bits = np.isfinite(values[i]), signed[i], unsigned[i]
        bits = bits if finite else stand_in
        low, high = min(low, bits), max(high, bits)
        outermost = max(outermost, unsigned_bits if finite else unsigned_stand_in)
    ends[0], ends[1], ends[2] = low, high, outermost
