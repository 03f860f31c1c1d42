"""Quantized operators and narrow formats: against ONNX Runtime, and blocked against whole."""

import ml_dtypes
import numpy as np
import pytest

from tensortap import Profiler, open_run
from tests.support.models import build, node, normal, saved
from tests.support.oracles import check_op, session

X = normal(2, 6, 5, 4) * 3


def codes(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    random = np.random.default_rng([seed, *shape])
    return np.asarray(random.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def scales(*shape):
    return np.asarray(np.abs(normal(*shape)) / 50 + 0.01, np.float32)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize(
    ("shape", "options"),
    [((), {}), ((6,), {}), ((2,), {"axis": 0}), ((2, 6, 3, 4), {"axis": 2, "block_size": 2})],
)
def test_quantize_and_dequantize(dtype, shape, options):
    terms = scales(*shape), codes(dtype, *shape)
    check_op("QuantizeLinear", X, *terms, opset=21, splits=True, **options)
    check_op("DequantizeLinear", codes(dtype, *X.shape), *terms, opset=21, splits=True, **options)


def test_halves_round_to_even_and_infinities_saturate():
    x = np.array([0.5, 1.5, 2.5, -0.5, np.inf, -np.inf, 1e20], np.float32)
    check_op("QuantizeLinear", x, np.float32(1), np.int8(3))
    check_op("QuantizeLinear", x, np.float32(1))


@pytest.mark.parametrize("x", [X, np.abs(X), -np.abs(X), X * 0])
def test_dynamic_quantize(x):
    check_op("DynamicQuantizeLinear", x, outputs=3)


def test_integer_products_are_exact_past_the_reach_of_float32():
    a, b = codes(np.uint8, 2, 3, 4001) | 128, codes(np.uint8, 4001, 5) | 128
    check_op("MatMulInteger", a, b, splits=True)
    check_op("MatMulInteger", a[0, :1], b, np.uint8(3), codes(np.uint8, 5), splits=True)


def test_linear_matmul():
    a = codes(np.uint8, 2, 3, 9), scales(), np.uint8(120)
    for shape in ((), (5,)):
        b = codes(np.uint8, 9, 5), scales(*shape), codes(np.uint8, *shape)
        check_op(
            "QLinearMatMul", *a, *b, np.float32(0.3), np.uint8(99), blocks=(2, 12), splits=True
        )


@pytest.mark.parametrize("group", [1, 2, 6])
def test_convolutions(group):
    x, w = codes(np.uint8, 2, 6, 7, 5), codes(np.uint8, 6, 6 // group, 3, 3)
    options = {"group": group, "pads": [1, 0, 1, 2], "strides": [2, 1], "splits": True}
    check_op("ConvInteger", x, w, np.uint8(7), np.uint8(130), **options)
    filters = w, scales(6), np.full(6, 128, np.uint8)
    result = np.float32(0.2), np.uint8(100), codes(np.int16, 6).astype(np.int32)
    check_op("QLinearConv", x, scales(), np.uint8(128), *filters, *result, **options)


NARROW = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4, ml_dtypes.uint4]


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_narrow_tensors_get_statistics_and_dumps(dtype, precision, tmp_path):
    nodes = [
        node("QuantizeLinear", "x scale zero", "q"),
        node("DequantizeLinear", "q scale zero", "y"),
    ]
    feeds = {"x": (X * 8).round() / 2}
    weights = {
        "scale": np.float32(0.0625 if "float" in str(dtype) else 4),
        "zero": np.zeros((), dtype),
    }
    model = build(nodes, feeds, weights, opset=21)
    profiler = Profiler(saved(model, tmp_path), blocks=3, precision=precision)
    row, _ = profiler.run(feeds, output=tmp_path / "run", dump=True).to_dict()["tensors"]
    (expected,) = session(model, every_output=False).run(None, feeds)
    steps, run = expected / weights["scale"], open_run(tmp_path / "run")
    np.testing.assert_array_equal(run.tensor("y"), expected)
    np.testing.assert_array_equal(run.tensor("q").astype(np.float32), steps)
    assert (row["dtype"], row["min"], row["max"]) == (
        np.dtype(dtype).name,
        steps.min(),
        steps.max(),
    )
    assert row["mean"] == pytest.approx(steps.mean())
