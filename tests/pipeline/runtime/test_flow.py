import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper

from tensortap import Profiler, UserError, open_run
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Threads
from tensortap.pipeline.ir import flow
from tensortap.pipeline.numerics.policy import Numerics
from tests.support.models import build, node, normal, plan_of, saved
from tests.support.oracles import assert_same, session, snr_db
from tests.support.outside import real_inputs, real_model

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
X = normal(4, 3)


def body(nodes, outputs, **inputs):
    typed = [
        helper.make_tensor_value_info(n, t, None if t == FLOAT else []) for n, t in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    return helper.make_graph(nodes, "body", typed, results)


def branching(limit=0.0):
    taken = body([node("Mul", "a w", "t"), node("Relu", "t", "out")], "out")
    other = body([node("Neg", "x", "t"), node("Exp", "t", "out", name="exp")], "out")
    nodes = [
        node("Abs", "x", "a"),
        node("ReduceMax", "x", "top", keepdims=0),
        node("Greater", "top limit", "positive"),
        node("If", "positive", "chosen", then_branch=taken, else_branch=other),
        node("Add", "chosen a", "y"),
    ]
    return build(nodes, {"x": X}, {"w": normal(400, 1, 3), "limit": np.float32(limit)})


def looping(count="count", going="go"):
    """Doubles x until it passes 20, with an If inside that adds an outer tensor on even trips."""
    even = body([node("Add", "doubled a", "sum")], "sum")
    odd = body([node("Identity", "doubled", "same")], "same")
    inner = [
        node("Add", "state state", "doubled"),
        node("Mod", "trip two", "parity"),
        node("Cast", "parity", "is_odd", to=BOOL),
        node("If", "is_odd", "next", then_branch=odd, else_branch=even),
        node("ReduceMax", "next", "top", keepdims=0),
        node("Less", "top limit", "more"),
    ]
    trip = body(inner, "more next doubled", trip=INT64, still=BOOL, state=FLOAT)
    nodes = [node("Abs", "x", "a"), node("Loop", [count, going, "a"], "y all", body=trip)]
    weights = {"count": np.int64(50), "go": True, "two": np.int64(2), "limit": np.float32(20)}
    return build(nodes, {"x": X}, weights)


def scanning():
    step = body(
        [node("Add", "sum row", "next"), node("Neg", "next", "out")],
        "next out",
        sum=FLOAT,
        row=FLOAT,
    )
    layout = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
    layout |= {"scan_output_directions": [1], "num_scan_inputs": 1}
    return build(
        [node("Scan", "zero x", "y all", body=step, **layout)], {"x": X}, {"zero": X[:, 0]}
    )


def profiled(model, feeds, folder, **options):
    run = Profiler(saved(model, folder), **options).run(feeds, output=folder / "run", dump=True)
    return run, {row["name"]: row for row in run.to_dict()["tensors"]}


@pytest.mark.parametrize("blocks", [1, 3])
@pytest.mark.parametrize(
    "model", [branching(), branching(9), looping(), looping(count=""), scanning()], ids=range(5)
)
def test_outputs_agree_with_onnx_runtime(tmp_path, model, blocks):
    run, _ = profiled(model, {"x": X}, tmp_path, blocks=blocks)
    expected = session(model, every_output=False).run(None, {"x": X})
    for output, values in zip(model.graph.output, expected, strict=True):
        assert_same(run.tensor(output.name), values)


def test_an_untaken_branch_is_unused(tmp_path):
    run, rows = profiled(branching(), {"x": X}, tmp_path)
    assert [row["op"] for row in rows.values() if row["unused"]] == ["Neg", "Exp"]
    assert_same(run.tensor("t"), np.abs(X) * normal(400, 1, 3))


def test_a_row_is_merged_over_the_trips_and_the_last_is_dumped(tmp_path):
    run, rows = profiled(looping(), {"x": X}, tmp_path)
    trips, stored = run.tensor("all"), open_run(tmp_path / "run")
    assert len(trips) == 3
    assert rows["doubled"]["mean"] == pytest.approx(trips.mean(dtype=np.float64))
    assert rows["doubled"]["std"] == pytest.approx(trips.std(dtype=np.float64))
    assert rows["sum"]["mean"] == pytest.approx((trips[::2] + np.abs(X)).mean(dtype=np.float64))
    assert (rows["doubled"]["shape"], rows["doubled"]["blocks"]) == ([4, 3], 1)
    np.testing.assert_array_equal(stored.tensor("doubled"), trips[-1])
    np.testing.assert_array_equal(stored.tensor("same"), trips[1])


def test_layers_in_a_body_round_and_can_be_kept(tmp_path):
    feeds = {"x": np.full((4, 3), -12, np.float32)}
    for keep, overflows in (((), 12), ("exp", 0)):
        profiler = Profiler(saved(branching(), tmp_path), precision="fp16", keep_fp32=keep)
        rows = profiler.run(feeds).to_dict()["tensors"]
        assert [row["inf"] for row in rows if row["op"] == "Exp"] == [overflows]


def test_precisions_that_take_different_branches():
    feeds, precisions = (
        {"x": np.full((4, 3), 1.0001, np.float32)},
        [Numerics(), Numerics.named("fp16")],
    )
    model = branching(1)
    model.graph.initializer[0].CopyFrom(build([], {}, {"w": X}, ["w"]).graph.initializer[0])
    plan = plan_of(model, feeds)
    together = execute(plan, feeds, precisions, {}, Threads(1)).outputs
    for outputs, precision in zip(together, precisions, strict=True):
        alone = execute(plan, feeds, [precision], {}, Threads(1)).outputs[0]
        np.testing.assert_array_equal(outputs["y"], alone["y"])
    assert snr_db(together[0]["y"], together[1]["y"]) < 20


def test_a_loop_without_end_is_stopped(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="100,000 trips"):
        profiled(looping(count="", going=""), {"x": X}, tmp_path)
    monkeypatch.setattr(flow, "MAX_TRIPS", 10)
    with pytest.raises(UserError, match="trips"):
        profiled(looping(count=""), {"x": X * 0}, tmp_path)


def with_functions(levels, calls):
    """Function k calls function k - 1 `calls` times in a chain, and function 0 is Sin."""
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    model = build([node(f"f{levels}", "x", "y", domain="local")], {"x": X})
    model.opset_import.append(opsets[1])
    names = ["in", *(f"t{at}" for at in range(1, calls)), "out"]
    for level in range(levels + 1):
        op = {"op": f"f{level - 1}", "domain": "local"} if level else {"op": "Sin"}
        nodes = [node(inputs=a, outputs=b, **op) for a, b in itertools.pairwise(names)]
        model.functions.append(
            helper.make_function("local", f"f{level}", ["in"], ["out"], nodes, opsets)
        )
    return model


def test_tensors_inside_local_functions_have_rows(tmp_path):
    run, rows = profiled(with_functions(1, 2), {"x": X}, tmp_path)
    assert [row["op"] for row in rows.values()] == ["Sin"] * 4
    assert_same(run.tensor("y"), np.sin(np.sin(np.sin(np.sin(X)))))


def test_models_past_the_limits_are_refused(tmp_path):
    with pytest.raises(UserError, match="the limit is 500,000"):
        Profiler(saved(with_functions(40, 2), tmp_path))
    nodes = [node("Neg", "x", "y0")]
    for depth in range(17):
        branches = {"then_branch": body(nodes, f"y{depth}"), "else_branch": body([], "x")}
        nodes = [node("If", "yes", f"y{depth + 1}", **branches)]
    with pytest.raises(UserError, match="16 levels"):
        Profiler(saved(build(nodes, {"x": X}, {"yes": True}), tmp_path))


def test_unsorted_nodes_run_and_a_cycle_is_refused(tmp_path):
    model = looping()
    expected = profiled(model, {"x": X}, tmp_path)[0].tensor("y")
    model.graph.node.reverse()
    np.testing.assert_array_equal(
        Profiler(saved(model, tmp_path)).run({"x": X}).tensor("y"), expected
    )
    with pytest.raises(UserError, match="cycle"):
        Profiler(saved(build([node("Add", "x b", "a"), node("Neg", "a", "b")], {"x": X}), tmp_path))


def test_an_opset_before_7_is_converted(tmp_path):
    model = build([node("Add", "x w", "y", broadcast=1, axis=0)], {"x": X}, {"w": X[:, 0]}, opset=6)
    assert_same(profiled(model, {"x": X}, tmp_path)[0].tensor("y"), X + X[:, :1])


@pytest.mark.parametrize(("rate", "samples"), [(16_000, 576), (8000, 288)])
def test_silero_vad_with_its_branches(rate, samples):
    model = real_model("vad_if")
    feeds = {"input": real_inputs("vad")["input"][3:5, :samples], "sr": np.array(rate)}
    feeds["state"] = np.zeros((2, 2, 128), np.float32)
    run, runtime = Profiler(model).run(feeds), session(model, every_output=False)
    for output, expected in zip(runtime.get_outputs(), runtime.run(None, feeds), strict=True):
        assert snr_db(expected, run.tensor(output.name)) > 70
    assert 0.3 < np.mean([row["unused"] for row in run.to_dict()["tensors"]]) < 0.7
