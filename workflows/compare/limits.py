"""How far two runs may differ, for the precision that they computed in."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensortap.ops.formats.floats import BF16, FP16
from tensortap.ops.tensors import Array
from tensortap.workflows.formats.side import Side

# The least SNR in dB, and the error that is too small to count. Finest first.
_LIMITS = {"fp32": (50.0, 1e-5), "fp16": (30.0, 1e-4), "bf16": (20.0, 1e-4), "int8": (15.0, 1e-4)}
_TENSORS_SAMPLED = 16
_VALUES_SAMPLED = 4096
_MIN_INFORMATIVE_VALUES = 16
_TEXT_RESOLUTION = 5.1e-7


class Limits(NamedTuple):
    """`given` says that the user chose `min_snr_db`, so that it must hold exactly."""

    precision: str
    min_snr_db: float
    floor: float
    given: bool

    @property
    def usual_snr_db(self) -> float:
        return _LIMITS[self.precision][0]


def limits_for(reference: Side, other: Side, min_snr: float | None) -> Limits:
    """Those of the coarser side."""
    precisions = [side.precision or _apparent_precision(side) for side in (reference, other)]
    return limits_of(precisions, min_snr)


def limits_of(precisions: Iterable[str | None], min_snr: float | None) -> Limits:
    precision = max(filter(None, precisions), key=list(_LIMITS).index)
    default, floor = _LIMITS[precision]
    return Limits(precision, default if min_snr is None else min_snr, floor, min_snr is not None)


def _apparent_precision(side: Side) -> str:
    """Most tools widen a half-precision tensor to float32 to dump it, but its values still tell."""
    if any(entry.dtype == "float16" for entry in side.entries):
        return "fp16"
    readers = [e.values for e in side.entries if e.values and e.dtype.startswith("float")]
    spread = readers[:: math.ceil(len(readers) / _TENSORS_SAMPLED) or 1]
    firsts = (run for values in spread for run in itertools.islice(values(), 1))
    found = [name for run in firsts if (name := _narrowest_format(run[:_VALUES_SAMPLED]))]
    halves = [name for name in found if name != "fp32"]
    return max(halves, key=halves.count) if 2 * len(halves) > len(found) else "fp32"


def _narrowest_format(run: Array) -> str | None:
    """None where the values are too few, small or round to tell."""
    sizes = np.abs(run[np.isfinite(run)], dtype=np.float64)
    informative = np.unique(sizes[(sizes > 0.01) & (sizes < FP16.largest) & (sizes % 0.25 > 0)])
    if informative.size < _MIN_INFORMATIVE_VALUES:
        return None
    for form in (BF16, FP16):
        if (
            np.abs(informative.astype(form.dtype).astype(np.float64) - informative).max()
            < _TEXT_RESOLUTION
        ):
            return form.name
    return "fp32"
