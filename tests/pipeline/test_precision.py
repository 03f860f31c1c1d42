from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tensortap.pipeline.execution import execute
from tensortap.pipeline.executors import Threads
from tensortap.pipeline.precision import Precision
from tests.support.models import build, every_tensor, node, normal, plan_of

X, W = normal(4, 600), normal(4, 600, seed=1)
CHAIN = build([node("Mul", "x w", "a"), node("Add", "a x", "b")], {"x": X}, {"w": W})


def run(model, feeds, name="fp16", overflow="inf", keep=()):
    precision = Precision.named(name, overflow, frozenset(keep))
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
    plan, precisions = plan_of(CHAIN, {"x": X}, 3), [Precision(), Precision.named("fp16")]
    outputs = execute(plan, {"x": X}, precisions, {}, Threads(2)).outputs
    np.testing.assert_array_equal(outputs[0]["b"], X * W + X)
    np.testing.assert_array_equal(outputs[1]["b"], run(CHAIN, {"x": X})["b"])


def test_a_local_precision_gives_each_layer_exact_inputs():
    precisions = [Precision(), replace(Precision.named("fp16"), local=True)]
    outputs = execute(plan_of(CHAIN, {"x": X}, 3), {"x": X}, precisions, {}, Threads(2)).outputs
    np.testing.assert_array_equal(outputs[1]["b"], half(half(X * W) + half(X)))
