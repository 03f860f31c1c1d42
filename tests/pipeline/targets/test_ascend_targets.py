"""Where the Ascend targets convert, and why."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper

from tensortap import Profiler
from tensortap.workflows.transdata.command import transdata
from tests.support.models import build, ints, node, normal, saved
from tests.support.oracles import session
from tests.support.outside import data_file

UNSUPPORTED, RESHAPE = "Ops_Not_Support_Heavy_Format", "Reshape_Ops_Interrupts_Format"
BETWEEN, OTHER = "Transform_Between_5HD_And_NZ", "Other_Transform"
IN, OUT = ("NCHW", "NC1HWC0"), ("NC1HWC0", "NCHW")
NZ_IN, NZ_OUT = ("ND", "FRACTAL_NZ"), ("FRACTAL_NZ", "ND")
WEIGHTS = {
    "w": normal(32, 32, 1, 1) / 6,
    "matrix": normal(512, 10) / 20,
    "turned": ints(1, 32, 2, 8),
    "halves": ints(16, 16),
    "uneven": ints(12, 20),
    "spatial": ints(2, 3),
    "two": np.float32(2),
}


@pytest.fixture
def convert(tmp_path):
    """The summary of a model on a 32-channel input, whose results must be ONNX Runtime's."""

    def convert(*nodes, target="ascend310", outputs=None, inputs=None, weights=WEIGHTS):
        feeds = inputs or {"x": normal(1, 32, 4, 4)}
        path = saved(build(list(nodes), feeds, weights, outputs), tmp_path)
        run = Profiler(path, target=target, precision="fp32", blocks=3).run(feeds)
        runtime = session(path, every_output=False)
        for output, expected in zip(runtime.get_outputs(), runtime.run(None, feeds), strict=True):
            np.testing.assert_allclose(run.tensor(output.name), expected, rtol=1e-4, atol=1e-5)
        return run.to_dict()["transdata"]

    return convert


def found(summary):
    return [
        ((row["input_format"], row["output_format"]), row["category"], row["cause"])
        for row in summary["conversions"]
    ]


def between_convolutions(*nodes):
    return node("Conv", "x w", "a"), *nodes, node("Conv", "b w", "y")


def test_the_ends_of_a_model_are_expected_conversions(convert):
    summary = convert(node("Conv", "x w", "a"), node("Transpose", "a", "y"))
    assert found(summary) == [(IN, OTHER, "a"), (OUT, OTHER, "y")]
    assert summary["ranking"] == []


@pytest.mark.parametrize(
    ("middle", "category"),
    [
        ([node("LogSoftmax", "a", "b", axis=1)], UNSUPPORTED),
        ([node("Reshape", "a turned", "b")], RESHAPE),
        ([node("Transpose", "a", "b", perm=[0, 1, 3, 2])], RESHAPE),
    ],
)
def test_a_layer_that_breaks_the_format_is_charged_with_both_conversions(convert, middle, category):
    summary = convert(*between_convolutions(*middle))
    assert found(summary) == [
        (IN, OTHER, "a"),
        (OUT, category, "b"),
        (IN, OTHER, "y"),
        (OUT, OTHER, "y"),
    ]
    (saving,), rows = summary["ranking"], summary["conversions"]
    assert (saving["cause"], saving["count"], saving["guessed"]) == ("b", 2, False)
    assert saving["duration_us"] == pytest.approx(rows[1]["duration_us"] + rows[2]["duration_us"])
    shares = [entry["percent"] for entry in summary["categories"].values()]
    assert len(shares) == 4
    assert sum(shares) == pytest.approx(summary["percent"])


@pytest.mark.parametrize(
    "middle",
    [
        [node("Tanh", "a", "t"), node("Mul", "t a", "b")],
        [node("Softmax", "a", "b", axis=1)],
        [node("ReduceMean", "a spatial", "m"), node("Mul", "a m", "b")],
        [node("Split", "a halves", "p q", axis=1), node("Concat", "q p", "b", axis=1)],
        [node("Shape", "a", "s"), node("ConstantOfShape", "s", "c"), node("Add", "a c", "b")],
    ],
)
def test_the_format_spreads_forwards(convert, middle):
    assert [formats for formats, *_ in found(convert(*between_convolutions(*middle)))] == [IN, OUT]


