"""A calibration in a store: the records of all its tensors, end to end in three arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.pipeline.stats.ranges import Ranges
from tensortap.pipeline.store.reader import opened_array
from tensortap.pipeline.store.writer import StoreWriter

_FIELDS = ("bins", "counts", "channels")


def write_ranges(store: StoreWriter, ranges: Mapping[str, Ranges]) -> dict[str, Any]:
    """Returns the index that `read_ranges` takes."""
    store.begin_tensors()
    arrays = {}
    for row, field in enumerate(_FIELDS):
        values = np.concatenate([getattr(seen, field) for seen in ranges.values()], -1)
        writer = store.array_writer(row, field)
        writer.write(Block.whole(values.shape), values, values.dtype)
        arrays[field] = {"path": writer.path, "shape": values.shape}
    sizes = {name: (len(x.bins), len(x.lows), x.non_finite) for name, x in ranges.items()}
    return {"run": store.token, "arrays": arrays, "tensors": sizes}


def read_ranges(location: str, index: Mapping[str, Any]) -> dict[str, Ranges]:
    bins, channels, non_finite = zip(*index["tensors"].values(), strict=True)
    parts = []
    for field, sizes in zip(_FIELDS, (bins, bins, channels), strict=True):
        place = index["arrays"][field]
        with opened_array(location, place["path"], tuple(place["shape"]), index["run"]) as array:
            parts.append(np.split(array.whole(), np.cumsum(sizes)[:-1], -1))
    return dict(zip(index["tensors"], map(Ranges, *parts, non_finite), strict=True))
