"""Working memory for compiled loops."""

import numpy as np

from tensortap.ops.jit.compiled import inlined
from tensortap.ops.jit.vectors import CACHE_LINE
from tensortap.ops.tensors import Array, DType

_LINE_BYTES = 4 * CACHE_LINE


@inlined
def aligned_empty(count: int, dtype: DType) -> Array:
    """It starts a cache line. Numba's own arrays may start mid-line, which splits wide vectors."""
    memory = np.empty(count + CACHE_LINE, dtype)
    start = -np.int64(memory.ctypes.data) % _LINE_BYTES // memory.itemsize
    return memory[start : start + count]
