"""How far a tensor lies from its reference, as a mergeable record."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortap.ops.buffers import contiguous
from tensortap.ops.jit.compiled import readonly
from tensortap.ops.jit.errors import ERROR, ERRORS, PEAK, ZEROED, compare
from tensortap.ops.tensors import FLOAT32, Array, compute_dtype


class Deviation(NamedTuple):
    """The sums and `largest_error` are over the places where both sides are finite.

    `peak` is the reference's largest finite magnitude; `zeroed` counts its values that became 0.
    `nan` and `inf` count the other side's non-finite values that the reference does not share,
    and `turned_finite` the reference's that are finite on the other side.
    """

    size: int = 0
    signal: float = 0.0
    energy: float = 0.0
    product: float = 0.0
    noise: float = 0.0
    largest_error: float = 0.0
    peak: float = 0.0
    zeroed: int = 0
    nan: int = 0
    inf: int = 0
    turned_finite: int = 0

    @classmethod
    def of(cls, reference: Array, other: Array) -> "Deviation":
        """Of two arrays of one shape, and of any types of numbers."""
        if reference.shape != other.shape:
            raise ValueError(f"the shapes {reference.shape} and {other.shape} differ")
        narrow = compute_dtype(reference.dtype) == compute_dtype(other.dtype) == FLOAT32
        dtype = FLOAT32 if narrow else np.dtype(np.float64)
        pair = [readonly(contiguous(side, dtype)).ravel() for side in (reference, other)]
        compare(pair[0], pair[1], sums := np.zeros(ERRORS))
        return cls.of_sums(sums.tolist())

    @classmethod
    def of_sums(cls, sums: Sequence[float]) -> "Deviation":
        """The fields are in the order of a row of sums."""
        return cls._make((int(sums[0]), *sums[1:ZEROED], *map(int, sums[ZEROED:ERRORS])))

    def merge(self, following: "Deviation") -> "Deviation":
        sums = [*map(operator.add, self, following)]
        sums[ERROR] = max(self.largest_error, following.largest_error)
        sums[PEAK] = max(self.peak, following.peak)
        return Deviation._make(sums)

    @property
    def non_finite(self) -> int:
        """The places where the sides differ, and one of them is not finite."""
        return self.nan + self.inf + self.turned_finite

    @property
    def new_non_finite(self) -> str:
        """Words for `nan` and `inf`. Empty if there are none."""
        counts = ((self.nan, "NaN"), (self.inf, "infinite"))
        kinds = " and ".join(f"{count:,} new {kind}" for count, kind in counts if count)
        return kinds and f"{kinds} value{'s' * (self.nan + self.inf > 1)}"

    @property
    def snr_db(self) -> float:
        """Never NaN: infinite for equal sides, and -inf where they differ in a non-finite value."""
        if not (self.non_finite or self.noise):
            return math.inf
        if self.non_finite or not self.signal or math.isinf(self.noise):
            return -math.inf
        return 10 * (math.log10(self.signal) - math.log10(self.noise))

    @property
    def cosine(self) -> float:
        """1 for equal sides, 0 where one alone is all zeros, and NaN with `non_finite` places."""
        if self.non_finite:
            return math.nan
        if not self.noise:
            return 1.0
        lengths = math.sqrt(self.signal) * math.sqrt(self.energy)
        return min(max(self.product / lengths, -1.0), 1.0) if lengths else 0.0

    @property
    def max_abs_error(self) -> float:
        return math.inf if self.non_finite else self.largest_error


# Of a tensor that came out in another shape, or that could not be computed at all.
INCOMPARABLE = Deviation(noise=math.inf, largest_error=math.inf)
