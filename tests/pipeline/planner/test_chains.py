"""A chain must give what its steps give when NumPy runs them one by one."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensortap import Profiler, UserError, batch, diagnose
from tensortap.ops.pointwise.assembly import Result, assemble
from tensortap.ops.pointwise.formulas import Term
from tensortap.ops.pointwise.strips import Routine
from tensortap.pipeline.analysis.profile.batch_statistics import SampleRecord
from tensortap.pipeline.analysis.profile.taps import MEASURE
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Threads
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner import steps as programs
from tensortap.pipeline.planner.program import Chain
from tensortap.pipeline.runtime import segments
from tensortap.pipeline.runtime.records import DeviationTap
from tests.support.faults import overflow
from tests.support.models import (
    Blocks,
    build,
    every_tensor,
    ints,
    node,
    normal,
    plan_of,
    saved,
    unchained,
)
from tests.support.oracles import assert_same, lite_statistics, runtime_tensors
from tests.support.strategies import networks, pointwise_networks


def profiled(plan, feeds, precision, tap):
    run = execute(plan, feeds, [precision], dict.fromkeys(plan.slots, tap), Threads(2))
    return {name: tuple(record) for name, record in run.records.tensors.items()}, run.outputs[0]


def seeing_values(seen, stored):
    return MEASURE(seen, stored)


def steps_of(plan):
    """The layers of each chain as a list, and of each other step as a name."""
    ((program,),) = plan.stages
    steps = program.chained
    return [[x.step.layer for x in s.links] if isinstance(s, Chain) else s.layer for s in steps]


@settings(max_examples=300)
@given(
    pointwise_networks() | networks(),
    st.sampled_from([1, 1, 2, 3, 7]),
    st.sampled_from(["fp32", "fp16", "bf16"]),
    st.sampled_from(["inf", "saturate"]),
    st.frozensets(st.sampled_from([f"t{number}" for number in range(8)]), max_size=3),
)
def test_chains_change_no_bit(network, blocks, name, overflow, keep):
    (model, feeds), precision = network, Numerics.named(name, overflow, keep)
    plan = plan_of(model, feeds, blocks)
    expected = profiled(unchained(plan), feeds, precision, MEASURE)
    for tap in (MEASURE, seeing_values, MEASURE):  # the last run finds its routines made
        np.testing.assert_equal(profiled(plan, feeds, precision, tap), expected)


@given(pointwise_networks(), st.sampled_from([1, 3]), st.sampled_from([1, 500, 1 << 30]))
def test_precisions_in_step_share_a_chain_however_it_is_cut(network, blocks, max_seen):
    (model, feeds), half = network, Numerics.named("fp16", keep=["t2"])
    plan, precisions = plan_of(model, feeds, blocks), [Numerics(), replace(half, local=True), half]
    taps = dict.fromkeys(plan.slots, lambda seen, _: Blocks((seen.values,)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "_MAX_SEEN_VALUES", max_seen)
        runs = [execute(p, feeds, precisions, taps, Threads(2)) for p in (plan, unchained(plan))]
    np.testing.assert_equal(*((run.records.tensors, run.outputs) for run in runs))


@given(pointwise_networks() | networks(), st.sampled_from(["fp16", "bf16"]))
def test_a_chain_takes_a_deviation_as_its_tap_would(network, name):
    (model, feeds), precisions = network, [Numerics(), Numerics.named(name, keep=["t2"])]
    plan = plan_of(model, feeds, 1)
    taps = dict.fromkeys(plan.slots, DeviationTap(SampleRecord))
    runs = [execute(p, feeds, precisions, taps, Threads(1)) for p in (plan, unchained(plan))]
    np.testing.assert_equal(*(run.records.tensors for run in runs))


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


def test_a_convolution_and_its_activation_are_one_chain_with_the_statistics_of_onnx_runtime():
    model, feeds = hard_swish_block()
    plan = plan_of(model, feeds)
    assert steps_of(plan) == [["conv", "norm", "add", "clip", "mul", "div", "rows"], "softmax", "y"]
    run = execute(plan, feeds, [Numerics()], dict.fromkeys(plan.slots, MEASURE), Threads(1))
    for name, expected in runtime_tensors(model, feeds).items():
        found = run.records.tensors[name].statistics
        assert (found.mean, found.std) == pytest.approx(lite_statistics(expected)[:2], abs=1e-6), (
            name
        )
        assert_same(np.float32(found.finite_range), np.float32([expected.min(), expected.max()]))
    assert run.records.seconds.keys() == plan.slots.keys()
    assert min(run.records.seconds[name] for name in plan.slots if name != "rows") > 0


def test_a_bound_of_nan_gives_nan_as_in_numpy():
    feeds = {"x": normal(9)}
    plan = plan_of(build([node("Clip", "x low", "y")], feeds, {"low": np.float32(np.nan)}), feeds)
    assert steps_of(plan) == [["y"]]
    assert np.isnan(every_tensor(plan, feeds)["y"]).all()


def test_a_plan_is_traced_once_and_serves_every_job(tmp_path, monkeypatch):
    def counted(owner, name):
        calls, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or function(*given))
        return calls

    traces, runs = counted(programs, "traced"), counted(Routine, "run")
    nodes, weights, _ = overflow("x", "y")
    feeds = {"x": normal(40)}
    model = saved(build(nodes, feeds, weights), tmp_path)
    np.save(tmp_path / "sample.npy", feeds["x"])
    jobs = [
        lambda: diagnose(model, feeds),
        lambda: Profiler(model).run(feeds, dump=True, output=tmp_path / "dump"),
        lambda: batch(model, tmp_path / "*.npy", precision="fp16", output=tmp_path / "batch"),
    ]
    for job in jobs:
        del traces[:], runs[:]
        job()
        assert (len(traces), bool(runs)) == (len(nodes), True)


def test_a_fault_in_a_traced_kernel_is_reported_and_not_swallowed(tmp_path):
    nodes = [node("BatchNormalization", "x c c c c", "y", name="norm")]
    model = saved(build(nodes, {"x": [1, 3, 2]}, {"c": np.ones(4, "f4")}, opset=9), tmp_path)
    with pytest.raises(UserError, match="Layer 'norm' cannot be computed"):
        Profiler(model).run()


def test_blocks_that_chain_differently_still_merge_in_order():
    """Only in the last block, of one sample, are the mask's axes adjacent."""
    feeds = {"x": normal(5, 4, 6), "mask": normal(5, 1, 6)}
    model = build([node("Add", "x mask", "a"), node("Sigmoid", "a", "y")], feeds)
    plan = plan_of(model, feeds, blocks=3)
    records, _ = profiled(plan, feeds, Numerics(), MEASURE)
    for name, values in every_tensor(plan, feeds).items():
        _, found, blocks, _ = records[name]
        assert (found.mean, found.std, found.ave_grow_rate) == pytest.approx(
            lite_statistics(values)
        )
        assert blocks == 3


def test_constant_layers_have_their_rows_in_every_run_and_precision():
    nodes = [node("Mul", "third third", "ninth"), node("Neg", "x", "y")]
    feeds = {"x": normal(3)}
    plan = plan_of(build(nodes, feeds, {"third": np.float32([1 / 3])}), feeds)
    for name, kind in 2 * [("fp32", np.float32), ("fp16", np.float16)]:
        records, _ = profiled(plan, feeds, Numerics.named(name), MEASURE)
        assert records["ninth"][1].mean == kind(1 / 3) * kind(1 / 3)
        assert records["ninth"][1].size == 1


@pytest.mark.parametrize(("given", "room"), [(5, 6), (6, 5)])
def test_the_machine_refuses_arrays_of_another_size(given, room):
    routine, _ = assemble([Result(Term.fetched((6,), 0).formula)], 6)
    with pytest.raises(ValueError, match="size that was planned"):
        routine.run([normal(given)], [normal(room)])
