"""Inputs as users have them."""

import numpy as np
import pytest

from tensortap import Profiler
from tensortap.pipeline.errors import UserError
from tests.support.models import build, ints, node, normal, saved

IMAGE = normal(1, 3, 4, 5)


def passed_on(folder, declared, inputs):
    model = saved(build([node("Identity", "x", "y")], {"x": declared}), folder)
    return Profiler(model).run(inputs).tensor("y")


@pytest.mark.parametrize(
    "given",
    [
        np.asfortranarray(IMAGE),
        IMAGE.astype(">f4"),
        np.asfortranarray(IMAGE.astype(">f8")),
        IMAGE.repeat(2, axis=-1)[..., ::2],
        IMAGE.tolist(),
    ],
    ids=["fortran", "big-endian", "all at once", "strided", "lists"],
)
def test_the_form_of_an_array_makes_no_difference(tmp_path, given):
    np.testing.assert_array_equal(passed_on(tmp_path, IMAGE, {"x": given}), IMAGE, strict=True)


@pytest.mark.parametrize(("given", "wanted"), [(bool, np.int64), (np.int32, bool), (">i2", "i8")])
def test_a_mask_converts_between_flags_and_integers(tmp_path, given, wanted):
    mask = ints(1, 0, 1)
    result = passed_on(tmp_path, mask.astype(wanted), {"x": mask.astype(given)})
    np.testing.assert_array_equal(result, mask.astype(wanted), strict=True)


@pytest.mark.parametrize(
    ("declared", "given", "words"),
    [
        (["n", 3, "h", "w"], normal(1, 4, 5, 3), r"like NHWC.*by \(0, 3, 1, 2\)"),
        (["n", 3, "h", "w"], normal(4, 5, 3), "like NHWC.*add a batch axis"),
        (["n", "h", "w", 3], IMAGE, r"like NCHW.*by \(0, 2, 3, 1\)"),
        (np.array([True]), ints(2), "cannot hold its value 2"),
        ([2, 2], [[1.0, 2.0], [3.0]], "not an array of numbers"),
    ],
)
def test_an_input_that_does_not_fit_gets_its_mend(tmp_path, declared, given, words):
    with pytest.raises(UserError, match=words):
        passed_on(tmp_path, declared, {"x": given})


def test_results_saved_beside_the_inputs_are_passed_over(tmp_path):
    np.testing.assert_array_equal(passed_on(tmp_path, IMAGE, {"x": IMAGE, "y": -IMAGE}), IMAGE)
    for inputs in ({"y": IMAGE}, {"x": IMAGE, "z": IMAGE}):
        with pytest.raises(UserError, match="has no input"):
            passed_on(tmp_path, IMAGE, inputs)
