"""The matcher, on trees and DAGs of layers, and on the near misses that it must leave alone."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tensortap.pipeline.frontends.onnx.load import from_proto
from tensortap.pipeline.ir.flow import scopes
from tensortap.pipeline.ir.graph import Layer, Node
from tensortap.pipeline.ir.sources import MemorySource, read_whole
from tensortap.pipeline.passes.patterns import Op, Replacement, Tensor, Weight, fuse, rewriting
from tests.support.models import build, calls_made, ints, node, normal

X = Tensor("x")
SWISH = Op("Mul", (X, Op("Sigmoid", (X,))), any_order=True)
SHUFFLE = Op("Reshape", (Op("Transpose", (Op("Reshape", (X, Weight("shape"))),)),))
MATRIX = Weight("w", where=lambda kind: kind.ndim == 2)
HEAD = Op(("Gemm", "MatMul"), (Op("Flatten", (Op("GlobalAveragePool"),)), MATRIX), rest=Weight())
SLICES = Op("Concat", rest=Op("Slice", (X,), rest=Weight()))
WEIGHTS = {"s": ints(1, 2, 2, 4, 4), "t": ints(1, 4, 4, 4), "i": ints(0), "j": ints(2)}
WEIGHTS |= {"w": normal(4, 4), "v": normal(4), "yes": np.array(True)}


def nodes_of(text):
    """From "Op inputs > outputs; ..."."""
    parts = (line.strip().replace(" ", ">", 1).split(">") for line in text.split(";"))
    return [node(*part) for part in parts]


def graph_of(nodes, outputs=None):
    nodes = nodes_of(nodes) if isinstance(nodes, str) else nodes
    return from_proto(build(nodes, {"x": [1, 4, 4, 4], "z": [1, 4, 4, 4]}, WEIGHTS, outputs))


def fused(pattern, graph):
    """The layers that became one."""
    layers = rewriting(fuse(pattern))(graph).layers
    return [" ".join(layer.members) for layer in layers if layer.members]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (SWISH, "Sigmoid x > a; Mul x a > y", ["a y"]),
        (SWISH, "Sigmoid x > a; Mul a x > y", ["a y"]),
        (SWISH, "Sigmoid x > a; Mul a z > y", []),
        (SWISH, "Tanh x > a; Mul x a > y", []),
        (Op("Sub", (X, Op("Neg"))), "Neg x > a; Sub a z > y", []),
        (SHUFFLE, "Reshape x s > a; Transpose a > b; Reshape b t > y", ["a b y"]),
        (SHUFFLE, "Shape z > n; Reshape x n > a; Transpose a > b; Reshape b t > y", []),
        (HEAD, "GlobalAveragePool x > a; Flatten a > b; Gemm b w v > y", ["a b y"]),
        (HEAD, "GlobalAveragePool x > a; Flatten a > b; MatMul b w > y", ["a b y"]),
        (HEAD, "GlobalAveragePool x > a; Flatten a > b; MatMul b v > y", []),
        (HEAD, "GlobalAveragePool x > a; Flatten a > b; Gemm b w z > y", []),
        (
            SLICES,
            "Slice x i j > a; Slice x j i > b; Slice x i i > c; Concat a b c > y",
            ["a b c y"],
        ),
        (SLICES, "Slice x i j > a; Slice z i j > b; Concat a b > y", []),
        (SLICES, "Slice x i j > a; Concat a x > y", []),
        (Op("Sum", (Op("Neg"),), rest=None), "Neg x > a; Sum a a > y", ["a y"]),
        (Op("Sum", (Op("Neg"),), rest=None), "Neg x > a; Sum a z > y", []),
        (Op("Add", rest=Op("Split")), "Split x > a b; Add a b > y", ["a y"]),
        (Op("Neg", (Op("Split"),)), "Split x > a b; Neg a > y", []),
    ],
)
def test_a_pattern_matches_its_shape_and_no_other(pattern, text, expected):
    assert fused(pattern, graph_of(text)) == expected


def test_an_inner_layer_may_have_several_readers_inside_the_match():
    shared = Op("Neg", name="shared")
    diamond = Op("Add", (Op("Abs", (shared,)), Op("Exp", (shared,))))
    assert fused(diamond, graph_of("Neg x > a; Abs a > b; Exp a > c; Add b c > y")) == ["a b c y"]
    assert not fused(diamond, graph_of("Neg x > a; Neg x > d; Abs a > b; Exp d > c; Add b c > y"))


@pytest.mark.parametrize("inner", ["a", "b"])
def test_an_inner_tensor_has_no_other_reader_and_is_no_output(inner):
    text = "Reshape x s > a; Transpose a > b; Reshape b t > y"
    assert not fused(SHUFFLE, graph_of(text, ["y", inner]))
    assert not fused(SHUFFLE, graph_of(f"{text}; Neg {inner} > n", ["y", "n"]))


def test_a_rewrite_gets_the_captures_and_brings_layers_and_weights():
    def rewrite(match, x, shape):
        assert read_whole(shape).tolist() == [1, 2, 2, 4, 4]
        first = Layer("p", "Mul", (Node("Mul", (x, "new"), ("p",), 18),), ("p",))
        last = Layer("q", "Neg", (Node("Neg", ("p",), ("c",), 18),), match.layers[-1].outputs)
        return Replacement([first, last], {"new": MemorySource(normal(1))})

    graph = graph_of("Reshape x s > a; Transpose a > b; Exp z > e; Reshape b t > c; Add c e > y")
    result = rewriting((SHUFFLE, rewrite), fuse(Op("Add", (Op("Neg"),))))(graph)
    assert [layer.names for layer in result.layers] == [("e",), ("p",), ("q", "y")]
    assert list(result.weights) == ["new"]


def test_a_declined_match_gives_way_to_the_next():
    def only_b(match, term):
        return Replacement([match.merged()]) if term.name == "b" else None

    rule = Op("Add", (Op("Neg", name="term"),), any_order=True), only_b
    result = rewriting(rule)(graph_of("Neg x > a; Neg z > b; Add a b > y"))
    assert [layer.names for layer in result.layers] == [("a",), ("b", "y")]


def branching():
    def body(text, output):
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        return helper.make_graph(nodes_of(text), output, [], [result])

    taken, other = body("Abs a > b; Neg b > c; Abs c > d", "d"), body("Neg z > e", "e")
    return graph_of(
        [node("Neg", "x", "a"), node("If", "yes", "y", then_branch=taken, else_branch=other)]
    )


def test_a_match_lies_within_one_body():
    result = rewriting(fuse(Op("Abs", (Op("Neg"),))))(branching())
    assert [len(layer.nodes) for layer in result.layers if layer not in scopes(result)] == [1, 1]
    assert sorted(len(layer.nodes) for layer in scopes(result)) == [1, 1, 2]
    assert not fused(Op("If", (Op("Abs"),), any_order=True), branching())


def test_a_replacement_in_a_body_is_one_layer():
    def copied(match):
        return Replacement([layer.renamed({}) for layer in match.layers])

    graph = branching()
    assert rewriting((Op("Abs", (Op("Neg"),)), copied))(graph).layers == graph.layers


def test_the_work_grows_with_the_number_of_layers():
    def work(count):
        pairs = (f"Sigmoid x > a{i}; Mul x a{i} > y{i}" for i in range(count))
        graph = graph_of(";".join(pairs))
        return calls_made(lambda: rewriting(fuse(SWISH))(graph))

    assert work(400) < 4.2 * work(100)
