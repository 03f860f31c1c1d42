"""A chain must give what its steps give when NumPy runs them one by one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensortap.ops.assembly import Result, assemble
from tensortap.ops.formulas import Term
from tensortap.pipeline.chains import Chain, chained
from tensortap.pipeline.execution import execute
from tensortap.pipeline.executors import Threads
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.taps import MEASURE
from tests.support.models import build, every_tensor, ints, node, normal, plan_of
from tests.support.oracles import assert_same, lite_figures, runtime_tensors
from tests.support.strategies import networks, pointwise_networks


def profiled(plan, feeds, precision, tap):
    run = execute(plan, feeds, [precision], dict.fromkeys(plan.slots, tap), Threads(2))
    return {name: tuple(record) for name, record in run.findings.records.items()}, run.outputs[0]


def seeing_values(piece, stored):
    return MEASURE(piece, stored)


def steps_of(plan):
    """The layers of each chain as a list, and of each other step as a name."""
    ((program,),) = plan.stages
    steps = chained(
        program.steps, Precision(), dict.fromkeys(plan.slots, MEASURE), plan.graph.weights
    )
    return [list(s.legend.layers) if isinstance(s, Chain) else s.layer for s in steps]


@settings(max_examples=300)
@given(
    pointwise_networks() | networks(),
    st.sampled_from([1, 1, 2, 3, 7]),
    st.sampled_from(["fp32", "fp16", "bf16"]),
    st.sampled_from(["inf", "saturate"]),
    st.frozensets(st.sampled_from([f"t{number}" for number in range(8)]), max_size=3),
)
def test_chains_change_no_bit(network, blocks, name, overflow, keep):
    (model, feeds), precision = network, Precision.named(name, overflow, keep)
    plan = plan_of(model, feeds, blocks)
    expected = profiled(plan, feeds, precision, seeing_values)
    for _ in range(2):  # the second run finds the chains made
        np.testing.assert_equal(profiled(plan, feeds, precision, MEASURE), expected)


def hard_swish_block():
    nodes = [
        node("Conv", "x w", "conv"),
        node("BatchNormalization", "conv c c c c", "norm"),
        node("Add", "norm three", "add"),
        node("Clip", "add zero six", "clip"),
        node("Mul", "norm clip", "mul"),
        node("Div", "mul six", "div"),
        node("Reshape", "div flat", "rows"),
        node("Softmax", "rows", "softmax"),
        node("Tanh", "softmax", "y"),
    ]
    numbers = {"zero": np.float32(0), "three": np.float32(3), "six": np.float32(6)}
    weights = {"w": normal(8, 4, 1, 1), "c": np.abs(normal(8)) + 0.5, "flat": ints(8, -1)}
    feeds = {"x": normal(1, 4, 31, 33)}
    return build(nodes, feeds, weights | numbers), feeds


def test_a_convolution_and_its_activation_are_one_chain_with_the_figures_of_onnx_runtime():
    model, feeds = hard_swish_block()
    plan = plan_of(model, feeds)
    assert steps_of(plan) == [["conv", "norm", "add", "clip", "mul", "div", "rows"], "softmax", "y"]
    run = execute(plan, feeds, [Precision()], dict.fromkeys(plan.slots, MEASURE), Threads(1))
    for name, expected in runtime_tensors(model, feeds).items():
        found = run.findings.records[name].statistics
        assert (found.mean, found.std) == pytest.approx(lite_figures(expected)[:2], abs=1e-6), name
        assert_same(np.float32(found.finite_range), np.float32([expected.min(), expected.max()]))
    assert run.findings.seconds.keys() == plan.slots.keys()
    assert min(run.findings.seconds[name] for name in plan.slots if name != "rows") > 0


def test_a_bound_of_nan_is_left_to_numpy():
    feeds = {"x": normal(9)}
    model = build([node("Clip", "x low", "y")], feeds, {"low": np.float32(np.nan)})
    assert steps_of(plan_of(model, feeds)) == ["y"]


def test_blocks_that_chain_differently_still_merge_in_order():
    """Only in the last block, of one sample, are the mask's axes adjacent."""
    feeds = {"x": normal(5, 4, 6), "mask": normal(5, 1, 6)}
    model = build([node("Add", "x mask", "a"), node("Sigmoid", "a", "y")], feeds)
    plan = plan_of(model, feeds, blocks=3)
    records, _ = profiled(plan, feeds, Precision(), MEASURE)
    for name, values in every_tensor(plan, feeds).items():
        _, found, blocks, _ = records[name]
        assert (found.mean, found.std, found.ave_grow_rate) == pytest.approx(lite_figures(values))
        assert blocks == 3


def test_constant_layers_have_their_rows_in_every_run_and_precision():
    nodes = [node("Mul", "third third", "ninth"), node("Neg", "x", "y")]
    feeds = {"x": normal(3)}
    plan = plan_of(build(nodes, feeds, {"third": np.float32([1 / 3])}), feeds)
    for name, kind in 2 * [("fp32", np.float32), ("fp16", np.float16)]:
        records, _ = profiled(plan, feeds, Precision.named(name), MEASURE)
        assert records["ninth"][1].mean == kind(1 / 3) * kind(1 / 3)
        assert records["ninth"][1].size == 1


@pytest.mark.parametrize(("given", "room"), [(5, 6), (6, 5)])
def test_the_machine_refuses_arrays_of_another_size(given, room):
    routine, _ = assemble([Result(Term.fetched((6,), 0).formula)], 6)
    with pytest.raises(ValueError, match="size that was planned"):
        routine.run([normal(given)], [normal(room)])
