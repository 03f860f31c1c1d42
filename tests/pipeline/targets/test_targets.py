import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensortap import Profiler, UserError, open_run
from tensortap.ops.blocks import Block
from tensortap.pipeline.ir.sources import FileSource, Recipe, read_whole
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.groups import Emulation
from tests.pipeline.runtime.test_flow import X as FLOW_INPUT
from tests.pipeline.runtime.test_flow import branching, looping, scanning
from tests.support.models import build, ints, node, normal, saved
from tests.support.oracles import assert_same, runtime_tensors, session, snr_db

TARGETS = ["arm", "opencl"]
X = normal(2, 4, 5, 5)


def norm_weights(channels, stem="n", variance=1.0):
    terms = {f"{stem}{at}": normal(channels, seed=at) for at in range(3)}
    return terms | {f"{stem}3": np.float32(variance) * (1 + normal(channels, seed=3) ** 2)}


def conv_norm_relu(filters, variance=1.0):
    nodes = [
        node("Conv", "x w", "c", name="conv"),
        node("BatchNormalization", "c n0 n1 n2 n3", "b", name="norm"),
        node("Relu", "b", "y", name="relu"),
    ]
    return build(nodes, {"x": X}, {"w": filters, **norm_weights(len(filters), variance=variance)})


def rows_of(run):
    return {row["name"]: row for row in run.to_dict()["tensors"]}


@st.composite
def networks(draw):
    """Chains of what fuses, with branches, shared weights and outputs in the way."""
    nodes, tensors = [], ["x"]
    weights = norm_weights(4) | {"low": np.float32(0), "six": np.float32(6)}
    weights |= {"w": normal(4, 4, 1, 1), "dw": normal(4, 1, 3, 3), "half": normal(4, 2, 1, 1)}
    weights |= {"narrow": normal(3, 4, 3, 3), "wide": normal(4, 3, 1, 1), "b3": normal(3)}
    weights |= {"b": normal(4, seed=9), "row": normal(5), "column": ints(1, 4, 1, 1)}
    steps = [
        [("Conv", "{x} w", {})],
        [("Conv", "{x} dw b", {"group": 4, "pads": [1] * 4})],
        [("ConvTranspose", "{x} half", {"group": 2})],
        [("Conv", "{x} narrow b3", {"pads": [1] * 4}), ("Conv", "{t} wide b", {})],
        [("BatchNormalization", "{x} n0 n1 n2 n3", {"epsilon": 0.1})],
        [("Reshape", "b column", {}), ("Add", "{t} {x}", {})],
        [("Add", "{x} row", {})],
        [("Add", "{other} {x}", {})],
        [("Clip", "{x} low six", {})],
        *([(op, "{x}", {})] for op in ("Relu", "Identity", "Dropout", "Erf", "Softmax")),
    ]
    for step in draw(st.lists(st.sampled_from(steps), min_size=2, max_size=9)):
        names = {"x": tensors[-1], "other": draw(st.sampled_from(tensors)), "t": None}
        for op, inputs, attributes in step:
            nodes.append(node(op, inputs.format(**names), f"t{len(nodes)}", **attributes))
            names["t"] = nodes[-1].output[0]
        tensors.append(names["t"])
    outputs = {tensors[-1], *draw(st.lists(st.sampled_from(tensors[1:]), max_size=2))}
    return build(nodes, {"x": X}, weights, sorted(outputs))


@settings(max_examples=120)
@given(networks(), st.sampled_from(TARGETS), st.sampled_from([1, 3, 8]))
def test_fusion_changes_no_output(tmp_path_factory, model, target, blocks):
    path = saved(model, tmp_path_factory.mktemp("net"))
    run = Profiler(path, target=target, precision="fp32", blocks=blocks).run({"x": X})
    expected = runtime_tensors(model, {"x": X})
    for output in model.graph.output:
        assert output.name in rows_of(run)
        error = np.abs(run.tensor(output.name) - expected[output.name]).max()
        assert error <= 1e-4 * max(1, np.abs(expected[output.name]).max())


@pytest.mark.parametrize("target", TARGETS)
def test_batch_norm_is_folded_before_rounding(tmp_path, target):
    """The filters and the convolution's result pass fp16's range; the folded ones do not."""
    model = conv_norm_relu(normal(6, 4, 3, 3) * 1e5, variance=1e10)
    path, expected = saved(model, tmp_path), runtime_tensors(model, {"x": X})["y"]
    assert not np.isfinite(Profiler(path, precision="fp16").run({"x": X}).tensor("y")).all()
    run = Profiler(path, target=target, precision="fp16").run({"x": X})
    assert 55 < snr_db(expected, run.tensor("y")) < 80


def test_folding_reads_no_weight_until_a_task_does(tmp_path, monkeypatch):
    path = saved(conv_norm_relu(normal(300, 4, 3, 3)), tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(FileSource, "read")
        filters = Model(path, "arm").graph.weights["b/folded_filters"]
    assert isinstance(filters, Recipe)
    assert filters.operands[0].file.path == str(path.resolve())
    block = Block.whole(filters.type.shape).along(0, (100, 150))
    sent = pickle.dumps(filters)
    assert len(sent) < filters.type.nbytes / 4
    np.testing.assert_array_equal(pickle.loads(sent).read(block), read_whole(filters)[100:150])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["conv", "norm", "relu", "c", "b", "y"])
