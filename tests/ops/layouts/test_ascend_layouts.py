"""Each layout against its element-by-element definition, and against a device's real shapes."""

import csv
import math

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortap.ops.layouts import ascend
from tensortap.ops.tensors import FLOAT16, TensorType
from tests.support.outside import data_file

DTYPES = st.sampled_from([np.float16, np.float32, np.uint8])
SHORT, LONG = st.integers(1, 3), st.integers(1, 40)


def up(length, block):
    return math.ceil(length / block)


def nonzero(shape, dtype):
    return np.random.default_rng(0).integers(1, 250, shape).astype(dtype)


def c0_for(dtype):
    return 32 if dtype == np.uint8 else 16


def check(layout, x, packed_shape, places):
    expected = np.zeros(packed_shape, x.dtype)
    expected[places] = x
    assert layout.packed_shape(TensorType.of(x)) == packed_shape
    np.testing.assert_array_equal(layout.pack(x), expected, strict=True)
    np.testing.assert_array_equal(layout.unpack(expected, x.shape), x, strict=True)


@given(st.tuples(SHORT, LONG, SHORT, SHORT), DTYPES)
def test_nc1hwc0_and_nhwc(shape, dtype):
    (n, c, h, w), (N, C, H, W), c0 = np.indices(shape), shape, c0_for(dtype)
    x = nonzero(shape, dtype)
    check(ascend.NC1HWC0, x, (N, up(C, c0), H, W, c0), (n, c // c0, h, w, c % c0))
    check(ascend.NHWC, x, (N, H, W, C), (n, h, w, c))


@given(st.tuples(SHORT, LONG, SHORT, SHORT, SHORT), DTYPES)
def test_ndc1hwc0_and_ndhwc(shape, dtype):
    (n, c, d, h, w), (N, C, D, H, W), c0 = np.indices(shape), shape, c0_for(dtype)
    x = nonzero(shape, dtype)
    check(ascend.NDC1HWC0, x, (N, D, up(C, c0), H, W, c0), (n, d, c // c0, h, w, c % c0))
    check(ascend.NDHWC, x, (N, D, H, W, C), (n, d, h, w, c))


@given(st.lists(SHORT, max_size=2), LONG, LONG, DTYPES)
def test_fractal_nz(batch, rows, columns, dtype):
    shape, c0 = (*batch, rows, columns), c0_for(dtype)
    *leading, m, k = np.indices(shape)
    packed = (*batch, up(columns, c0), up(rows, 16), 16, c0)
    places = (*leading, k // c0, m // 16, m % 16, k % c0)
    check(ascend.FRACTAL_NZ, nonzero(shape, dtype), packed, places)


def test_a_vector_is_one_row_of_fractal_nz():
    k = np.arange(20)
    check(ascend.FRACTAL_NZ, nonzero(20, np.float16), (2, 1, 16, 16), (k // 16, 0, 0, k % 16))


@given(LONG, LONG, SHORT, DTYPES)
def test_fractal_z(outputs, inputs, side, dtype):
    shape, c0 = (outputs, inputs, side, 2), c0_for(dtype)
    n, c, h, w = np.indices(shape)
    packed = (up(inputs, c0) * side * 2, up(outputs, 16), 16, c0)
    places = ((c // c0 * side + h) * 2 + w, n // 16, n % 16, c % c0)
    check(ascend.FRACTAL_Z, nonzero(shape, dtype), packed, places)


@pytest.mark.parametrize(
    ("layout", "shape", "axis", "packed_axis"),
    [
        (ascend.NC1HWC0, (20, 40, 3, 2), 0, 0),
        (ascend.NC1HWC0, (2, 40, 3, 2), 1, 1),
        (ascend.NDC1HWC0, (1, 40, 2, 3, 2), 1, 2),
        (ascend.FRACTAL_NZ, (2, 40, 20), 1, 2),
        (ascend.FRACTAL_Z, (40, 20, 3, 3), 0, 1),
    ],
)
def test_blocks_pack_independently(layout, shape, axis, packed_axis):
    x = nonzero(shape, np.float16)
    parts = [layout.pack(block) for block in np.split(x, [16], axis)]
    np.testing.assert_array_equal(np.concatenate(parts, packed_axis), layout.pack(x))


def test_what_does_not_fit_a_format_is_refused():
    with pytest.raises(ValueError, match="4 axes, not 2"):
        ascend.NC1HWC0.pack(np.ones((2, 3)))
    with pytest.raises(ValueError, match="packs to"):
        ascend.NC1HWC0.unpack(np.ones((1, 1, 2, 2, 16)), (1, 17, 2, 2))


def test_filters_have_the_shapes_that_the_device_gave_them():
    graph = onnx.load(data_file("ascend/yunet_s_640_640.onnx")).graph
    shapes = {weight.name: tuple(weight.dims) for weight in graph.initializer}
    with data_file("ascend/profiles/yunet_310b_op_summary_7cols.csv").open() as file:
        tasks = {row["Op Name"].partition("function")[0]: row for row in csv.DictReader(file)}
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    assert len(convolutions) == 53
    dense = [node for node in convolutions if onnx.helper.get_node_attr_value(node, "group") == 1]
    assert dense
    for node in dense:
        packed = ascend.FRACTAL_Z.packed_shape(TensorType(shapes[node.input[1]], FLOAT16))
        assert ",".join(map(str, packed)) == tasks[node.name]["Input Shapes"].split(";")[1]
        assert ascend.FRACTAL_Z.name == tasks[node.name]["Input Formats"].split(";")[1]
