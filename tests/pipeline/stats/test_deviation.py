import functools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortap.pipeline.stats.deviation import Deviation
from tests.support.models import normal
from tests.support.oracles import snr_db

NAN, INF = math.nan, math.inf


@given(
    cuts=st.lists(st.integers(0, 200), max_size=4).map(sorted),
    scale=st.sampled_from([1e-30, 1, 1e30]),
    masked=st.booleans(),
)
def test_any_split_matches_numpy(cuts, scale, masked):
    x = normal(200) * np.float32(scale)
    y = x + normal(200, seed=1) * np.float32(scale / 50)
    y[::17] = 0
    if masked:
        x[5] = y[5] = -INF
    parts = map(Deviation.of, np.split(x, cuts), np.split(y, cuts))
    found = functools.reduce(Deviation.merge, parts, Deviation())
    x, y = (side[np.isfinite(side)].astype(np.float64) for side in (x, y))
    assert found.snr_db == pytest.approx(snr_db(x, y))
    assert found.cosine == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y))
    assert (found.max_abs_error, found.peak) == (np.abs(y - x).max(), np.abs(x).max())
    assert (found.size, found.zeroed, found.non_finite) == (200, 12, 0)


@pytest.mark.parametrize(
    ("reference", "other", "expected"),
    [
        ([], [], (INF, 1, 0)),
        ([0, 0], [0, 0], (INF, 1, 0)),
        ([1, NAN, -INF], [1, NAN, -INF], (INF, 1, 0)),
        ([3, 4], [6, 8], (0, 1, 4)),
        ([3, 4], [0, 0], (0, 0, 4)),
        ([0, 0], [3, 4], (-INF, 0, 4)),
        ([1, 2], [1, NAN], (-INF, NAN, INF)),
        ([1, INF], [1, -INF], (-INF, NAN, INF)),
        ([1, INF], [1, 2], (-INF, NAN, INF)),
    ],
)
def test_edges(reference, other, expected):
    found = Deviation.of(np.float32(reference), np.float16(other))
    assert (found.snr_db, found.cosine, found.max_abs_error) == pytest.approx(expected, nan_ok=True)


def test_non_finite_values_are_counted_by_kind():
    found = Deviation.of(np.float32([7e4, 1, 2, NAN]), np.float32([INF, NAN, NAN, 0]))
    assert (found.inf, found.nan, found.turned_finite, found.peak) == (1, 2, 1, 7e4)


def test_integers_do_not_wrap_and_shapes_must_agree():
    assert Deviation.of(np.uint8([3, 200]), np.uint8([5, 0])).max_abs_error == 200
    assert Deviation.of(np.array(True), np.array(False)).snr_db == 0
    with pytest.raises(ValueError, match="differ"):
        Deviation.of(normal(2, 3), normal(3, 2))
