"""How a tensor's magnitudes spread over the powers of two, counted a chunk at a time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import ml_dtypes
import numpy as np

from tensortap.ops.formats.floats import FP16, FloatFormat
from tensortap.ops.tensors import Array

_FLOAT64 = np.finfo(np.float64)
_LOWEST = _FLOAT64.minexp - _FLOAT64.nmant
_ALWAYS_SHOWN = (math.log2(ml_dtypes.finfo(FP16.dtype).smallest_subnormal), 20)
_MAX_TICKS = 4
# Values with no power of two stand at the sides of the axis.
_AXIS, _APART, _WIDTH_APART = (0.08, 0.78), {"0": 0.02, "∞": 0.86, "NaN": 0.96}, 0.04


class Bar(NamedTuple):
    left: float
    width: float
    height: float
    non_finite: bool = False


@dataclass(frozen=True, slots=True)
class Histogram:
    """`octaves[n]` counts the magnitudes from 2**n to 2**(n + 1). Places on it run from 0 to 1."""

    name: str
    form: FloatFormat
    octaves: dict[int, int]
    zero: int
    inf: int
    nan: int

    @classmethod
    def of(cls, name: str, form: FloatFormat, chunks: Iterable[Array]) -> Self:
        counts = np.zeros(_FLOAT64.maxexp - _LOWEST, np.int64)
        zero = inf = nan = 0
        for chunk in chunks:
            values = chunk.astype(np.result_type(chunk.dtype, np.float32), copy=False)
            zeros = values == 0
            _, exponents = np.frexp(values[np.isfinite(values) & ~zeros])
            counts += np.bincount(exponents - 1 - _LOWEST, minlength=counts.size)
            zero += int(zeros.sum())
            inf += int(np.isinf(values).sum())
            nan += int(np.isnan(values).sum())
        octaves = {int(at) + _LOWEST: int(counts[at]) for at in np.flatnonzero(counts)}
        return cls(name, form, octaves, zero, inf, nan)

    @property
    def finite(self) -> int:
        return self.zero + sum(self.octaves.values())

    @property
    def bars(self) -> list[Bar]:
        """Heights are logarithmic, so that one outlier shows."""
        width = self._place(1) - self._place(0)
        bars = [Bar(self._place(n), width, count) for n, count in self.octaves.items()]
        for label, count in {"0": self.zero, "∞": self.inf, "NaN": self.nan}.items():
            if count:
                left = _APART[label] - _WIDTH_APART / 2
                bars.append(Bar(left, _WIDTH_APART, count, non_finite=label != "0"))
        tallest = math.log1p(max((bar.height for bar in bars), default=0))
        return [bar._replace(height=math.log1p(bar.height) / tallest) for bar in bars]

    @property
    def limit(self) -> float | None:
        """The place where the format ends, if that is on the axis."""
        octave = math.log2(self.form.largest)
        return self._place(octave) if octave <= self._ends[1] else None

    @property
    def ticks(self) -> dict[str, float]:
        low, high = (end * math.log10(2) for end in self._ends)
        stride = math.ceil((high - low) / _MAX_TICKS)
        decades = (n for n in range(math.ceil(low), math.floor(high) + 1) if n % stride == 0)
        return {f"1e{n}" if n else "1": self._place(n * math.log2(10)) for n in decades} | _APART

    @property
    def _ends(self) -> tuple[float, float]:
        shown = [*_ALWAYS_SHOWN, *self.octaves]
        return min(shown), max(shown) + 1

    def _place(self, octave: float) -> float:
        return float(np.interp(octave, self._ends, _AXIS))
