"""What calibration keeps of a tensor: a histogram, and the range and moments of each channel."""

import math
from dataclasses import dataclass

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.jit.compiled import compiled
from tensortap.ops.tensors import FLOAT32, Array

# A bin is the sign, the exponent and the first five bits of a float32. Bins are thus 3% wide at
# any magnitude and the same for every sample, so histograms merge exactly.
_DROPPED_BITS = 18
_BINS = 1 << 32 - _DROPPED_BITS


@dataclass(frozen=True, slots=True)
class Ranges:
    """Of the finite values. `counts` are those of the `bins` that hold any value but zero.

    `channels` has a column for each: the least, the greatest, the count, the sum and the sum of
    squares. Where the number of channels changes with the sample, there is one column for all.
    """

    bins: Array
    counts: Array
    channels: Array
    non_finite: int = 0

    @classmethod
    def of(cls, values: Array, block: Block, axis: int | None) -> "Ranges":
        """`axis` is that of the channels."""
        if axis is None or not values.ndim:
            (start, stop), length, inner = (0, 1), 1, values.size
        else:
            (start, stop), length = block.spans[axis], block.extent[axis]
            inner = math.prod(values.shape[axis:][1:])
        channels, counts = np.zeros((5, length)), np.zeros(_BINS, np.int64)
        channels[0], channels[1] = np.inf, -np.inf
        if values.size:
            rows = np.ascontiguousarray(values, FLOAT32).reshape(-1, stop - start, inner)
            rows.flags.writeable = False  # so that one signature is compiled
            _scan(rows, rows.view(np.uint32), start, channels, counts)
        bins = np.flatnonzero(counts)
        return cls(
            bins.astype(np.uint16), counts[bins], channels, values.size - int(channels[2].sum())
        )

    def merge(self, following: "Ranges") -> "Ranges":
        counts = np.zeros(_BINS, np.int64)
        counts[self.bins] = self.counts
        counts[following.bins] += following.counts
        bins, sides = np.flatnonzero(counts), (self.channels, following.channels)
        is_alike = sides[0].shape == sides[1].shape
        both = np.stack(sides, -1) if is_alike else np.hstack(sides)[:, None]
        channels = np.vstack([both[0].min(-1), both[1].max(-1), both[2:].sum(-1)])
        non_finite = self.non_finite + following.non_finite
        return Ranges(bins.astype(np.uint16), counts[bins], channels, non_finite)

    @property
    def lows(self) -> Array:
        """Of each channel, and at most zero, since every grid holds zero."""
        return np.asarray(np.minimum(self.channels[0], 0))

    @property
    def highs(self) -> Array:
        return np.asarray(np.maximum(self.channels[1], 0))

    @property
    def peaks(self) -> Array:
        return np.asarray(np.maximum(-self.lows, self.highs))

    @property
    def mean_squares(self) -> Array:
        return np.asarray(self.channels[4] / np.maximum(self.channels[2], 1))

    @property
    def low(self) -> float:
        return float(self.lows.min(initial=0))

    @property
    def high(self) -> float:
        return float(self.highs.max(initial=0))

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def centres(self) -> Array:
        """Of the bins."""
        bits = self.bins.astype(np.uint32) << _DROPPED_BITS | 1 << _DROPPED_BITS - 1
        return np.asarray(bits.view(FLOAT32).astype(np.float64).clip(self.low, self.high))


@compiled
def _scan(rows: Array, bits: Array, first: int, channels: Array, counts: Array) -> None:
    for row in range(rows.shape[0]):
        for channel in range(rows.shape[1]):
            low, high, count, total, squares = np.inf, -np.inf, 0, 0.0, 0.0
            for at in range(rows.shape[2]):
                x = np.float64(rows[row, channel, at])
                if abs(x) < np.inf:
                    low, high = min(low, x), max(high, x)
                    count, total, squares = count + 1, total + x, squares + x * x
                    counts[bits[row, channel, at] >> _DROPPED_BITS] += x != 0
            column = first + channel
            channels[0, column] = min(channels[0, column], low)
            channels[1, column] = max(channels[1, column], high)
            channels[2, column] += count
            channels[3, column] += total
            channels[4, column] += squares
