"""The overlay, against the graph that Model Explorer's ONNX adapter builds."""

import json

import numpy as np
import pytest
from model_explorer_onnx.main import ONNXAdapter
from onnx import helper

import tensortap
from tests.support.models import build, node, normal, saved

X = np.float32([[1, 0.5]])


def shown(result, model):
    """The value on each node that has one, by the node's first output as the adapter calls it."""
    tensortap.report(result, path := model.with_name("overlay.json"), overwrite=True)
    results = json.loads(path.read_text())["results"]
    nodes = {x.id: x for x in ONNXAdapter().convert(str(model), {})["graphs"][0].nodes}
    assert results.keys() <= nodes.keys()
    return {nodes[key].outputsMetadata[0].attrs[0].value: x["value"] for key, x in results.items()}


def doubling(names):
    """The node that writes tN has the peak 2**N."""
    nodes = [node("Constant", [], "two", value_float=2.0)]
    for n, name in enumerate(names, 1):
        nodes.append(node("Mul", f"t{n - 1} two", f"t{n}", name=name))
    return build(nodes, {"t0": X})


@pytest.mark.parametrize(
    "names",
    [
        ["/a/Mul", "/b/Mul", "last"],
        ["", "", ""],
        ["same", "same", "same_1", "", "node_1", "node"],
        ["t2", "", "t1"],
    ],
    ids=["named", "unnamed", "repeated", "named as another's output"],
)
def test_each_node_shows_its_own_peak(tmp_path, names):
    model = saved(doubling(names), tmp_path)
    run = tensortap.Profiler(model).run({"t0": X})
    assert shown(run, model) == {f"t{n}": 2**n for n in range(1, len(names) + 1)}


def test_every_kind_of_result_finds_its_nodes(tmp_path):
    model, feeds = saved(doubling(["", "mul"]), tmp_path), {"t0": X / 3}
    np.save(tmp_path / "x.npy", X)
    for precision in ("fp32", "fp16"):
        profiler = tensortap.Profiler(model, precision=precision)
        profiler.run(feeds, output=tmp_path / precision, dump=True)
    for result in (
        tmp_path / "fp16",
        tensortap.compare(tmp_path / "fp32", tmp_path / "fp16"),
        tensortap.diagnose(model, feeds),
        tensortap.batch(model, tmp_path / "x.npy", output=tmp_path / "batch"),
    ):
        assert shown(result, model).keys() == {"t1", "t2"}


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("target", ["arm", "opencl", "ascend310"])
def test_every_node_of_a_fused_layer_shows_its_value(tmp_path, target, named):
    nodes = [
        node("Conv", "x w", "conv"),
        node("BatchNormalization", "conv ones ones ones ones", "norm"),
        node("Relu", "norm", "relu"),
        node("Softmax", "relu", "y"),
    ]
    for proto in nodes:
        proto.name = proto.op_type * named
    feeds, weights = {"x": normal(1, 3, 8, 8)}, {"w": normal(4, 3, 3, 3), "ones": np.ones(4, "f4")}
    model = saved(build(nodes, feeds, weights), tmp_path)
    run, exact = (tensortap.Profiler(model, target=x).run(feeds) for x in (target, "host"))
    assert "norm" not in [row["name"] for row in run.to_dict()["tensors"]]
    peaks = dict.fromkeys(["conv", "norm", "relu"], exact.to_dict()["tensors"][2]["max"])
    assert shown(run, model) == pytest.approx(peaks | {"y": exact.tensor("y").max()}, rel=0.01)


def test_a_node_with_several_outputs_shows_the_worst(tmp_path):
    model = saved(build([node("Split", "x", "a b c", num_outputs=3)], {"x": [3]}), tmp_path)
    assert shown(tensortap.Profiler(model).run({"x": np.float32([1, 5, 2])}), model) == {"a": 5}


def test_control_flow_does_not_shift_the_names_of_other_nodes(tmp_path):
    def body(nodes, inputs=()):
        outputs = [helper.make_empty_tensor_value_info(x.output[0]) for x in nodes]
        return helper.make_graph(nodes, "body", list(inputs), outputs)

    kinds = {"step": (7, []), "going": (9, []), "sum": (1, X.shape)}
    carried = [helper.make_tensor_value_info(name, *kind) for name, kind in kinds.items()]
    loop = body([node("Identity", "going", "again"), node("Add", "sum sum", "next")], carried)
    branches = {
        "then_branch": body([node("Add", "looped x", "more")]),
        "else_branch": body([node("Neg", "looped", "less")]),
    }
    nodes = [
        node("Loop", "count yes x", "looped", body=loop),
        node("If", "yes", "chosen", name="if", **branches),
        node("Add", "chosen chosen", "y"),
    ]
    model = saved(build(nodes, {"x": X}, {"count": np.int64(2), "yes": np.True_}), tmp_path)
    expected = {"looped": 4, "if/then_branch/more": 5, "chosen_if_": 5, "y": 10}
    assert shown(tensortap.Profiler(model).run({"x": X}), model) == expected


def test_without_the_model_named_nodes_are_still_found(tmp_path, caplog):
    model = saved(doubling(["first", "second"]), tmp_path)
    run = tensortap.Profiler(model).run({"t0": X})
    assert shown(run, model.rename(tmp_path / "moved.onnx")) == {"t1": 2, "t2": 4}
    assert "model.onnx was not found" in caplog.text
