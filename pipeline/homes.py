"""One array for all the blocks of a tensor, so that a later stage reads across them with no copy.

This is only for threads. Homes that are sent to a worker arrive empty: there a task may be run
again, and would write over a block while another task reads it.
"""

import threading
from collections.abc import Set

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.tensors import Array, DType


class Homes:
    """Of the `names`, in one run."""

    def __init__(self, names: Set[str] = frozenset()) -> None:
        self.names = names
        self._lock = threading.Lock()
        self._unclaimed: dict[tuple[str, int], tuple[Array, int]] = {}

    def claim(self, name: str, block: Block, dtype: DType, lane: int) -> Array:
        """The whole array. Once every block has claimed it, only the blocks keep it alive."""
        with self._lock:
            whole, left = self._unclaimed.pop((name, lane), (None, 0))
            if whole is None:
                whole = empty(block.extent, dtype)
                left = whole.size
            if left := left - block.size:
                self._unclaimed[name, lane] = whole, left
        return whole

    def __reduce__(self) -> tuple[type["Homes"], tuple[()]]:
        return Homes, ()


NO_HOMES = Homes()
