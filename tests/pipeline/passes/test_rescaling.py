import numpy as np
import onnx
import pytest

from tensortap.ops.formats.floats import FP16
from tensortap.pipeline.export.writer import write_onnx
from tensortap.pipeline.frontends.onnx.load import from_proto
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.passes.rescaling.magnitudes import Magnitude, weight_magnitudes
from tensortap.pipeline.passes.rescaling.masks import mask_constants
from tensortap.pipeline.passes.rescaling.rewrite import rescale
from tests.support.faults import scalars
from tests.support.models import build, ints, node, normal
from tests.support.oracles import runtime_tensors, snr_db

SHAPE = (2, 4, 4, 4)
WEIGHTS = {
    "filters": normal(4, 4, 3, 3),
    "square": normal(4, 4),
    "gain": normal(4, seed=1),
    "bias": normal(4, seed=2),
    "variance": np.abs(normal(4, seed=3)),
    "nothing": np.float32(0),
    "axes": ints(3),
    "pads": ints(0, 0, 0, 1, 0, 0, 0, -1),
    "order": ints(3, 1, 0, 2),
    "rows": ints(-1, 4),
    "shape": ints(*SHAPE),
    "scales": np.ones(4, np.float32),
    "chosen": normal(*SHAPE) > 0,
    **scalars(two=2, six=6, small=1e-4),
}
# From `a`, and perhaps an earlier tensor `b`, to `y`. Names that start with `t` are their own.
STEPS = [
    [("Conv", "a filters bias", "y", {"pads": [1] * 4})],
    [("ConvTranspose", "a filters", "y", {"pads": [1] * 4})],
    [("MatMul", "a square", "y")],
    [("MatMul", "a b", "y")],
    [("Einsum", "a square", "y", {"equation": "nchw,wv->nchv"})],
    [("Reshape", "a rows", "t"), ("Gemm", "t square bias", "t2"), ("Reshape", "t2 shape", "y")],
    [("BatchNormalization", "a gain bias bias variance", "y", {"epsilon": 0.1})],
    [("InstanceNormalization", "a gain bias", "y", {"epsilon": 0.1})],
    [("LayerNormalization", "a gain bias", "y", {"epsilon": 0.1})],
    [("LpNormalization", "a", "y")],
    *([("Neg", "b", "t"), (op, "a t", "y")] for op in ("Sub", "Mul", "Max", "Min")),
    *([(op, "a b", "y")] for op in ("Add", "Mean", "Mul")),
    *([(op, "a", "y")] for op in ("Relu", "LeakyRelu", "Abs", "Neg", "Sign")),
    [("Add", "a bias", "y")],
    [("PRelu", "a gain", "y")],
    [("Clip", "a nothing six", "y")],
    [("Pad", "a pads six", "y")],
    [("Where", "chosen a b", "y")],
    [("Gather", "a order", "y", {"axis": 2})],
    [("Resize", "a _ scales", "y")],
    [("AveragePool", "a", "y", {"kernel_shape": [3, 3], "pads": [1] * 4})],
    [("Split", "a", "t t2", {"num_outputs": 2}), ("Concat", "t2 t", "y", {"axis": 0})],
    [("MatMul", "b square", "t"), ("HardSigmoid", "t", "t2"), ("Mul", "a t2", "y")],
    [("MatMul", "a square", "t"), ("Tanh", "t", "y")],
    [("GlobalAveragePool", "b", "t"), ("Add", "a t", "y")],
    [("ReduceL2", "a axes", "t"), ("Add", "t small", "t2"), ("Div", "b t2", "y")],
    [("ReduceSumSquare", "a axes", "t"), ("Sqrt", "t", "t2"), ("Sub", "b t2", "y")],
    [
        ("Pow", "a two", "t"),
        ("ReduceMean", "t axes", "t2"),
        ("Add", "t2 small", "t3"),
        ("Sqrt", "t3", "t4"),
        ("Reciprocal", "t4", "t5"),
        ("Mul", "a t5", "y"),
    ],
]


def chained(steps, random):
    """Between two products with weights of their own, and with other weights shared or not."""
    nodes, weights = [node("MatMul", "x first", "v0")], {"first": normal(4, 4, seed=4)}
    for at, step in enumerate(steps):
        suffix = random.choice(["", str(at)])
        names = {"a": f"v{at}", "b": f"v{random.integers(at + 1)}", "y": f"v{at + 1}", "_": "_"}
        names |= {name: name + suffix for name in WEIGHTS}
        for op, inputs, outputs, *attributes in step:
            weights |= {names[x]: WEIGHTS[x] for x in inputs.split() if x in WEIGHTS}
            sides = ([names.get(x, f"{x}_{at}") for x in y.split()] for y in (inputs, outputs))
            nodes.append(node(op, *sides, **dict(*attributes)))
    nodes.append(node("MatMul", f"v{len(steps)} last", "y"))
    return build(nodes, {"x": SHAPE}, weights | {"last": normal(4, 4, seed=5)})


