"""What two means and two deviations say of the error between two tensors.

`hypot(difference of the means, difference of the deviations)` can never exceed the RMS error, so
statistics may miss a fault but cannot invent one. `ave_grow_rate` is too ill-conditioned to use.
"""

import math
from collections.abc import Iterable

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.stats.statistics import Statistics
from tensortap.workflows.formats.side import MeanStd

# Each side prints six decimals.
RESOLUTION = 1.5e-6


def mean_std_of(runs: Iterable[Array]) -> MeanStd:
    statistics = Statistics()
    for run in runs:
        statistics = statistics.merge(Statistics.of(run))
    return MeanStd(statistics.mean, statistics.std)


def as_row(statistics: MeanStd | None) -> tuple[float, float]:
    """For `gap`. A deviation below zero is an unknown one, and -2 says that both are unknown."""
    if statistics is None:
        return math.nan, -2.0
    return statistics.mean, -1.0 if statistics.std is None else statistics.std


def gap(reference: Array, other: Array) -> tuple[Array, Array]:
    """The least RMS error that the statistics allow, and the reference's RMS.

    Of rows from `as_row`, which broadcast. Sides that are non-finite in one way have no gap.
    """
    (mean, std), (other_mean, other_std) = np.moveaxis(reference, -1, 0), np.moveaxis(other, -1, 0)
    with np.errstate(all="ignore"):
        spread = np.where((std < 0) | (other_std < 0), 0, std - other_std)
        error = np.hypot(mean - other_mean, spread)
        scale = np.hypot(mean, np.where(std < 0, other_std, std).clip(0))
    alike = ~np.isfinite(mean) & ((mean == other_mean) | (np.isnan(mean) & np.isnan(other_mean)))
    error = np.where(alike, 0, np.where(np.isnan(error), np.inf, error))
    unknown = (std == -2) | (other_std == -2)
    return np.where(unknown, np.inf, error), np.where(np.isfinite(scale), scale, 0)
