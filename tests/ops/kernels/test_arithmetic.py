"""Activations, norms, products and reductions: against ONNX Runtime, and blocked against whole."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortap.ops.kernels.softmax import softmax
from tests.support.models import build, every_tensor, ints, node, normal, plan_of
from tests.support.oracles import assert_same, check_op

X = normal(2, 6, 5, 4)
WHOLE_NUMBERS = (X * 20).astype(np.int32)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        *((op, {}) for op in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh")),
        *((op, {}) for op in ("Tan", "HardSwish", "Mish", "Softplus", "Softsign", "Gelu", "Selu")),
        *((op, {"alpha": 0.3}) for op in ("Celu", "Elu", "LeakyRelu", "ThresholdedRelu")),
        ("Selu", {"alpha": 2.0, "gamma": 3.0}),
        ("Gelu", {"approximate": "tanh"}),
    ],
)
def test_activation(op, attributes):
    check_op(op, X * 3, opset=20, splits=True, **attributes)
    check_op(op, np.array(-0.3, np.float32), opset=20, blocks=[], **attributes)


@pytest.mark.parametrize("op", ["Elu", "LeakyRelu", "Mish", "Softplus", "IsNaN", "IsInf"])
def test_extreme_values(op):
    check_op(op, np.array([np.nan, np.inf, -np.inf, 0, -200, 200], np.float32))


def test_other_elementwise():
    check_op("Swish", X, alpha=1.5, opset=24, splits=True)
    check_op("PRelu", X, normal(6, 1, 1), splits=True)
    check_op("Mean", X, normal(4), normal(5, 1), splits=True)
    check_op("Mod", X, normal(4), fmod=1, splits=True)
    check_op("Mod", WHOLE_NUMBERS, np.array([3, -3, 7, -2], np.int32), splits=True)
    check_op("IsInf", np.array([np.inf, -np.inf, 1], np.float32), detect_negative=0)
    check_op("CastLike", X * 9, ints(1, 2, 3), splits=True)


def test_bits():
    check_op("BitwiseNot", WHOLE_NUMBERS, splits=True)
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        check_op(op, WHOLE_NUMBERS, WHOLE_NUMBERS[0, 0], splits=True)
    for direction in ("LEFT", "RIGHT"):
        values, amounts = WHOLE_NUMBERS.astype(np.uint8), np.arange(4, dtype=np.uint8)
        check_op("BitShift", values, amounts, direction=direction, splits=True)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_log_softmax(opset, axis):
    check_op("LogSoftmax", X * 30, axis=axis, opset=opset, splits=axis != 0)


@given(st.integers(1, 70), st.integers(1, 300), st.sampled_from([0.01, 1, 30]))
def test_softmax_is_right_down_to_the_subnormals(rows, length, spread):
    x = normal(rows, length) * np.float32(spread)
    weights = np.exp((x - x.max(axis=1, keepdims=True)).astype(np.float64))
    expected = weights / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(softmax(x), expected, rtol=1e-6, atol=3e-45)


def test_softmax_of_non_finite_values():
    inf, nan = np.inf, np.nan
    x = np.array([[0, -inf], [-3e38, -1], [-inf, -inf], [inf, 0], [nan, 0], [0, -nan]], np.float32)
    np.testing.assert_array_equal(softmax(x), [[1, 0], [0, 1], *[[nan, nan]] * 4])


@pytest.mark.parametrize("axis", [0, 1, -2, -1])
def test_norms_over_trailing_axes(axis):
    scale, bias = normal(*X.shape[axis:], seed=1), normal(*X.shape[axis:], seed=2)
    check_op("LayerNormalization", X + 3, scale, bias, axis=axis, outputs=3, splits=axis != 0)
    check_op("LayerNormalization", X, scale, axis=axis, epsilon=0.1)
    check_op("RMSNormalization", X, scale, axis=axis, opset=23, splits=axis != 0)


def test_norms_over_channels():
    scale, bias = normal(6, seed=1), normal(6, seed=2)
    check_op("InstanceNormalization", X, scale, bias, epsilon=0.01, splits=True)
    check_op("LRN", X * 9, size=3, alpha=0.1, beta=0.6, bias=2.0, splits=True)
    for p in (1, 2):
        check_op("LpNormalization", X * (X[:, :1] > 0), axis=1, p=p, splits=True)


@pytest.mark.parametrize("transposed_a", [0, 1])
@pytest.mark.parametrize("transposed_b", [0, 1])
@pytest.mark.parametrize("c", [None, (), (5,), (2, 1), (2, 5)])
def test_gemm(transposed_a, transposed_b, c):
    a, b = normal(2, 4), normal(4, 5)
    operands = a.T.copy() if transposed_a else a, b.T.copy() if transposed_b else b
    options = {"transA": transposed_a, "transB": transposed_b, "alpha": 0.5, "beta": 2.0}
    check_op("Gemm", *operands, None if c is None else normal(*c), splits=True, **options)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk->...ki", [(2, 1, 4, 5), (2, 3, 5, 6)]),
        ("kj,ji", [(4, 5), (5, 6)]),
        ("...ii->...i", [(2, 5, 5)]),
        ("ij,jk,kl->li", [(3, 4), (4, 5), (5, 6)]),
    ],
)
def test_einsum(equation, shapes):
    check_op("Einsum", *(normal(*shape) for shape in shapes), equation=equation, splits=True)


@pytest.mark.parametrize("op", ["L1", "L2", "LogSum", "LogSumExp", "SumSquare"])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_composite_reductions(op, keepdims):
    check_op(f"Reduce{op}", np.abs(X) * 50, ints(1, -1), keepdims=keepdims, splits=True)
    check_op(f"Reduce{op}", np.abs(X), keepdims=keepdims, opset=11)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("flags", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_positions_and_running_sums(axis, flags):
    for op in ("ArgMax", "ArgMin"):
        check_op(op, X.round(), axis=axis, keepdims=flags[0], select_last_index=flags[1])
    check_op("CumSum", X, np.array(axis), exclusive=flags[0], reverse=flags[1], splits=axis != 0)


def test_lp_pools():
    check_op("LpPool", X, kernel_shape=[2, 3], pads=[1, 0, 0, 1], strides=[2, 1], p=3, splits=True)
    check_op("GlobalLpPool", X, p=3, splits=True)


@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_with_indices(storage_order):
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
    check_op("MaxPool", X.round(), outputs=2, storage_order=storage_order, **window)


@pytest.mark.parametrize("groups", [1, 3, 6])
def test_group_norm(groups):
    terms = normal(6, seed=1), normal(6, seed=2)
    check_op("GroupNormalization", X, *terms, num_groups=groups, opset=21, splits=True)


@pytest.mark.parametrize(
    ("a", "transposed"), [((4,), 0), ((4,), 1), ((2, 3, 4), 0), ((2, 4, 3), 1)]
)
def test_gemm_of_any_rank(a, transposed):
    feeds, weights = {"a": normal(*a)}, {"b": normal(4, 5), "c": normal(5)}
    model = build([node("Gemm", "a b c", "y", transA=transposed)], feeds, weights, opset=29)
    rows = feeds["a"].mT if transposed and len(a) > 1 else feeds["a"]
    for blocks in (1, 2, 30):
        result = every_tensor(plan_of(model, feeds, blocks), feeds)["y"]
        assert_same(result, rows @ weights["b"] + weights["c"])
