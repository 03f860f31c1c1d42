"""Chooses the range of a grid from a histogram."""

import numpy as np

from tensortap.pipeline.stats.ranges import Ranges

_STEPS = 255
_FRACTIONS = np.geomspace(1, 1 / 16, 48)  # of each extreme


def least_error_range(seen: Ranges, symmetric: bool) -> tuple[float, float]:
    """Weighs the squared error of the values that are clipped against that of the steps."""
    lows, highs = _FRACTIONS * seen.low, _FRACTIONS * seen.high
    if symmetric:
        lows, highs = -_FRACTIONS * seen.peak, _FRACTIONS * seen.peak
    below = np.square(np.maximum(lows[:, None] - seen.centres, 0)) @ seen.counts
    above = np.square(np.maximum(seen.centres - highs[:, None], 0)) @ seen.counts
    rounding = np.square((highs - lows[:, None]) / _STEPS) / 12 * seen.counts.sum()
    errors = below[:, None] + above + rounding
    if symmetric:
        low = high = int(errors.diagonal().argmin())
    else:
        low, high = divmod(int(errors.argmin()), len(highs))
    return float(lows[low]), float(highs[high])
