import itertools
import pickle
import weakref

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Threads
from tensortap.pipeline.frontends.examples import segmenter
from tensortap.pipeline.frontends.onnx.load import load_onnx
from tensortap.pipeline.ir.graph import layer_names
from tensortap.pipeline.ir.sources import FileSource
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.memory import share_buffers
from tests.support.models import Blocks, build, every_tensor, ints, node, normal, plan_of, saved
from tests.support.oracles import assert_same, runtime_tensors, snr_db
from tests.support.strategies import networks


@settings(max_examples=120)
@given(networks(), st.integers(2, 40), st.booleans())
def test_any_block_count_gives_the_unblocked_result(network, blocks, reuse):
    model, feeds = network
    whole = every_tensor(plan_of(model, feeds, blocks=1), feeds)
    blocked = every_tensor(plan_of(model, feeds, blocks, reuse), feeds)
    for name, expected in runtime_tensors(model, feeds).items():
        assert_same(whole[name], expected, name)
        assert_same(blocked[name], whole[name], name)


@given(networks())
def test_no_two_live_tensors_share_a_buffer(network):
    model, feeds = network
    nodes, slots = model.graph.node, plan_of(model, feeds).slots
    outputs = {output.name for output in model.graph.output}
    steps = {}
    for name, slot in slots.items():
        touching = [at for at, n in enumerate(nodes) if name in (*n.input, *n.output)]
        assert slot.live == (touching[0], len(nodes) - 1 if name in outputs else touching[-1])
        steps[name] = set(range(slot.live[0], slot.live[1] + 1))
    for a, b in itertools.combinations(slots, 2):
        assert slots[a].alias != slots[b].alias
        assert slots[a].buffer != slots[b].buffer or not steps[a] & steps[b]


def test_a_buffer_takes_its_smallest_name_and_aliases_count_from_zero():
    chain = ["x", "d", "c", "b", "a", "y"]
    model = build([node("Relu", [a], [b]) for a, b in itertools.pairwise(chain)], {"x": [2]})
    slots = plan_of(model, {"x": normal(2)}).slots
    aliases = [slot.alias for slot in slots.values()]
    assert aliases == ["b_reuse0", "a_reuse0", "b_reuse1", "a_reuse1", "y_reuse0"]


def test_lifetimes_are_closed_intervals():
    assert share_buffers({"a": (0, 1), "b": (1, 2), "c": (2, 3)}) == {"a": "a", "b": "b", "c": "a"}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("reuse", "least", "most"), [(True, 1, 12), (False, 120, 120)])
def test_blocks_are_released_after_their_last_use(threads, reuse, least, most):
    """Each Transpose starts a stage, so this covers release inside tasks and between them."""
    names = ["x", *(f"t{at}" for at in range(60))]
    ops = itertools.cycle(["Neg", "Abs", "Transpose"])
    nodes = [node(next(ops), [a], [b]) for a, b in itertools.pairwise(names)]
    feeds, seen, alive = {"x": normal(6, 6)}, [], []

    def count_alive(block, _):
        seen.append(weakref.ref(block.values[0]))
        alive.append(sum(reference() is not None for reference in seen))
        return Blocks(())

    plan = plan_of(build(nodes, feeds), feeds, blocks=2, reuse=reuse)
    execute(plan, feeds, [Numerics()], dict.fromkeys(plan.slots, count_alive), Threads(threads))
    assert least <= max(alive) <= most


def segmenter_feeds(batch):
    return {"image": normal(batch, 4, 192, 192), "memory": normal(batch, 480, 6, 6)}


def test_a_batch_split_lasts_the_whole_model():
    assert [len(stage) for stage in plan_of(segmenter(), segmenter_feeds(4)).stages] == [2]


def test_the_example_agrees_with_onnx_runtime():
    model, feeds = segmenter(), segmenter_feeds(1)
    ours = every_tensor(plan_of(model, feeds), feeds)
    assert min(snr_db(x, ours[name]) for name, x in runtime_tensors(model, feeds).items()) > 100


def test_layers_that_share_a_channel_split_share_a_stage():
    nodes = [
        node("Conv", "x point", "a"),
        node("Relu", "a", "b"),
        node("Conv", "b planes", "c", group=8),
        node("Conv", "c point", "d"),
    ]
    feeds = {"x": normal(1, 8, 5, 5)}
    model = build(nodes, feeds, {"point": normal(8, 8, 1, 1), "planes": normal(8, 1, 3, 3)})
    stages = plan_of(model, feeds, blocks=4).stages
    assert [[step.layer for step in stage[0].steps] for stage in stages] == [["a", "b", "c"], ["d"]]
    assert [len(stage) for stage in plan_of(model, feeds).stages] == [1]


def test_a_shape_that_depends_on_data_runs_whole():
    nodes = [
        node("Relu", "x", "a"),
        node("NonZero", "a", "where"),
        node("Shape", "where", "count"),
        node("Mul", "where two", "y"),
    ]
    feeds = {"x": normal(4, 5)}
    model = build(nodes, feeds, {"two": ints(2)})
    ours = every_tensor(plan_of(model, feeds, blocks=3), feeds)
    for name, expected in runtime_tensors(model, feeds).items():
        assert_same(ours[name], expected, name)


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_stay_in_their_file(tmp_path, external):
    same_start = np.concatenate([np.zeros((50, 100), np.float32), normal(50, 100)])
    weights = {"a": np.zeros((100, 100), np.float32), "b": same_start, "c": normal(100, 100)}
    model = build([node("Sum", "x a b c", "y")], {"x": [100]}, weights)
    if external:
        onnx.external_data_helper.convert_model_to_external_data(model, location="weights.bin")
    graph = load_onnx(saved(model, tmp_path))
    assert len(pickle.dumps(graph.weights)) < 2000
    for name, source in graph.weights.items():
        assert isinstance(source, FileSource)
        stored = np.fromfile(source.file.path, np.float32, 10_000, offset=source.offset)
        np.testing.assert_array_equal(stored, weights[name].ravel())


def test_a_layer_is_named_by_its_output_where_its_name_is_missing_or_repeated():
    pairs = [("conv", "a"), ("", "b"), ("twice", "c"), ("twice", "d"), ("b", "e"), ("e", "f")]
    assert layer_names(pairs) == ["conv", "b", "c", "d", "e", "f"]
