import functools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tensortap.ops.blocks import Block, cut, splits
from tensortap.pipeline.analysis.quantization.clipping import least_error_range
from tensortap.pipeline.stats.ranges import Ranges


def ranges(x, axis=None):
    return Ranges.of(x, Block.whole(x.shape), axis)


@given(arrays(np.float32, array_shapes(max_dims=4)), st.integers(1, 8), st.sampled_from([0, -1]))
def test_any_split_gives_what_numpy_does(x, count, axis):
    blocks = cut(x.shape, [*splits(x.shape, count), ()][0])
    found = functools.reduce(Ranges.merge, (Ranges.of(x[b.index], b, axis) for b in blocks))
    channels = np.nan_to_num(np.moveaxis(x, axis, 0), True, 0, 0, 0).reshape(x.shape[axis], -1)
    np.testing.assert_array_equal(found.lows, channels.min(1, initial=0))
    np.testing.assert_array_equal(found.highs, channels.max(1, initial=0))
    assert found.non_finite == np.count_nonzero(~np.isfinite(x))
    values = np.sort(channels[channels != 0])
    centres = np.sort(found.centres.repeat(found.counts))
    np.testing.assert_allclose(centres, values, 1 / 63, 1e-38)


def test_samples_with_other_channels_merge_into_one_range():
    both = ranges(np.float32([[1, -2]]), 1).merge(ranges(np.float32([[3, 0, 1]]), 1))
    assert (both.lows.tolist(), both.highs.tolist()) == ([-2], [3])


def test_the_least_error_range_is_near_the_best_of_a_direct_search():
    x = np.random.default_rng(0).laplace(size=400_000).astype(np.float32)

    def error(peak):
        return np.mean((np.rint(x.clip(-peak, peak) * 127.5 / peak) * peak / 127.5 - x) ** 2)

    _, high = least_error_range(ranges(x), symmetric=True)
    assert high < np.abs(x).max()
    assert error(high) < 1.05 * min(map(error, np.linspace(5, 14, 19)))