def magnitudes_of(model, feeds):
    tensors = runtime_tensors(model, feeds) | feeds
    found = {n: Magnitude.of(x, x.size) for n, x in tensors.items() if x.dtype == np.float32}
    return found | weight_magnitudes(from_proto(model))


def rescaled(model, magnitudes, folder):
    graph, scalings = rescale(from_proto(model), magnitudes, FP16)
    write_onnx(graph, Numerics(), folder / "rescaled.onnx")
    return onnx.load(folder / "rescaled.onnx"), scalings


def forced(steps, random, folder):
    """Says that every tensor overflows, and checks that the function stays the same."""
    model, feeds = chained(steps, random), {"x": normal(*SHAPE)}
    magnitudes = magnitudes_of(model, feeds)
    for name in (x.output[0] for x in model.graph.node[:-1]):
        magnitudes[name] = magnitudes[name]._replace(peak=2.0 ** random.integers(16, 21))
    new, scalings = rescaled(model, magnitudes, folder)
    expected, actual = (runtime_tensors(x, feeds)["y"] for x in (model, new))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6 * np.abs(expected).max())
    return scalings


@pytest.mark.parametrize("step", STEPS, ids=lambda step: "-".join(op for op, *_ in step))
def test_a_factor_passes_each_operator(tmp_path, step):
    assert "first" in {
        scaling.name for scaling in forced([step], np.random.default_rng(0), tmp_path)
    }


def test_the_function_of_a_random_graph_is_unchanged(tmp_path):
    random = np.random.default_rng(0)
    graphs = ([STEPS[at] for at in random.integers(len(STEPS), size=5)] for _ in range(50))
    assert sum(bool(forced(steps, random, tmp_path)) for steps in graphs) > 35


def test_a_model_that_is_in_range_is_left_alone(tmp_path):
    model = chained(STEPS[:3], np.random.default_rng(0))
    _, scalings = rescaled(model, magnitudes_of(model, {"x": normal(*SHAPE) / 8}), tmp_path)
    assert scalings == []


@pytest.mark.parametrize(
    ("reader", "growth"),
    [(node("Conv", "t filters", "u"), 100), (node("GlobalAveragePool", "t", "u"), 64 * 64 / 8)],
)
def test_room_is_left_for_what_grows_inside_a_layer(tmp_path, reader, growth):
    nodes = [node("Conv", "x first", "h"), node("Relu", "h", "t"), reader]
    weights = {"first": 500 * normal(4, 4, 1, 1), "last": normal(4, 4, 1, 1) / 100}
    weights["filters"] = normal(4, 4, 3, 3) / 100
    feeds = {"x": normal(1, 4, 64, 64)}
    model = build([*nodes, node("Conv", "u last", "y")], feeds, weights)
    new, scalings = rescaled(model, magnitudes_of(model, feeds), tmp_path)
    before, after = (runtime_tensors(x, feeds)["t"].max() for x in (model, new))
    assert after * growth < FP16.largest / 2 < before * growth
    assert before < FP16.largest / 4
    assert {scaling.kind for scaling in scalings} == {"weight"}


@pytest.mark.parametrize(("least", "changes_epsilon"), [(100, False), (0, True)])
def test_a_batch_norm_keeps_its_epsilon_if_its_variance_can_make_up(
    tmp_path, least, changes_epsilon
):
    norm = node("BatchNormalization", "x gain bias bias variance", "y", epsilon=0.1)
    weights = {name: WEIGHTS[name] for name in ("gain", "bias")}
    weights["variance"] = np.array([least, 200, 300, 1e6], np.float32)
    model, feeds = build([norm], {"x": SHAPE}, weights), {"x": normal(*SHAPE)}
    new, scalings = rescaled(model, magnitudes_of(model, feeds), tmp_path)
    assert "variance" in {scaling.name for scaling in scalings}
    assert ("epsilon" in {scaling.kind for scaling in scalings}) == changes_epsilon
    assert snr_db(runtime_tensors(model, feeds)["y"], runtime_tensors(new, feeds)["y"]) > 120


@pytest.mark.parametrize(("last", "expected"), [("Softmax", ["huge"]), ("Sigmoid", [])])
def test_a_constant_is_a_mask_only_if_it_reaches_nothing_but_softmaxes(last, expected):
    nodes = [node("Mul", "mask huge", "m"), node("Add", "x m", "s"), node("Softmax", "s", "p")]
    nodes += [node(last, "s", "q"), node("Add", "p q", "y")]
    graph = from_proto(build(nodes, {"x": [4], "mask": [4]}, scalars(huge=-1e9)))
    assert mask_constants(graph, weight_magnitudes(graph), FP16) == expected
