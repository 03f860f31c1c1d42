"""Every other family: whole against ONNX Runtime, and blocked against whole."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from onnx import TensorProto

from tensortap.ops.kernels.activations import erf
from tensortap.ops.kernels.tiles import copy_in_tiles
from tests.support.models import ints, normal
from tests.support.oracles import check_op

X = normal(2, 6, 5, 4)
SPECIAL = np.array([[np.nan, np.inf, -np.inf], [0, -100, 100]], np.float32)
shapes = npst.array_shapes(min_dims=1, max_dims=4, max_side=5)


@pytest.mark.parametrize(
    "op",
    [
        *("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "HardSigmoid", "Identity", "Log", "Neg"),
        *("Reciprocal", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Sqrt", "Tanh"),
    ],
)
def test_unary(op):
    check_op(op, X, splits=True)
    check_op(op, np.array(0.3, np.float32), splits=False)
    check_op(op, normal(2, 0, 3), splits=False)


@pytest.mark.parametrize("op", ["Erf", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Tanh"])
def test_activations_of_non_finite_values(op):
    check_op(op, SPECIAL[:1])


def test_erf_is_right_to_float32_rounding():
    x = np.concatenate([np.linspace(-6, 6, 100_001), np.geomspace(1e-30, 1e30, 999)], dtype="f4")
    np.testing.assert_allclose(erf(x), [math.erf(value) for value in x], rtol=5e-7)


@pytest.mark.parametrize(
    "op",
    [
        *("Add", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
        *("Max", "Min", "Mul", "Pow", "Sub", "Sum"),
    ],
)
@pytest.mark.parametrize("other", [(), (4,), (6, 1, 1), (2, 1, 5, 4), (3, 1, 1, 1, 1)])
def test_binary(op, other):
    check_op(op, np.abs(X), normal(*other, seed=1), splits=True)


@pytest.mark.parametrize("op", ["And", "Or", "Xor"])
def test_logic(op):
    check_op(op, X > 0, X[0] > 1, splits=True)


def test_other_elementwise():
    check_op("Not", X > 0, splits=True)
    check_op("Where", X > 0, normal(5, 1), normal(6, 1, 4), splits=True)
    check_op("Max", X, normal(4), normal(5, 1), splits=True)
    check_op("Pow", X, np.full((1, 1, 1, 1, 1), 2, np.float32), splits=True)
    check_op("Pow", ints(2, 3, -4), ints(3, 2, 1))
    check_op("Div", ints(7, -7, 7, -7, 2**60 + 1), ints(2, 2, -2, -2, 1))
    check_op("Relu", np.array([-3, 4], np.int32))


@pytest.mark.parametrize("to", [TensorProto.INT32, TensorProto.BOOL, TensorProto.DOUBLE])
def test_cast(to):
    check_op("Cast", X * 3, to=to, splits=True)


def test_clip():
    low, high = np.float32(-0.5), np.float32(0.25)
    for bounds in [(low, high), (low,), (None, high), (high, low), ()]:
        check_op("Clip", X, *bounds, splits=True)
    check_op("Clip", X, min=0.0, max=0.5, opset=10, splits=True)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_softmax(opset, axis):
    check_op("Softmax", X * 30, axis=axis, opset=opset, splits=axis != 0)


@pytest.mark.parametrize("shape", [(3, 6), (1, 6, 7), (2, 6, 5, 4)])
def test_batch_norm(shape):
    terms = [normal(6, seed=seed) for seed in range(3)] + [np.abs(normal(6))]
    check_op("BatchNormalization", normal(*shape), *terms, epsilon=1e-3, opset=11, splits=True)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5, 4), (4, 3)),
        ((1, 4), (4, 9)),
        ((2, 5, 4), (4, 3)),
        ((5, 4), (2, 4, 3)),
        ((2, 1, 5, 4), (3, 4, 2)),
        ((1, 3, 5, 1), (1, 3, 1, 2)),
        ((4,), (4, 3)),
        ((2, 5, 4), (4,)),
        ((4,), (4,)),
    ],
)
def test_matmul(a, b):
    check_op("MatMul", normal(*a), normal(*b, seed=1), splits=min(len(a), len(b)) > 1)


@pytest.mark.parametrize(
    ("rows", "terms", "columns"), [(16, 128, 64), (37, 450, 65), (130, 129, 1100)]
)
def test_a_large_product(rows, terms, columns):
    check_op("MatMul", normal(2, rows, terms), normal(terms, columns, seed=1))


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"])
@pytest.mark.parametrize("axes", [[0], [1], [-1], [1, 3], None])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_reduce(op, axes, keepdims):
    check_op(op, X, axes and ints(*axes), keepdims=keepdims, splits=bool(axes))
    check_op(op, X, axes=axes, keepdims=keepdims, opset=11, blocks=[4])


def test_reduce_nothing():
    check_op("ReduceSum", X, ints(), noop_with_empty_axes=1, splits=True)


@given(st.data(), st.sampled_from(["MaxPool", "AveragePool"]), st.integers(1, 3))
def test_pool(data, op, rank):
    def per_axis(low, high):
        return data.draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    window = {
        "kernel_shape": per_axis(2, 3),
        "strides": per_axis(1, 3),
        "pads": per_axis(0, 1) + per_axis(0, 1),
        "dilations": per_axis(1, 2),
        "ceil_mode": data.draw(st.integers(0, 1)),
    }
    if op == "AveragePool":
        window["count_include_pad"] = data.draw(st.integers(0, 1))
    check_op(op, normal(1, 3, *per_axis(5, 9)), opset=19, splits=True, **window)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_pool_with_automatic_padding(op, auto_pad):
    check_op(op, X, kernel_shape=[2, 3], strides=[2, 2], auto_pad=auto_pad, opset=11)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
def test_global_pool(op):
    check_op(op, X, splits=True)


@pytest.mark.parametrize(
    "transform", ["align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"]
)
@pytest.mark.parametrize(
    "mode",
    [{"mode": "linear"}]
    + [{"nearest_mode": m} for m in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")],
)
def test_resize(transform, mode):
    options = {"coordinate_transformation_mode": transform, "blocks": [7], "splits": True, **mode}
    for scales in ([2, 3], [0.6, 1.5], [1, 1.75]):
        check_op("Resize", X, None, np.array([1, 1, *scales], np.float32), **options)
    for sizes in ([9, 7], [1, 3]):
        check_op("Resize", X, None, None, ints(2, 6, *sizes), **options)


@pytest.mark.parametrize("shape", [(2, -1), (0, 0, 20), (12, 20), (-1,), (1, 2, 3, 2, 20), (5, 48)])
def test_reshape(shape):
    check_op("Reshape", X, ints(*shape), blocks=(2, 3, 4, 12))


def test_other_shape_ops():
    thin = normal(1, 4, 1, 3)
    for axis in (0, 1, 3, -1):
        check_op("Flatten", X, axis=axis, blocks=(2, 4, 12))
    check_op("Squeeze", thin, blocks=(2, 4, 12), splits=True)
    check_op("Squeeze", thin, ints(-2), splits=True)
    check_op("Squeeze", thin, axes=[0], opset=11, splits=True)
    check_op("Unsqueeze", thin, ints(0, -1), splits=True)
    check_op("Unsqueeze", thin, axes=[2], opset=11, splits=True)
    check_op("Expand", thin, ints(2, 3, 1, 5, 1), splits=True)
    check_op("Shape", X, start=1, end=-1)
    check_op("Size", X)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat_split_and_gather(axis):
    x = normal(4, 6, 8)
    check_op("Concat", x, x.take([0], axis), x.take([], axis), -x, axis=axis, splits=True)
    check_op("Split", x, ints(1, x.shape[axis] - 1), axis=axis, outputs=2, splits=axis != 0)
    check_op("Split", x, axis=axis, outputs=2, opset=11)
    for indices in (np.array(-1), ints(3, 0), ints(1, 2, 0, -2, 1, 1).reshape(2, 3)):
        check_op("Gather", x, indices, axis=axis, blocks=(2, 9), splits=True)


def test_split_into_unequal_parts():
    check_op("Split", normal(2, 7), axis=1, outputs=3, num_outputs=3, splits=True)


@given(st.data(), shapes)
def test_slice(data, shape):
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))

    def per_axis(values):
        return ints(*(data.draw(values) for _ in axes))

    ends = st.integers(-7, 7) | st.just(-(2**63) + 1) | st.just(2**40)
    steps = per_axis(st.sampled_from([1, 1, 2, 3, -1, -2]))
    check_op("Slice", normal(*shape), per_axis(ends), per_axis(ends), ints(*axes), steps)


def test_slice_by_attributes():
    check_op("Slice", X, starts=[1, -3], ends=[100, -1], axes=[1, 2], opset=9, splits=True)


@given(st.data(), npst.array_shapes(min_dims=1, max_dims=4, max_side=11))
def test_transpose(data, shape):
    perm = data.draw(st.none() | st.permutations(range(len(shape))))
    check_op("Transpose", normal(*shape), perm=perm, splits=math.prod(shape) > 1 or None)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_tiles_of_every_width_and_direction(dtype):
    x = (np.arange(3 * 150 * 70) % 2039).reshape(3, 150, 70).astype(dtype)
    for view in (x.transpose(0, 2, 1), x.T, np.rot90(x[1]), np.rot90(x[2, ::2], 3)):
        np.testing.assert_array_equal(copy_in_tiles(view), view)
