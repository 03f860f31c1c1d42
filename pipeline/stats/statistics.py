"""Paddle-Lite's three statistics, with the range and non-finite counts, as a mergeable record."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tensortap.ops.buffers import contiguous
from tensortap.ops.jit.compiled import readonly
from tensortap.ops.jit.scan import GROWTH_EPSILON, SUMS, scan
from tensortap.ops.pointwise.assembly import sums_of
from tensortap.ops.tensors import FLOAT32, Array, DType


class Statistics(NamedTuple):
    """Of a run of the flattened tensor. NaN and infinity propagate, as in the device's log.

    `minimum` and `maximum` are of the finite values. The two end values keep their own type,
    because Paddle-Lite subtracts neighbours in it. `at_limits` counts the smallest and largest
    codes of a quantized tensor. The fields before it are in the order of a row of sums.
    """

    size: int = 0
    total: float = 0.0
    m2: float = 0.0
    growth: float = 0.0
    first: np.floating = np.float32(0)
    last: np.floating = np.float32(0)
    minimum: int | float = math.inf
    maximum: int | float = -math.inf
    nan: int = 0
    inf: int = 0
    at_limits: int = 0

    @classmethod
    def of(cls, block: Array) -> "Statistics":
        if not block.size:
            return cls()
        if block.dtype == FLOAT32:
            return cls.of_sums(sums_of(block).tolist())
        scan(readonly(contiguous(block, np.float64)).ravel(), sums := np.empty(SUMS))
        found = cls.of_sums(sums.tolist(), np.float64)
        if block.dtype.kind in "iu":  # float64 cannot hold every 64-bit integer
            found = found._replace(minimum=block.min().item(), maximum=block.max().item())
        return found._replace(at_limits=_at_limits(block))

    @classmethod
    def of_sums(cls, sums: Sequence[float], kind: type[np.floating] = np.float32) -> "Statistics":
        size, total, m2, growth, first, last, low, high, nan, inf, _ = sums
        ends = kind(first), kind(last)
        return cls._make((int(size), total, m2, growth, *ends, low, high, int(nan), int(inf), 0))

    @np.errstate(all="ignore")
    def merge(self, following: "Statistics") -> "Statistics":
        if not (self.size and following.size):
            return self if self.size else following
        size, shift = self.size + following.size, following.mean - self.mean
        rise = np.float64(following.first - self.last) / (float(self.last) + GROWTH_EPSILON)
        return Statistics(
            size,
            self.total + following.total,
            self.m2 + following.m2 + shift * shift * self.size * following.size / size,
            self.growth + float(rise) + following.growth,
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
