import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from tensortap.ops import buffers
from tensortap.ops.blocks import Block, cut, splits


@given(npst.array_shapes(max_dims=4, max_side=6), st.integers(1, 40))
def test_blocks_are_consecutive_runs_of_the_flattened_tensor(shape, most):
    x = np.arange(math.prod(shape)).reshape(shape)
    assert bool(splits(shape, most)) == (most > 1 and x.size > 1)
    for split in splits(shape, most):
        blocks = cut(shape, split)
        assert 1 < len(blocks) <= most
        assert np.concatenate([x[block.index].ravel() for block in blocks]).tolist() == [*x.flat]
        assert all(Block.of_run(b.offset, b.offset + b.size, shape) == b for b in blocks)


def test_a_run_that_is_no_box():
    assert Block.of_run(2, 6, (3, 4)) is None
    assert Block.of_run(1, 11, (3, 4)) is None


def test_memory_is_recycled_only_after_its_last_view():
    shape = (300, 1000)
    first = buffers.empty(shape, np.float32)
    address, view = first.ctypes.data, first[5:].T.view(np.int32)
    del first
    second = buffers.empty(shape, np.float32)
    assert not np.shares_memory(second, view)
    for idle in buffers._idle.values():
        idle.clear()
    del view
    assert buffers.empty(shape, np.float32).ctypes.data == address
