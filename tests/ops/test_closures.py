import numba
import numpy as np
import pytest

from tensortap.ops.compiled import readonly
from tensortap.ops.loops.closures import closure, invoke


@numba.njit
def call_at(place):
    invoke(place)


@numba.njit
def add_up(flag, terms, scale, out):
    if not flag:
        raise ValueError("not flagged")
    for term in terms:
        out += scale * term


@numba.njit
def take_away(flag, terms, scale, out):
    out -= scale * terms[flag + 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("loop", [add_up, take_away])
@pytest.mark.parametrize("view", [readonly, np.transpose, lambda x: x[::-1]])
def test_a_closure_does_what_the_call_does_each_time(loop, view, dtype):
    terms = tuple(view(np.arange(9, dtype=dtype).reshape(3, 3) + n) for n in range(2))
    got, expected = np.zeros((2, 3, 3))
    words = closure(loop, True, terms, 0.5, got)
    for _ in range(3):
        call_at(words.ctypes.data)
        loop(True, terms, 0.5, expected)
    assert expected.any()
    np.testing.assert_array_equal(got, expected)


def test_what_the_loop_raises_reaches_python():
    given = False, (np.ones(2),), 0.5, np.zeros(2)
    words = closure(add_up, *given)
    with pytest.raises(ValueError, match="not flagged"):
        call_at(words.ctypes.data)


def test_an_argument_that_would_not_outlast_the_packing_is_refused():
    with pytest.raises(TypeError, match="not unicode_type"):
        closure(add_up, "text")
