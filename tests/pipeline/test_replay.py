"""A recording must give what the graph gives, and be made only where it can."""

import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from tensortap import Profiler, UserError
from tensortap.ops import buffers
from tensortap.pipeline import replay, sources
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.recording import record
from tensortap.pipeline.taps import MEASURE
from tests.support.models import assert_replays_alike, build, ints, node, normal, plan_of, saved
from tests.support.oracles import lite_figures, runtime_tensors
from tests.support.strategies import networks, pointwise_networks

CONVOLUTION = build(
    [node("Conv", "x w b", "conv", pads=[1] * 4), node("Relu", "conv", "y")],
    {"x": [1, 3, "height", 64]},
    {"w": normal(32, 3, 3, 3), "b": normal(32)},
)


@pytest.fixture
def graphs(monkeypatch):
    """Grows by one for each run that was not a replay."""
    run, runs = replay.execute, []
    monkeypatch.setattr(replay, "execute", lambda *given: runs.append(None) or run(*given))
    return runs


def image(height=64, seed=0):
    return {"x": normal(1, 3, height, 64, seed=seed)}


def assert_right(run, model, feeds):
    expected = runtime_tensors(model, feeds)
    for row in run.to_dict()["tensors"]:
        figures = lite_figures(expected[row["name"]])[:2]
        assert (row["mean"], row["std"]) == pytest.approx(figures, abs=1e-6), row["name"]


@settings(max_examples=200)
@given(
    pointwise_networks() | networks(),
    st.sampled_from([1, 2, 3, 7]),
    st.sampled_from(["fp32", "fp16", "bf16"]),
    st.frozensets(st.sampled_from([f"t{number}" for number in range(8)]), max_size=3),
    st.integers(1, 3),
)
def test_a_replay_changes_no_bit(network, blocks, name, keep, threads):
    (model, feeds), precision = network, Precision.named(name, keep=keep)
    samples = [{name: np.flip(x) * scale for name, x in feeds.items()} for scale in (1, 0.5)]
    assert_replays_alike(plan_of(model, feeds, blocks), [*samples, feeds], precision, threads)


@given(networks(), st.sampled_from([2, 3, 7]))
def test_the_blocks_of_a_stage_write_to_no_common_memory(network, blocks):
    """Then their order cannot matter, even with their calls shuffled together."""
    model, feeds = network
    plan = plan_of(model, feeds, blocks)

    def outputs(order):
        taps = dict.fromkeys(plan.slots, MEASURE)
        recording = record(plan, feeds, Precision.named("fp16"), taps, 1 << 30)
        recording.inputs["x"][...] = feeds["x"]
        for stage in recording.stages:
            calls = {(k, at): c for k, tape in enumerate(stage) for at, c in enumerate(tape.calls)}
            with np.errstate(all="ignore"):
                for place in sorted(calls, key=order):
                    calls[place].launch()
        return recording.outputs

    np.testing.assert_equal(outputs(lambda place: (place[1], -place[0])), outputs(None))


def test_later_runs_are_replays_with_the_figures_of_onnx_runtime(tmp_path, graphs):
    profiler = Profiler(saved(CONVOLUTION, tmp_path), threads=2)
    runs = [profiler.run(image(seed=seed)) for seed in range(4)]
    assert len(graphs) == 1
    for seed, run in enumerate(runs):  # no run may have written over an earlier one's results
        assert_right(run, CONVOLUTION, image(seed=seed))
        expected = runtime_tensors(CONVOLUTION, image(seed=seed))["y"]
        np.testing.assert_allclose(run.tensor("y"), expected, atol=1e-5)
        assert all(row["time_us"] > 0 and row["blocks"] == 2 for row in run.to_dict()["tensors"])


@pytest.mark.parametrize(("blocks", "threads"), [(2, 2), (3, 1), (3, 5)])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_pooled_and_shared_calls_change_no_bit(blocks, threads, precision):
    nodes = [
        node("Conv", "x first", "dense", pads=[1] * 4),
        node("Sigmoid", "dense", "active"),
        node("Conv", "active second", "depthwise", group=14),
        node("Conv", "depthwise third", "y"),
    ]
    weights = {"first": normal(14, 3, 3, 3), "second": normal(14, 1, 3, 3)}
    samples = [{"x": normal(1, 3, 150, 130, seed=seed)} for seed in range(4)]
    model = build(nodes, samples[0], weights | {"third": normal(9, 14, 1, 1)})
    plan, precision = plan_of(model, samples[0], blocks), Precision.named(precision)
    recording = record(plan, samples[0], precision, {}, 1 << 30)
    assert [len(stage) for stage in recording.stages][-3:] == [blocks, 1, blocks]
    assert_replays_alike(plan, samples, precision, threads)


def test_a_plan_is_recorded_when_it_comes_twice_in_a_row(tmp_path, graphs):
    profiler, replayed = Profiler(saved(CONVOLUTION, tmp_path)), []
    for height in (8, 9, 8, 8, 9, 8, 9, 9, 8):
        graphs.clear()
        assert_right(profiler.run(image(height)), CONVOLUTION, image(height))
        replayed.append(int(not graphs))
    assert replayed == [0, 0, 0, 1, 0, 1, 0, 1, 0]


