"""A divided call must give the same bits, whichever threads do which of its parts."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensortap.ops.assembly import Result, assemble
from tensortap.ops.formulas import Term
from tensortap.ops.kernels.conv import conv
from tensortap.ops.launches import deferred
from tensortap.ops.loops.scan import SUMS, scan
from tests.support.models import build, node, normal
from tests.support.oracles import runtime_tensors

LONG = 300_001


def convolution(image, filters, group=1):
    return lambda: [conv(normal(*image), normal(*filters), None, np.array(group), pads=[1] * 4)]


def scanning():
    scan(normal(LONG) + 1e6, sums := np.empty(SUMS))
    return [sums]


def chain():
    x, out = Term.fetched((LONG,), 0), np.empty(LONG, np.float32)
    results = [Result(x.formula, True, False), Result((x * x + x).formula, True, True)]
    sums, _ = assemble(results, LONG)[0].run([normal(LONG)], [out])
    return [sums, out]


CASES = {
    "many panels": convolution((1, 40, 97, 90), (13, 40, 3, 3)),
    "many passes": convolution((1, 600, 7, 7), (200, 600, 3, 3)),
    "depthwise": convolution((3, 50, 41, 43), (100, 1, 3, 3), group=50),
    "scan": scanning,
    "chain": chain,
}


def spoil(arrays):
    for x in arrays:
        x.fill(np.nan)


@pytest.mark.parametrize("case", CASES)
def test_threads_that_share_a_call_give_the_bits_of_one(case):
    expected, (found, (call,)) = CASES[case](), deferred(CASES[case])
    together = threading.Barrier(3, timeout=60)

    def join(turns):
        together.wait()
        call.work(turns)

    assert call.parts > together.parties
    with ThreadPoolExecutor(together.parties) as pool:
        for _ in range(30):
            spoil(found)
            list(pool.map(join, [call.new_turns()] * together.parties))
            np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("case", CASES)
def test_parts_that_another_thread_holds_are_left_to_it(case):
    expected, (found, (call,)) = CASES[case](), deferred(CASES[case])
    turns, held = call.new_turns(), slice(0, call.parts, 3)
    spoil(found)
    turns[held] = 1
    call.work(turns)
    assert all(np.isnan(x).any() for x in found)
    turns[held] = 0
    call.work(turns)
    np.testing.assert_equal(found, expected)


def noted_convolution(x, w, b, **attributes):
    out, (call,) = deferred(lambda: conv(x, w, b, **attributes))
    return out, call


def test_the_work_of_a_call_keeps_its_arrays_alive():
    w = normal(8, 3, 3, 3)
    work, watched = noted_convolution(normal(1, 3, 9, 9), w, None)[1].work, weakref.ref(w)
    del w
    assert watched() is not None
    del work
    assert watched() is None


def test_blocks_of_filters_over_one_image_are_pooled():
    x, w, b = normal(1, 20, 200, 120), normal(33, 20, 3, 3), normal(33)
    blocks = [slice(0, 3), slice(3, 32), slice(32, 33)]
    found, calls = zip(*(noted_convolution(x, w[block], b[block]) for block in blocks), strict=True)
    calls[0].pooled_with(calls[1:])()
    model = build([node("Conv", "x w b", "y")], {"x": x}, {"w": w, "b": b})
    pooled = np.concatenate(found, axis=1)
    np.testing.assert_allclose(pooled, runtime_tensors(model, {"x": x})["y"], atol=1e-4)
    np.testing.assert_equal(pooled, conv(x, w, b))


def test_other_images_windows_and_calls_are_not_pooled():
    x, w = normal(1, 20, 200, 120), normal(8, 20, 3, 3)
    _, call = noted_convolution(x, w, None)
    assert call.pooled_with([noted_convolution(x, w, None)[1]])
    for _, other in (
        noted_convolution(x.copy(), w, None),
        noted_convolution(x[:, :10], w[:, :10].copy(), None),
        noted_convolution(x, w, None, dilations=[2, 2]),
        (None, print),
    ):
        assert call.pooled_with([call, other]) is None
