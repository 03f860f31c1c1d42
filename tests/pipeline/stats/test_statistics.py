import functools
import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from tensortap.ops.jit.scan import STRIP
from tensortap.pipeline.stats.statistics import Statistics
from tests.support.models import normal
from tests.support.oracles import lite_statistics

finite = st.floats(-1e6, 1e6, width=32)
lengths = st.integers(1, 200)
tensors = st.one_of(
    npst.arrays(np.float32, lengths, elements=finite),
    npst.arrays(np.float32, lengths, elements=finite | st.sampled_from([np.nan, np.inf, -np.inf])),
    npst.arrays(np.float64, lengths, elements=finite),
    npst.arrays(st.sampled_from([np.bool, np.int8, np.uint8, np.int32]), lengths),
)


def in_blocks(values, cuts):
    return functools.reduce(Statistics.merge, map(Statistics.of, np.split(values, sorted(cuts))))


@settings(max_examples=400)
@given(tensors, st.lists(st.integers(0, 200), max_size=6))
def test_any_split_equals_numpy(values, cuts):
    check_against_numpy(values, cuts)


@settings(max_examples=300)
@given(
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([STRIP - 1, STRIP, STRIP + 1, 2 * STRIP, 3 * STRIP + 37, 24 * STRIP + 1]),
    st.sampled_from([(0, 1), (3, 1), (1e6, 1), (0, 1e-30), (0, 1e37)]),
    st.dictionaries(
        st.sampled_from([0, 1, 500, STRIP - 2, STRIP - 1, STRIP, 8 * STRIP - 1, 8 * STRIP, -2, -1]),
        st.sampled_from([np.nan, np.inf, -np.inf, -1e-5, 0]),
        max_size=2,
    ),
)
def test_tensors_of_several_strips_equal_numpy(dtype, size, mean_and_spread, planted):
    values = (normal(size) * mean_and_spread[1] + mean_and_spread[0]).astype(dtype)
    values[[place % size for place in planted]] = list(planted.values())
    with np.errstate(divide="ignore"):
        check_against_numpy(values, [])


def test_huge_float64_values_keep_their_growth():
    values = np.geomspace(1e200, 1e300, 101)
    assert Statistics.of(values).ave_grow_rate == pytest.approx(9 * 100 / 101)


def check_against_numpy(values, cuts):
    found = in_blocks(values, cuts)
    numbers = values[np.isfinite(values)].astype(np.float64)
    scale = np.abs(numbers).max(initial=0)
    largest_step = 2 * scale / np.abs(numbers + 1e-5).min(initial=1)
    mean, std, growth = lite_statistics(values)
    assert found.mean == pytest.approx(mean, abs=1e-13 * scale, nan_ok=True)
    assert found.std == pytest.approx(std, abs=1e-12 * scale, nan_ok=True)
    assert found.ave_grow_rate == pytest.approx(growth, abs=1e-14 * largest_step, nan_ok=True)
    assert (found.nan, found.inf) == (np.isnan(values).sum(), np.isinf(values).sum())
    expected_range = (numbers.min(), numbers.max()) if numbers.size else (math.nan, math.nan)
    np.testing.assert_array_equal(found.finite_range, expected_range)


def test_a_large_mean_does_not_hide_a_small_spread():
    values = normal(1_000_000) + np.float32(1e6)
    assert in_blocks(values, [123_456]).std == pytest.approx(lite_statistics(values)[1], rel=1e-10)


def test_growth_is_divided_by_the_count_and_keeps_the_sign_of_the_previous_value():
    found = Statistics.of(np.array([-2, 1, 4], np.float32))
    assert found.ave_grow_rate == pytest.approx((3 / -1.99999 + 3 / 1.00001) / 3, rel=1e-14)


def test_one_value_and_none():
    assert Statistics.of(np.array(5, np.float32)).ave_grow_rate == 0
    nothing = Statistics.of(np.zeros((2, 0), np.float32))
    assert np.isnan([nothing.mean, nothing.std, nothing.ave_grow_rate, *nothing.finite_range]).all()


def test_the_range_of_large_integers_is_exact():
    assert Statistics.of(np.array([2**63 - 1, 3 - 2**63])).finite_range == (3 - 2**63, 2**63 - 1)


@pytest.mark.parametrize(
    ("dtype", "expected"), [(np.uint8, 1), (np.int8, 0), (ml_dtypes.uint4, 3), (np.int32, 0)]
)
def test_quantized_codes_at_the_limits_are_counted(dtype, expected):
    assert in_blocks(np.array([0, 15, 7, 15]).astype(dtype), [2]).at_limits == expected
