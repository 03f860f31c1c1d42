"""Reads a weight of any size in bounded memory."""

import math
from collections.abc import Iterator

from tensortap.ops.blocks import cut, splits
from tensortap.ops.tensors import Array
from tensortap.pipeline.sources import Source

_SLAB_BYTES = 16 << 20


def slabs(source: Source) -> Iterator[Array]:
    """At least one array. In order, they make up the flattened source."""
    shape = source.type.shape
    finest, *_ = *splits(shape, math.ceil(source.type.nbytes / _SLAB_BYTES)), ()
    return map(source.read, cut(shape, finest))
