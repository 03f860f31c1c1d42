"""Recycled memory for the outputs of kernels.

The system hands out large blocks as fresh pages, and faulting those in costs more than most
kernels do. A buffer returns here when the last view of it dies, so reuse can never overwrite
an array that anything still reads.
"""

import math
import weakref

import numpy as np
from numpy.typing import DTypeLike

from tensortap.ops.tensors import Array, Shape

_ALIGNMENT = 64
_MOST_IDLE_BYTES = 192 << 20
_idle: dict[int, list[memoryview]] = {1 << power: [] for power in range(16, 27)}


def empty(shape: Shape, dtype: DTypeLike) -> Array:
    """Like `np.empty`."""
    dtype = np.dtype(dtype)
    count = math.prod(shape)
    capacity = 1 << (count * dtype.itemsize - 1).bit_length()
    if capacity not in _idle or dtype.hasobject:
        return np.empty(shape, dtype)
    try:
        memory = _idle[capacity].pop()
    except IndexError:
        memory = _allocate(capacity)
    owner = np.frombuffer(memory, dtype, count)
    weakref.finalize(owner, _recycle, memory).atexit = False
    return owner.reshape(shape)


def copy(x: Array, dtype: DTypeLike | None = None) -> Array:
    """A contiguous copy, converted to `dtype` if one is given."""
    out = empty(x.shape, x.dtype if dtype is None else dtype)
    np.copyto(out, x, casting="unsafe")
    return out


def contiguous(x: Array, dtype: DTypeLike | None = None) -> Array:
    """Like `copy`, but returns `x` itself where it already has that form."""
    flags = x.flags
    ready = flags.c_contiguous and flags.aligned and (dtype is None or x.dtype == dtype)
    return x if ready else copy(x, dtype)


def _allocate(capacity: int) -> memoryview:
    raw = np.empty(capacity + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + capacity].data


def _recycle(memory: memoryview) -> None:
    # Finalizers run at any point of any thread, so this takes no lock; the bound is approximate.
    idle_bytes = sum(capacity * len(buffers) for capacity, buffers in _idle.items())
    if idle_bytes + memory.nbytes <= _MOST_IDLE_BYTES:
        _idle[memory.nbytes].append(memory)
