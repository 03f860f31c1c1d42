"""Recycled memory for the outputs of kernels.

The system hands out large blocks as fresh pages, and faulting those in costs more than most
kernels do. A buffer returns here when the last view of it dies, so reuse can never overwrite
an array that anything still reads.
"""

import atexit
import math
import threading
import weakref

import numpy as np
from numpy.typing import DTypeLike

from tensortap.ops.tensors import Array, Shape

_ALIGNMENT = 64
_MAX_IDLE = 6  # buffers of one size
_MAX_IDLE_BYTES = 64 << 20  # likewise
_idle: dict[int, list[memoryview]] = {1 << power: [] for power in range(16, 27)}
_lent: dict[int, tuple[weakref.ref[Array], memoryview]] = {}
atexit.register(_lent.clear)  # no callback may run while this module is torn down


class _Offered(threading.local):
    array: Array | None = None


_offered = _Offered()


def offer(array: Array | None) -> None:
    """Have this thread's next `empty` of that size return `array`. None withdraws the offer."""
    _offered.array = array


def empty(shape: Shape, dtype: DTypeLike) -> Array:
    """Like `np.empty`."""
    dtype = np.dtype(dtype)
    count = math.prod(shape)
    offered = _offered.array
    if offered is not None and offered.size == count and offered.dtype == dtype:
        _offered.array = None
        return offered.reshape(shape)
    capacity = 1 << (count * dtype.itemsize - 1).bit_length()
    if capacity not in _idle or dtype.hasobject:
        return np.empty(shape, dtype)
    try:
        memory = _idle[capacity].pop()
    except IndexError:
        memory = _allocate(capacity)
    owner = np.frombuffer(memory, dtype, count)
    watch = weakref.ref(owner, _recycle)
    _lent[id(watch)] = watch, memory
    return owner.reshape(shape)


def copy(x: Array, dtype: DTypeLike | None = None) -> Array:
    """A contiguous copy, converted to `dtype` if one is given."""
    out = empty(x.shape, x.dtype if dtype is None else dtype)
    np.copyto(out, x, "unsafe")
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


def _recycle(watch: weakref.ref[Array]) -> None:
    # This runs at any point of any thread, so it takes no lock, and the bounds are approximate.
    _, memory = _lent.pop(id(watch))
    idle = _idle[memory.nbytes]
    if len(idle) < min(_MAX_IDLE, _MAX_IDLE_BYTES // memory.nbytes):
        idle.append(memory)
