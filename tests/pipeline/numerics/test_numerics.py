from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tensortap.ops.arithmetic.peaks import ANY_DEVICE
from tensortap.ops.formats.floats import BF16, FP16
from tensortap.ops.formats.grids import Grid
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Threads
from tensortap.pipeline.numerics.policy import LayerNumerics, Numerics
from tests.support.models import build, every_tensor, node, normal, plan_of, unchained
from tests.support.oracles import runtime_tensors, session

X, W = normal(4, 600), normal(4, 600, seed=1)
NOTHING = {"nothing": np.float32(0)}
CHAIN = build([node("Mul", "x w", "a"), node("Add", "a x", "b")], {"x": X}, {"w": W})


def run(model, feeds, name="fp16", overflow="inf", keep=()):
    precision = Numerics.named(name, overflow, frozenset(keep))
    return every_tensor(plan_of(model, feeds, blocks=2), feeds, precision)


def half(x, dtype=np.float16):
    return x.astype(dtype).astype(np.float32)


@pytest.mark.parametrize(("name", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_inputs_weights_and_outputs_are_rounded(name, dtype):
    given = X.copy()
    found = run(CHAIN, {"x": given}, name)
    a = half(half(X, dtype) * half(W, dtype), dtype)
    np.testing.assert_array_equal(found["a"], a)
    np.testing.assert_array_equal(found["b"], half(a + half(X, dtype), dtype))
    np.testing.assert_array_equal(given, X)


def test_a_kept_layer_rounds_nothing_and_its_reader_rounds_a_copy():
    found = run(CHAIN, {"x": X}, keep=["a"])
    np.testing.assert_array_equal(found["a"], X * W)
    np.testing.assert_array_equal(found["b"], half(half(X * W) + half(X)))


@pytest.mark.parametrize(("overflow", "expected"), [("inf", np.inf), ("saturate", 65504)])
def test_overflow(overflow, expected):
    feeds = {"x": np.array([300, -300], np.float32)}
    model = build([node("Abs", "x", "a"), node("Mul", "x a", "y")], feeds)
    assert run(model, feeds, overflow=overflow)["y"].tolist() == [expected, -expected]


def test_values_that_feed_only_a_shape_are_not_rounded():
    """2049 is not an fp16 number."""
    nodes = [
        node("Shape", "x", "shape"),
        node("Cast", "shape", "length", to=TensorProto.FLOAT),
        node("Mul", "length one", "scaled"),
        node("Cast", "scaled", "again", to=TensorProto.INT64),
        node("Reshape", "x again", "y"),
        node("Cast", "shape", "count", to=TensorProto.FLOAT),
        node("Div", "y count", "z"),
    ]
    feeds = {"x": normal(2049)}
    found = run(build(nodes, feeds, {"one": np.float32(1)}), feeds)
    assert [found[name].item() for name in ("scaled", "again", "count")] == [2049, 2049, 2048]


def test_scales_and_attributes_are_not_rounded():
    feeds = {"x": np.ones((1, 1, 1, 1000), np.float32)}
    scales = np.array([1, 1, 1, 1.0031], np.float32)  # 1.00293 in fp16
    nodes = [
        node("Resize", "x _ scales", "a"),
        node("HardSigmoid", "a", "b", alpha=1e5, beta=-99999.5),
    ]
    found = run(build(nodes, feeds, {"scales": scales}), feeds)
    np.testing.assert_array_equal(found["b"], np.full((1, 1, 1, 1003), 0.5))


def test_scores_that_end_as_indices_are_rounded():
    feeds = {"x": np.array([1, 1.0001], np.float32)}
    nodes = [node("Relu", "x", "a"), node("ArgMax", "a", "i"), node("Gather", "x i", "y")]
    assert run(build(nodes, feeds), feeds)["i"].tolist() == [0]


def test_a_model_that_is_already_fp16_takes_the_same_path():
    feeds = {"x": X.astype(np.float16)}
    model = build(list(CHAIN.graph.node), feeds, {"w": W.astype(np.float16)})
    np.testing.assert_array_equal(run(model, feeds, "fp32")["b"], run(CHAIN, {"x": X})["b"])


def test_precisions_in_step_equal_separate_runs():
    plan, precisions = plan_of(CHAIN, {"x": X}, 3), [Numerics(), Numerics.named("fp16")]
    outputs = execute(plan, {"x": X}, precisions, {}, Threads(2)).outputs
    np.testing.assert_array_equal(outputs[0]["b"], X * W + X)
    np.testing.assert_array_equal(outputs[1]["b"], run(CHAIN, {"x": X})["b"])


def test_a_local_precision_gives_each_layer_exact_inputs():
    precisions = [Numerics(), replace(Numerics.named("fp16"), local=True)]
    outputs = execute(plan_of(CHAIN, {"x": X}, 3), {"x": X}, precisions, {}, Threads(2)).outputs
    np.testing.assert_array_equal(outputs[1]["b"], half(half(X * W) + half(X)))


def test_a_layers_weight_input_and_output_each_have_their_own_format():
    rows = Grid(np.abs(W).max(axis=1) / 127, np.zeros(4, np.int8))
    product = LayerNumerics(inputs=BF16, weights=rows, outputs=FP16)
    steps = Grid(np.float32(1e-3), np.int16(-5))
    numerics = Numerics(layers={"a": product, "b": LayerNumerics(tensors=(("b", steps),))})
    weight = np.rint(W / rows.scale[:, None]) * rows.scale[:, None]
    a = half(half(X, ml_dtypes.bfloat16) * weight)
    for blocks in (1, 2, 8):
        plan = plan_of(CHAIN, {"x": X}, blocks)
        for found in (every_tensor(p, {"x": X}, numerics) for p in (plan, unchained(plan))):
            np.testing.assert_array_equal(found["a"], a)
            np.testing.assert_array_equal(found["b"], np.rint((a + X) / steps.scale) * steps.scale)


@pytest.mark.parametrize("codes", [np.int8, np.uint8, np.int16, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(
    ("shape", "placement"),
    [
        ((), {}),
        ((4,), {"axis": 0}),
        ((600,), {"axis": -1}),
        ((4, 19), {"axis": 1, "block_size": 32}),
    ],
)
def test_a_grid_rounds_as_onnx_runtimes_quantize_and_dequantize_do(codes, shape, placement):
    scale = np.asarray(0.01 + np.abs(normal(*shape)) / 9, np.float32)
    zero = np.asarray(np.abs(normal(*shape, seed=1)) * 2).astype(np.int8).astype(codes)
    pair = [
        node("QuantizeLinear", "x scale zero", "q", **placement),
        node("DequantizeLinear", "q scale zero", "y", **placement),
    ]
    oracle = build(pair, {"x": X}, {"scale": scale, "zero": zero}, opset=21)
    (expected,) = session(oracle, every_output=False).run(None, {"x": X})
    numerics = Numerics(LayerNumerics(outputs=Grid(scale, zero, **placement)))
    for op in ("Identity", "Sum"):  # on arrays, and in a chain
        model = build([node(op, "x" if op == "Identity" else "x nothing", "y")], {"x": X}, NOTHING)
        for blocks in (1, 3, 12):
            found = every_tensor(plan_of(model, {"x": X}, blocks), {"x": X}, numerics)
            np.testing.assert_array_equal(found["y"], expected)


@pytest.mark.parametrize(
    ("op", "x", "w", "attributes"),
    [
        ("MatMul", (3, 4000), (4000, 2), {}),
        ("Gemm", (3, 4000), (2, 4000), {"transB": 1}),
        ("Conv", (1, 2000, 5, 5), (4, 1000, 2, 2), {"group": 2, "strides": [2, 1]}),
    ],
)
def test_a_layer_sums_as_its_arithmetic_says(op, x, w, attributes):
    """From 2,048 on, adding 1 changes no fp16 number."""
    numerics = Numerics(layers={"y": LayerNumerics(outputs=FP16, arithmetic=ANY_DEVICE)})

    def result(x, w, blocks):
        model = build([node(op, "x w", "y", **attributes)], {"x": x}, {"w": w})
        ours = every_tensor(plan_of(model, {"x": x}, blocks), {"x": x}, numerics)
        return ours["y"], runtime_tensors(model, {"x": x})["y"]

    ours, exact = result(np.ones(x, "f4"), np.ones(w, "f4"), 1)
    assert (set(ours.flat), set(exact.flat)) == ({2048}, {4000})
    np.testing.assert_array_equal(*result(np.sign(normal(*x)), np.sign(normal(*w)), 3))