def test_a_split_inside_a_block_of_channels_breaks_the_format(convert):
    middle = node("Split", "a uneven", "p q", axis=1), node("Concat", "q p", "b", axis=1)
    assert found(convert(*between_convolutions(*middle)))[1] == (OUT, UNSUPPORTED, "p")


def test_the_format_spreads_backwards(convert):
    nodes = node("Mul", "x two", "a"), node("Softmax", "a", "b", axis=1), node("Conv", "b w", "y")
    entry = convert(*nodes)["conversions"][0]
    assert (entry["name"], entry["cause"]) == ("x/NC1HWC0", "y")


def test_matrix_products_are_heavy_on_the_310_only(convert):
    nodes = node("Conv", "x w", "a"), node("Flatten", "a", "b"), node("MatMul", "b matrix", "y")
    assert found(convert(*nodes))[1:] == [
        (OUT, BETWEEN, "y"),
        (NZ_IN, BETWEEN, "y"),
        (NZ_OUT, OTHER, "y"),
    ]
    assert found(convert(*nodes, target="ascend910b"))[1:] == [(OUT, RESHAPE, "b")]


def test_a_conversion_that_an_output_needs_is_not_blamed_on_another_reader(convert):
    nodes = node("Conv", "x w", "a"), node("LogSoftmax", "a", "y")
    assert [row[1] for row in found(convert(*nodes, outputs=["a", "y"]))] == [OTHER, OTHER]


def test_volumes_and_computed_filters_have_their_own_formats(convert):
    volume = {"x": normal(1, 3, 4, 4, 4)}
    summary = convert(node("MaxPool", "x", "y", kernel_shape=[2, 2, 2]), inputs=volume)
    assert [row[0] for row in found(summary)] == [("NCDHW", "NDC1HWC0"), ("NDC1HWC0", "NCDHW")]
    pair = {"x": normal(1, 3, 4, 4), "f": normal(2, 3, 2, 2)}
    summary = convert(node("Conv", "x f", "y"), inputs=pair)
    assert [row[0] for row in found(summary)] == [IN, ("NCHW", "FRACTAL_Z"), OUT]


def test_a_heavy_tensor_reaches_the_branches_of_an_if(convert):
    def branch(op):
        result = helper.make_tensor_value_info(op, onnx.TensorProto.FLOAT, None)
        return helper.make_graph([node(op, "a", op)], op, [], [result])

    choice = node("If", "c", "y", then_branch=branch("Neg"), else_branch=branch("Abs"))
    feeds = {"x": normal(1, 32, 4, 4), "c": np.array(False)}
    summary = convert(node("Conv", "x w", "a"), choice, inputs=feeds)
    assert [row[:2] for row in found(summary)] == [(IN, OTHER), (OUT, UNSUPPORTED)]


def test_a_model_without_heavy_operators_has_no_summary(convert):
    assert convert(node("Relu", "x", "y")) is None


def test_a_convolution_absorbs_its_residual_and_its_activation(tmp_path):
    nodes = [node("Conv", "x w", "a"), node("Add", "a x", "b"), node("Relu", "b", "y")]
    path = saved(build(nodes, {"x": [1, 32, 4, 4]}, WEIGHTS), tmp_path)
    run = Profiler(path, target="ascend310").run().to_dict()
    assert [(row["op"], row["name"], row["dtype"]) for row in run["tensors"]] == [
        ("TransData", "x/NC1HWC0", "float16"),
        ("Conv", "y", "float16"),
        ("TransData", "y/NCHW", "float16"),
    ]


def test_yunet_converts_where_the_device_did():
    def conversions(source):
        rows = transdata(data_file(source)).to_dict()["conversions"]
        return Counter((r["input_format"], r["output_format"], *r["shape"]) for r in rows)

    measured = conversions("ascend/profiles/yunet_310b_op_summary_7cols.csv")
    assert measured.total() == 13
    assert conversions("ascend/yunet_s_640_640.onnx") == measured


def test_opencl_images_are_summarised_too(convert):
    summary = convert(*between_convolutions(node("LogSoftmax", "a", "b", axis=1)), target="opencl")
    into, out = ("NCHW", "ImageDefault"), ("ImageDefault", "NCHW")
    assert found(summary) == [
        (into, OTHER, "a"),
        (out, UNSUPPORTED, "b"),
        (into, OTHER, "y"),
        (out, OTHER, "y"),
    ]
