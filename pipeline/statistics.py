"""Paddle-Lite's three figures, with the range and the non-finite counts, as a mergeable record."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tensortap.ops.buffers import contiguous
from tensortap.ops.compiled import readonly
from tensortap.ops.loops.scan import GROWTH_EPSILON, SUMS, scan
from tensortap.ops.tensors import FLOAT32, Array, DType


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
            return cls._of_floats(block)
        found = cls._of_floats(contiguous(block, np.float64))
        if block.dtype.kind in "iu":  # float64 cannot hold every 64-bit integer
            found = found._replace(minimum=block.min().item(), maximum=block.max().item())
        return found._replace(at_limits=_at_limits(block))

    @classmethod
    def _of_floats(cls, block: Array) -> "Statistics":
        sums = np.empty(SUMS)
        scan(readonly(block).ravel(), sums)
        return cls.of_sums(block.size, sums.tolist(), block.dtype.type)

    @classmethod
    def of_sums(
        cls, size: int, sums: Sequence[float], kind: type[np.floating] = np.float32
    ) -> "Statistics":
        total, m2, growth, first, last, low, high, nan, inf, _ = sums
        return cls(size, total, m2, growth, kind(first), kind(last), low, high, int(nan), int(inf))

    @np.errstate(all="ignore")
    def merge(self, following: "Statistics") -> "Statistics":
        size, total, m2, growth, first, last, low, high, nan, inf, at_limits = self
        if not (size and following.size):
            return self if size else following
        both, shift = size + following.size, following.total / following.size - total / size
        step = float(following.first - last) / np.float64(float(last) + GROWTH_EPSILON)
        return Statistics(
            both,
            total + following.total,
            m2 + following.m2 + shift * shift * size * following.size / both,
            growth + float(step) + following.growth,
            first,
            following.last,
            min(low, following.minimum),
            max(high, following.maximum),
            nan + following.nan,
            inf + following.inf,
            at_limits + following.at_limits,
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