def test_a_fused_layer_is_kept_by_any_members_name(tmp_path, target, name):
    """The conversions around it round nothing either."""
    model = conv_norm_relu(normal(6, 4, 3, 3))
    profiler = Profiler(saved(model, tmp_path), target=target, precision="fp16", keep_fp32=name)
    run = profiler.run({"x": X})
    assert run.to_dict()["keep_fp32"] == ["conv"]
    assert_same(run.tensor("y"), runtime_tensors(model, {"x": X})["y"])


def test_an_op_without_a_gpu_kernel_runs_in_float32_between_conversions(tmp_path):
    nodes = [node("Relu", "x", "a"), node("Erf", "a", "e"), node("Tanh", "e", "y")]
    path = saved(build(nodes, {"x": X}), tmp_path)
    run = Profiler(path, target="opencl", blocks=2).run({"x": X}, output=tmp_path / "r", dump=True)
    rows = rows_of(run)
    assert [(name, row["kernel"], row["dtype"]) for name, row in rows.items()][:8] == [
        ("x/target_trans", "io_copy:opencl/any/any", "float32"),
        ("x/target_trans/layout_trans", "layout:opencl/any/ImageDefault", "float16"),
        ("a", "relu:opencl/float16/ImageDefault", "float16"),
        ("a/layout_trans", "layout:opencl/any/NCHW", "float32"),
        ("a/target_trans", "io_copy:opencl/any/any", "float32"),
        ("e", "erf:arm/float/NCHW", "float32"),
        ("e/target_trans", "io_copy:opencl/any/any", "float32"),
        ("e/target_trans/layout_trans", "layout:opencl/any/ImageDefault", "float16"),
    ]
    assert all(row["blocks"] == 2 and row["time_us"] > 0 for row in rows.values())
    np.testing.assert_array_equal(run.tensor("x/target_trans"), X)
    np.testing.assert_array_equal(run.tensor("x/target_trans/layout_trans"), X.astype(np.float16))


def test_a_tensor_that_no_image_holds_stays_on_the_cpu(tmp_path):
    x = normal(1, 2, 3, 4, 5)
    path = saved(build([node("Relu", "x", "y")], {"x": x}), tmp_path)
    rows = rows_of(Profiler(path, target="opencl").run({"x": x}))
    assert [row["kernel"] for row in rows.values()] == ["relu:arm/float/NCHW"]


def test_a_tensor_can_be_wanted_in_two_layouts(tmp_path):
    x = normal(3, 6)
    model = build([node("Softmax", "x", "s"), node("Add", "s x", "y")], {"x": x})
    run = Profiler(saved(model, tmp_path), target="opencl", precision="fp32").run({"x": x})
    rows = rows_of(run)
    assert rows["x/target_trans/layout_trans"]["place"] == "opencl/any/ImageFolder"
    assert rows["x/target_trans/layout_trans_ImageDefault"]["place"] == "opencl/any/ImageDefault"
    assert_same(run.tensor("y"), runtime_tensors(model, {"x": x})["y"])


def test_an_output_keeps_its_name_where_the_device_drops_it(tmp_path):
    model = build([node("Relu", "x", "r"), node("Identity", "r", "y")], {"x": X})
    profiler = Profiler(saved(model, tmp_path), target="opencl", precision="fp32")
    profiler.run({"x": X}, output=tmp_path / "run", dump=True)
    run = open_run(tmp_path / "run")
    assert rows_of(run)["y"]["alias"] == "r_reuse0"
    for name in ("y", "r_reuse0", "r/target_trans"):
        np.testing.assert_array_equal(run.tensor(name), np.maximum(X, 0))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("make", [branching, looping, scanning])
def test_control_flow_runs_on_a_target(tmp_path, make, target):
    model, feeds = make(), {"x": FLOW_INPUT}
    run = Profiler(saved(model, tmp_path), target=target, precision="fp16").run(feeds)
    expected = session(model, every_output=False).run(None, feeds)
    for output, values in zip(model.graph.output, expected, strict=True):
        assert snr_db(values, run.tensor(output.name)) > 50


def test_arm_casts_only_in_low_precision(tmp_path):
    model = Model(saved(conv_norm_relu(normal(6, 4, 3, 3)), tmp_path), "arm")
    ops = {
        name: [x.op for x in model.plan({"x": X}, Parallelism(1), precision).graph.layers]
        for name in (None, "fp16")
        for precision in [model.numerics(Emulation(precision=name))]
    }
    assert ops == {None: ["conv2d"], "fp16": ["calib", "conv2d", "calib"]}


def test_an_unknown_target_is_refused_with_the_known_ones():
    with pytest.raises(UserError, match=r"no target 'metal'.*'arm'.*'host'.*'opencl'"):
        Profiler("example:segmenter", target="metal")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(6, 3, 3, 3), (6, 4), ()])
def test_weights_that_do_not_fit_are_refused_as_on_the_host(tmp_path, target, shape):
    model = conv_norm_relu(normal(6, 4, 3, 3))
    model.graph.initializer[0].CopyFrom(
        build([], {}, {"w": normal(*shape)}, ["w"]).graph.initializer[0]
    )
    with pytest.raises(UserError, match="'conv'"):
        Profiler(saved(model, tmp_path), target=target).run({"x": X})
