"""One array for all the blocks of a tensor, so that a later stage reads across them with no copy.

This is only for threads. A home that is sent to a worker arrives as None: there a task may be run
again, and would write over a block while another task reads it.
"""

import threading
import weakref

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.tensors import Array, DType


class Home:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lanes = weakref.WeakValueDictionary[int, Array]()  # the blocks keep them alive

    def place(self, block: Block, dtype: DType, lane: int) -> Array:
        with self._lock:
            values = self._lanes.get(lane)
            if values is None:
                whole = empty(block.extent, dtype)
                values = self._lanes[lane] = np.asarray(whole if whole.base is None else whole.base)
        return values.reshape(block.extent)[block.index]

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()
