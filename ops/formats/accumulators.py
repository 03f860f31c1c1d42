"""Sums whose running total is held in a low-precision format."""

from collections.abc import Iterable

import numpy as np

from tensortap.ops.formats.floats import FloatFormat
from tensortap.ops.tensors import FLOAT32, Array, Shape


def accumulate(terms: Iterable[Array], shape: Shape, accumulator: FloatFormat) -> Array:
    """Add the terms in their order, and round the total after each."""
    total = np.zeros(shape, FLOAT32)
    for term in terms:
        accumulator.round_in_place(np.add(total, term, out=total))
    return total
