"""A written model must give, in ONNX Runtime, what its graph and numerics give here."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

from tensortap import Profiler
from tensortap.ops.formats.floats import BF16, FP16
from tensortap.ops.formats.grids import Grid
from tensortap.pipeline.export.writer import write_onnx
from tensortap.pipeline.frontends.load import load_model
from tensortap.pipeline.frontends.onnx.load import from_proto
from tensortap.pipeline.numerics.policy import LayerNumerics, Numerics
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.groups import Filling
from tests.pipeline.runtime.test_flow import X, branching, looping, scanning
from tests.support.models import build, every_tensor, node, normal, plan_of, saved
from tests.support.oracles import assert_same, session, snr_db
from tests.support.strategies import networks


def written(model, numerics, folder):
    write_onnx(from_proto(onnx.shape_inference.infer_shapes(model)), numerics, folder / "out.onnx")
    return onnx.load(folder / "out.onnx")


def outputs(model, feeds):
    return session(model, every_output=False).run(None, feeds)


@settings(max_examples=40)
@given(networks(), st.sampled_from(["fp32", "fp16"]), st.data())
def test_the_file_gives_the_bits_of_the_run(tmp_path_factory, network, precision, data):
    (model, feeds), folder = network, tmp_path_factory.mktemp("written")
    plan = plan_of(model, feeds)
    kept = data.draw(st.sets(st.sampled_from([layer.name for layer in plan.graph.layers])))
    numerics = Numerics.named(precision, keep=kept)
    onnx.checker.check_model(file := written(model, numerics, folder), full_check=True)
    expected, again = every_tensor(plan, feeds, numerics), every_tensor(plan_of(file, feeds), feeds)
    for output in model.graph.output:
        np.testing.assert_array_equal(again[output.name], expected[output.name])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "model", [branching(), branching(99), looping(), looping(count="_"), scanning()]
)
def test_control_flow(tmp_path, model, precision):
    file = written(model, Numerics.named(precision), tmp_path)
    for expected, actual in zip(outputs(model, {"x": X}), outputs(file, {"x": X}), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert snr_db(expected, actual) > (50 if precision == "fp16" else 140)
    rows = Profiler(tmp_path / "out.onnx").run({"x": X}).to_dict()["tensors"]
    arithmetic = {row["dtype"] for row in rows if row["op"] in ("Add", "Mul", "Neg")} - {None}
    assert arithmetic == {"float16" if precision == "fp16" else "float32"}


W = normal(3, 64, seed=1)
PRODUCT = build([node("MatMul", "x w", "a"), node("Tanh", "a", "y")], {"x": X}, {"w": W}, opset=21)
COLUMNS = Grid(np.abs(W).max(axis=0) / 127, np.zeros(64, np.int8), axis=1)
BLOCKS = Grid(np.full((3, 4), 0.4, "f4"), np.zeros((3, 4), ml_dtypes.int4), axis=1, block_size=16)


@pytest.mark.parametrize(
    ("formats", "stored"),
    [
        (
            (Grid(np.float32(0.02), np.uint8(128)), COLUMNS, Grid(np.float32(1e-3), np.int16(0))),
            "INT8",
        ),
        ((FP16, BLOCKS, BF16), "INT4"),
        ((None, FP16, Grid(np.float32(0.1), np.int8(3))), "FLOAT16"),
    ],
)
def test_a_layers_input_weight_and_output_in_different_formats(tmp_path, formats, stored):
    numerics = Numerics(layers={"a": LayerNumerics(*formats)})
    onnx.checker.check_model(file := written(PRODUCT, numerics, tmp_path), full_check=True)
    expected = every_tensor(plan_of(PRODUCT, {"x": X}, blocks=2), {"x": X}, numerics)["y"]
    assert_same(outputs(file, {"x": X})[0], expected)
    assert snr_db(np.tanh(X @ W), expected) < 80
    assert {w.name: w.data_type for w in file.graph.initializer}["w"] == getattr(
        TensorProto, stored
    )


def test_the_opset_is_raised_to_what_a_grid_needs(tmp_path):
    model = build(list(PRODUCT.graph.node), {"x": X}, {"w": W}, opset=11)
    numerics, path = Numerics(LayerNumerics(weights=COLUMNS)), tmp_path / "raised.onnx"
    write_onnx(from_proto(onnx.shape_inference.infer_shapes(model)), numerics, path)
    onnx.checker.check_model(file := onnx.load(path), full_check=True)
    assert file.opset_import[0].version == 13
    expected = np.tanh(X @ COLUMNS.round_in_place(W.copy()))
    assert snr_db(expected, session(file, every_output=False).run(None, {"x": X})[0]) > 100


def test_names_open_dimensions_and_metadata_are_kept(tmp_path):
    model = build(list(PRODUCT.graph.node), {"x": ["batch", 3]}, {"w": W})
    model = onnx.shape_inference.infer_shapes(model)
    onnx.helper.set_model_props(model, {"character": "一\n二"})
    model.doc_string, model.producer_name = "a recogniser", "exporter"
    write_onnx(load_model(str(saved(model, tmp_path))), Numerics.named("fp16"), tmp_path / "o.onnx")
    file = onnx.load(tmp_path / "o.onnx")
    for field in ("metadata_props", "doc_string", "producer_name", "opset_import"):
        assert getattr(file, field) == getattr(model, field)
    assert (file.graph.input, file.graph.output) == (model.graph.input, model.graph.output)
    assert outputs(file, {"x": normal(7, 3)})[0].shape == (7, 64)


@pytest.mark.parametrize("target", ["arm", "ascend310"])
def test_a_targets_fused_layers_and_conversions_can_be_written(tmp_path, target):
    model = Model("example:segmenter", target)
    feeds = model.feeds({}, Filling(fill="random"))
    plan = model.plan(feeds, Parallelism(1))
    write_onnx(plan.graph, Numerics(), tmp_path / "out.onnx")
    expected = every_tensor(plan, feeds)
    for name, actual in zip(plan.graph.outputs, outputs(tmp_path / "out.onnx", feeds), strict=True):
        assert snr_db(expected[name], actual) > 100
