import numpy as np
import pytest

from tensortap.ops.blocks import Block
from tensortap.ops.formats.floats import BF16, FP16, FloatFormat
from tensortap.ops.pointwise.assembly import Result, assemble
from tensortap.ops.pointwise.formulas import Term, rounded


def hard_cases(dtype):
    """Every value of the format, every tie between two, their neighbours, and random bits."""
    with np.errstate(invalid="ignore"):
        exact = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float32)
        ties = (exact[:-1].astype(np.float64) + exact[1:]) / 2
    edges = np.concatenate([exact, ties, [65520, -65520, 3.39617752e38]], dtype=np.float32)
    near = [edges.view(np.int32) + step for step in (-1, 0, 1)]
    random = np.random.default_rng(0).integers(-(2**31), 2**31, 200_000, np.int32)
    return np.concatenate([*near, random]).view(np.float32)


def round_in_a_chain(form, values):
    formula = rounded(Term.fetched(values.shape, 0).formula, Block.whole(values.shape), form)
    routine, _ = assemble([Result(formula)], values.size)
    routine.run([values], [values])


@pytest.mark.parametrize("form", [FP16, BF16], ids=lambda form: form.name)
@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("round_in_place", [FloatFormat.round_in_place, round_in_a_chain])
def test_rounding_equals_numpy(form, saturate, round_in_place):
    values = hard_cases(form.dtype)
    with np.errstate(all="ignore"):
        expected = values.astype(form.dtype).astype(np.float32)
        if saturate:
            expected = expected.clip(-form.largest, form.largest)
    round_in_place(form._replace(saturate=saturate), values)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(values), ~numbers)
    np.testing.assert_array_equal(values[numbers].view(np.int32), expected[numbers].view(np.int32))
