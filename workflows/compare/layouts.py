"""Reads a dump in the layout of the tensor that it is compared with."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import tensortap.ops.layouts.convert  # noqa: F401 (fills the table of layouts)
from tensortap.ops.layouts.registry import LAYOUTS, Layout
from tensortap.ops.tensors import FLOAT32, Array, Shape, TensorType
from tensortap.workflows.formats.side import Entry

_BYTES = ("bool", "int8", "uint8")


def same_shape(ours: Entry, theirs: Entry) -> bool:
    """Apart from axes of length 1. A dump with a single axis has lost its shape."""
    return _holds(ours, theirs.shape) or _holds(theirs, ours.shape)


def layouts_of(dump: Entry, shape: Shape) -> list[tuple[Layout, Shape]]:
    """Each layout in which the dump could hold a tensor of this shape, and its shape in it."""
    # The width of a packed block depends on whether its values are single bytes.
    dtype = np.dtype(np.int8) if dump.dtype in _BYTES and not dump.flat else FLOAT32
    found = []
    for layout in LAYOUTS.values() if dump.values and math.prod(shape) else ():
        with contextlib.suppress(ValueError):  # the layout does not take this rank
            packed = layout.packed_shape(TensorType(shape, dtype))
            if _holds(dump, packed) or (dump.flat and math.prod(dump.shape) == math.prod(packed)):
                found.append((layout, packed))
    return found


def unpacked(dump: Entry, shape: Shape) -> Iterator[tuple[str, Entry]]:
    """The dump under each of its `layouts_of`. Unlike a plain one, it is read whole."""
    layouts = layouts_of(dump, shape)
    whole = read_whole(dump) if layouts else np.empty(0)
    for layout, packed in layouts:
        plain = layout.unpack(whole.reshape(packed), shape).ravel()
        values = functools.partial(iter, [plain])
        yield layout.name, replace(dump, shape=shape, statistics=None, values=values)


def read_whole(entry: Entry) -> Array:
    return np.concatenate(list(entry.values())) if entry.values else np.empty(0)


def _holds(dump: Entry, shape: Shape) -> bool:
    if len(dump.shape) == 1:
        return math.prod(dump.shape) == math.prod(shape)
    return [n for n in dump.shape if n != 1] == [n for n in shape if n != 1]
