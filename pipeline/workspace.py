"""Memory that is handed out once, ahead of the runs that use it."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np

from tensortap.ops.tensors import Array, DType, Shape

_SMALLEST_BUFFER = 64  # more than any one value takes


class Workspace:
    """Buffers have sizes of 2**n bytes. The one that came back last, and is warmest, goes first.

    `supply` gives a buffer of so many bytes, when none is idle.
    """

    def __init__(self, supply: Callable[[int], Array]) -> None:
        self._supply = supply
        self._idle = defaultdict[int, list[Array]](list)
        self._lent: dict[Hashable, Array] = {}

    def take(self, owner: Hashable, shape: Shape, dtype: DType) -> Array:
        size = max(math.prod(shape) * dtype.itemsize, _SMALLEST_BUFFER)
        self._lent[owner] = self._buffer(1 << (size - 1).bit_length())
        return np.ndarray(shape, dtype, self._lent[owner].data)

    def release(self, owner: Hashable) -> None:
        buffer = self._lent.pop(owner)
        self._idle[buffer.size].append(buffer)

    def part(self) -> "Workspace":
        """One that draws on this. No other part gets its buffers until they are taken back."""
        return Workspace(self._buffer)

    def take_back(self, part: "Workspace") -> None:
        for size, buffers in part._idle.items():
            self._idle[size] += buffers

    def _buffer(self, size: int) -> Array:
        return self._idle[size].pop() if self._idle[size] else self._supply(size)
