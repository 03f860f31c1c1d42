"""Whatever a layout rewrite proposes, whether it pays or not, computes what the model did."""

import importlib

import onnx
import pytest

from tensortap.ops.tensors import TensorType
from tensortap.pipeline.dispatch.binding import bind_graph
from tensortap.pipeline.export.writer import write_onnx
from tensortap.pipeline.frontends.onnx.load import from_proto
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.passes.layout.catalog import REWRITES
from tensortap.pipeline.passes.layout.rewrite import Context
from tensortap.pipeline.planner.shapes import infer_facts
from tests.support import layouts
from tests.support.layouts import PATTERNS, net_with
from tests.support.oracles import session, snr_db

SEEDS = range(12)


def proposals(net, model, rewrites):
    graph = from_proto(model)
    types = ({"x": TensorType.of(net.feeds(factor)["x"])} for factor in (1, 2))
    facts = [infer_facts(graph, bind_graph(graph), x) for x in types]
    context = Context(graph, facts[0], facts[1:], 16, frozenset(facts[0].shapes))
    attempts = (x for rewrite in rewrites for x in rewrite.attempts(context).values())
    return list(filter(None, (attempt() for attempt in attempts)))


def own_rewrite(pattern):
    return [
        importlib.import_module(f"tensortap.pipeline.passes.layout.{PATTERNS[pattern]}").REWRITE
    ]


def assert_same_function(net, model, proposal, path):
    write_onnx(proposal.graph, Numerics(), path)
    onnx.checker.check_model(path)
    original, rewritten = session(model, False), session(path, False)
    assert [x.shape for x in rewritten.get_inputs()] == [list(net.dims)]
    assert [x.name for x in rewritten.get_outputs()] == [x.name for x in original.get_outputs()]
    for factor in (1, 3):  # the rewrite has not seen the second size
        feeds = net.feeds(factor)
        for expected, found in zip(
            original.run(None, feeds), rewritten.run(None, feeds), strict=True
        ):
            assert found.shape == expected.shape
            assert snr_db(expected, found) >= 80


@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_rewrite_keeps_the_function_at_every_size(pattern, tmp_path):
    for seed in SEEDS:
        net = net_with(pattern, seed)
        model = net.model()
        assert proposals(net, model, own_rewrite(pattern)), seed
        for proposal in proposals(net, model, REWRITES):
            assert_same_function(net, model, proposal, tmp_path / "model.onnx")


@pytest.mark.parametrize("is_read", [False, True], ids=["an output", "a second reader"])
@pytest.mark.parametrize(
    "pattern", [x for x in PATTERNS if x not in (layouts.space_to_depth, layouts.depth_to_space)]
)
def test_a_middle_tensor_that_something_else_needs_is_left_alone(pattern, is_read, tmp_path):
    for seed in SEEDS[:4]:
        net = net_with(pattern, seed)
        model = net.model(net.add("Hardmax", "middle") if is_read else "middle")
        for proposal in proposals(net, model, own_rewrite(pattern)):
            assert "middle" not in proposal.layers, seed
            assert_same_function(net, model, proposal, tmp_path / "model.onnx")


@pytest.mark.parametrize("pattern", [layouts.space_to_depth, layouts.depth_to_space])
def test_a_convolution_is_not_merged_across_a_tensor_that_is_an_output(pattern, tmp_path):
    for seed in SEEDS[:4]:
        net = net_with(pattern, seed)
        for tensor in net.channels.keys() - {"x", net.last}:
            model = net.model(tensor)
            for proposal in proposals(net, model, own_rewrite(pattern)):
                assert_same_function(net, model, proposal, tmp_path / "model.onnx")


def test_a_transpose_that_moves_more_than_channels_is_no_shuffle():
    net = layouts.Net(0)
    x = net.add("Reshape", net.conv(net.input(16, 4, 4), 16), [0, 4, 4, 4, 4])
    x = net.add("Reshape", net.add("Transpose", x, perm=[0, 2, 1, 4, 3]), [0, 16, 4, 4])
    net.last = net.conv(x, 16)
    assert not proposals(net, net.model(), REWRITES)