def test_tensors_of_every_kind_are_replayed(graphs):
    nodes = [
        node("Cast", "half", "wide", to=TensorProto.FLOAT),
        node("ReduceSum", "wide", "scalar", keepdims=0),
        node("Slice", "wide zero zero", "nothing"),
        node("Concat", "nothing wide", "joined", axis=0),
        node("TopK", "joined two", "top places"),
        node("Greater", "top scalar", "above"),
        node("Cast", "top", "double", to=TensorProto.DOUBLE),
        node("Shape", "joined", "shape"),
        node("Det", "joined", "foreign"),
    ]
    samples = [{"half": normal(5, 5, seed=seed).astype(np.float16)} for seed in range(3)]
    outputs = ["half", "two", "scalar", "nothing", "places", "above", "double", "shape", "foreign"]
    model = build(nodes, samples[0], {"zero": ints(0), "two": ints(2)}, outputs)
    assert_replays_alike(plan_of(model, samples[0], blocks=2), samples)
    assert len(graphs) == 1


def branch(op):
    result = helper.make_empty_tensor_value_info(op)
    return helper.make_graph([node(op, "x", op)], op, [], [result])


@pytest.mark.parametrize(
    "nodes",
    [
        [node("NonZero", "x", "y")],
        [
            node("Cast", "x", "wanted", to=TensorProto.BOOL),
            node("If", "wanted", "y", then_branch=branch("Exp"), else_branch=branch("Neg")),
        ],
    ],
)
def test_what_depends_on_data_always_runs_as_a_graph(nodes, graphs):
    samples = [{"x": np.float32([value])} for value in (1, 0, 2, 0)]
    assert_replays_alike(plan_of(build(nodes, samples[0]), samples[0]), samples)
    assert len(graphs) == len(samples)


def test_each_run_of_a_plan_has_the_shapes_of_its_own_data(tmp_path):
    profiler = Profiler(saved(build([node("NonZero", "x", "y")], {"x": [3]}), tmp_path))
    for values in ([1, 0, 2], [0, 1, 2], [0, 0, 2], [1, 2, 3]):
        (row,) = profiler.run({"x": np.float32(values)}).to_dict()["tensors"]
        count = np.count_nonzero(values)
        assert (row["shape"], row["bytes"]) == ([1, count], 8 * count)


@pytest.mark.parametrize(
    ("options", "bound"),
    [
        ({"mem_reuse": False}, None),
        ({"memory_limit": "1GB"}, None),
        ({}, (replay, "_MOST_BYTES", 500_000)),
        ({}, (sources, "_CACHE_BYTES", 3000)),
    ],
)
def test_no_recording_is_held_past_a_bound_on_memory(tmp_path, monkeypatch, graphs, options, bound):
    if bound:
        monkeypatch.setattr(*bound)
    profiler = Profiler(saved(CONVOLUTION, tmp_path), **options)
    for _ in range(3):
        assert_right(profiler.run(image()), CONVOLUTION, image())
    assert len(graphs) == 3


def test_a_recording_reuses_memory_and_closing_lets_it_go(tmp_path, monkeypatch):
    monkeypatch.setattr(buffers, "_idle", {})  # so that nothing stays in the pool
    nodes = [node("Tanh", f"t{number}", f"t{number + 1}") for number in range(30)]
    feeds = {"t0": normal(4, 1 << 16)}
    profiler = Profiler(saved(build(nodes, feeds), tmp_path), threads=2)
    profiler.run(feeds)
    gc.disable()
    tracemalloc.start()
    try:
        profiler.run(feeds)
        held = tracemalloc.get_traced_memory()[0]
        profiler.close()
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert 2 < held / feeds["t0"].nbytes < 5
    assert left / feeds["t0"].nbytes < 0.25


def test_a_bad_sample_is_named_in_a_replay_and_spoils_no_other(tmp_path, graphs):
    nodes = [node("Gather", "table ids", "rows"), node("Relu", "rows", "y")]
    good = {"ids": ints(1, 2, 3)}
    model = build(nodes, good, {"table": normal(4, 8)})
    profiler = Profiler(saved(model, tmp_path), threads=2, blocks=3)
    profiler.run(good)
    with pytest.raises(UserError, match="Layer 'rows' cannot be computed"):
        profiler.run({"ids": ints(1, 99, 3)})
    assert_right(profiler.run(good), model, good)
    assert len(graphs) == 1


def test_callers_may_share_a_profiler_or_copy_it(tmp_path):
    profiler = Profiler(saved(CONVOLUTION, tmp_path), threads=2)
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda seed: profiler.run(image(seed=seed)), range(24)))
    runs.append(pickle.loads(pickle.dumps(profiler)).run(image(seed=24)))
    for seed, run in enumerate(runs):
        assert_right(run, CONVOLUTION, image(seed=seed))
