"""Working memory for compiled loops. NumPy allocates it, since Numba is slow to compile that."""

import numpy as np

from tensortap.ops.jit.compiled import inlined
from tensortap.ops.jit.vectors import CACHE_LINE, Pointer, address
from tensortap.ops.tensors import Array, DType

_LINE_BYTES = 4 * CACHE_LINE


def room_for(count: int, dtype: DType) -> Array:
    return np.empty(count + CACHE_LINE, dtype)


@inlined
def aligned(room: Array) -> Pointer:
    """To the first cache line in it. An array may start mid-line, which splits wide vectors."""
    return address(room, -np.int64(room.ctypes.data) % _LINE_BYTES // room.itemsize)
