import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tensortap.ops.kernels.conv import conv
from tests.support.models import normal
from tests.support.oracles import assert_same, check_op


@st.composite
def convolutions(draw):
    rank = draw(st.integers(1, 3))

    def per_axis(low, high, count=rank):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    kernel, dilations = per_axis(1, 4), per_axis(1, 2)
    image = [(k - 1) * d + n for k, d, n in zip(kernel, dilations, per_axis(1, 7), strict=True)]
    window = {"strides": per_axis(1, 3), "dilations": dilations, "pads": per_axis(0, 2, 2 * rank)}
    group, inputs, filters = (draw(st.sampled_from([1, 2, 3, 6])) for _ in range(3))
    x = normal(draw(st.integers(1, 3)), group * inputs, *image)
    bias = normal(group * filters) if draw(st.booleans()) else None
    return x, (group, inputs, filters, kernel), bias, window


@settings(max_examples=200)
@given(convolutions(), st.integers(2, 12))
def test_conv(case, blocks):
    x, (group, inputs, filters, kernel), bias, window = case
    w = normal(group * filters, inputs, *kernel)
    splits = len(x) * len(w) > 1
    check_op("Conv", x, w, bias, group=group, blocks=[blocks], splits=splits, **window)


@settings(max_examples=120)
@given(convolutions(), st.integers(2, 12), st.booleans())
def test_conv_transpose(case, blocks, extend):
    x, (group, inputs, filters, kernel), bias, window = case
    window["pads"] = [min(pad, 1) for pad in window["pads"]]
    assume(min(x.shape[2:]) > 2)
    extra = [(stride - 1) * extend for stride in window["strides"]]
    w = normal(group * inputs, filters, *kernel)
    window |= {"group": group, "output_padding": extra}
    splits = len(x) * group * filters > 1 or None  # rows may be cut too
    check_op("ConvTranspose", x, w, bias, blocks=[blocks], splits=splits, **window)


@pytest.mark.parametrize(
    ("image", "kernel", "window", "splits"),
    [
        ((6, 5), (2, 2), {"strides": [2, 2]}, True),
        ((6, 5), (2, 3), {"strides": [2, 1], "pads": [0, 1, 0, 1]}, True),
        ((6, 5), (3, 3), {"strides": [3, 2], "auto_pad": "SAME_UPPER"}, True),
        ((8,), (4,), {"strides": [4]}, True),
        ((4, 3, 3), (1, 2, 2), {}, True),
        ((5, 5), (2, 2), {"strides": [2, 2]}, False),  # the cut would fall inside an input row
        ((6, 5), (4, 2), {"strides": [2, 2], "pads": [1, 0, 1, 0]}, False),
        (
            (6, 5),
            (2, 2),
            {"strides": [2, 2], "pads": [1, 0, 0, 0], "output_padding": [1, 0]},
            False,
        ),
        ((6, 5), (2, 2), {"strides": [2, 2], "pads": [0, 0, 4, 0]}, False),
        ((6, 5), (2, 2), {"strides": [2, 2], "dilations": [2, 1], "pads": [0, 0, 1, 0]}, False),
        ((6, 5), (2, 2), {"strides": [2, 2], "output_shape": [12, 10]}, False),
    ],
)
def test_upsampling_to_one_channel_is_cut_into_rows(image, kernel, window, splits):
    x, w = normal(1, 3, *image), normal(3, 1, *kernel)
    check_op("ConvTranspose", x, w, normal(1), blocks=[7, 3, 2], splits=splits, **window)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("stride", [1, 2])
def test_automatic_padding(op, auto_pad, stride):
    x, w = normal(1, 4, 9, 8), normal(4, 4, 4, 3)
    check_op(op, x, w, auto_pad=auto_pad, strides=[stride] * 2, splits=True)


def test_conv_transpose_to_a_given_shape():
    x, w = normal(1, 2, 3, 3), normal(2, 4, 3, 3)
    check_op("ConvTranspose", x, w, strides=[3, 2], output_shape=[10, 8], splits=True)


@pytest.mark.parametrize(("filters", "inputs", "group"), [(24, 8, 1), (4, 32, 1), (6, 1, 6)])
def test_images_of_many_panels(filters, inputs, group):
    x, w = normal(1, inputs * group, 90, 110), normal(filters, inputs, 3, 3)
    check_op("Conv", x, w, pads=[1] * 4, group=group, blocks=[2])


@pytest.mark.parametrize(
    ("image", "filters", "window"),
    [
        ((3, 5001), (7, 3, 9), {"strides": [2], "pads": [4, 30]}),  # panels within one row
        ((2, 5, 2100), (5, 2, 3, 3), {"pads": [1] * 4}),
        ((300, 7, 7), (13, 300, 3, 3), {"pads": [1] * 4}),  # several passes over the channels
        ((70, 41, 37), (8, 70, 3, 3), {"strides": [2, 2], "pads": [1] * 4}),
        ((200, 20, 34), (9, 200, 1, 1), {"strides": [2, 2]}),
        ((1300, 7, 7), (14, 1300, 1, 1), {}),  # a last column by itself, in several passes
        ((9, 33, 65), (40, 9, 1, 1), {}),
        ((40, 33, 65), (10, 40, 1, 1), {}),
        ((300, 9, 15), (10, 300, 1, 1), {}),  # on BLAS
        ((6, 4, 5, 6), (28, 3, 1, 1, 1), {"group": 2}),
        ((5, 40, 33), (3, 5, 3, 3), {"dilations": [18, 18], "pads": [18] * 4}),
        ((3, 5, 40, 45), (2, 3, 3, 3, 3), {"strides": [2, 1, 3], "pads": [1] * 6}),
        ((4, 33, 50), (4, 1, 5, 5), {"strides": [2, 2], "pads": [2] * 4, "group": 4}),
    ],
)
def test_panels_and_passes_of_every_kind(image, filters, window):
    x, w, bias = normal(1, *image), normal(*filters), normal(filters[0])
    check_op("Conv", x, w, bias, blocks=[2], **window)
    group = np.array(window.get("group", 1))
    window = {name: value for name, value in window.items() if name != "group"}
    wide = conv(*(array.astype(np.float64) for array in (x, w, bias)), group, **window)
    assert_same(wide.astype(np.float32), conv(x, w, bias, group, **window))


@pytest.mark.parametrize("group", [1, 4])
def test_an_infinity_reaches_only_the_windows_that_hold_it(group):
    x = np.ones((1, 4, 9, 9), np.float32)
    x[0, :, 4, 8] = np.inf
    w = np.ones((4, 4 // group, 3, 3), np.float32)
    expected = np.zeros((9, 9), bool)
    expected[3:6, 7:] = True
    out = conv(x, w, None, np.array(group), pads=[1] * 4)
    assert (np.isinf(out) == expected).all()


def test_a_last_column_reads_nothing_of_the_next_filter():
    w = np.ones((2, 3, 1, 1), np.float32)
    w[1] = np.inf
    out = conv(np.ones((1, 3, 7, 7), np.float32), w)
    assert (out[0, 0] == 3).all()
    assert (out[0, 1] == np.inf).all()


def test_channels_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="5 input channels"):
        conv(normal(1, 5, 8, 8), normal(4, 3, 3, 3))
