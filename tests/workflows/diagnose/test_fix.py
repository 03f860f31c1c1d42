import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from tensortap import diagnose
from tests.support.faults import emulated, lost_epsilon, named, overflow, planted, scalars
from tests.support.models import build, ints, node, normal, saved
from tests.support.oracles import runtime_tensors, session, snr_db
from tests.support.outside import paddle_model, real_inputs, real_model
from tests.support.paddle import op, write_model


def typed(model):
    """The checker wants a type and a shape on each output."""
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


@pytest.fixture
def fix(tmp_path):
    """Gives the diagnosis and the fixed model, which ONNX Runtime has found right."""

    def run(model, feeds, **options):
        path = tmp_path / "fixed.onnx"
        source = saved(typed(model), tmp_path)
        found = diagnose(source, feeds, fix=path, overwrite=True, **options).to_dict()
        onnx.checker.check_model(path, full_check=True)
        fixed, expected = onnx.load(path), runtime_tensors(model, feeds)
        outputs = session(fixed, every_output=False).run(None, feeds)
        for info, actual in zip(model.graph.output, outputs, strict=True):
            assert actual.dtype == expected[info.name].dtype
            assert snr_db(expected[info.name], actual) > 40
        assert found["fix"]["verdict"] == "ok"
        return found, fixed

    return run


def weight_types(model):
    return {weight.name: weight.data_type for weight in model.graph.initializer}


def casts(model):
    return [x for x in model.graph.node if x.op_type == "Cast"]


@pytest.mark.parametrize("seed", range(3))
def test_the_file_is_what_was_emulated(fix, tmp_path, seed):
    model, feeds, culprits = planted(seed, overflow, lost_epsilon, depth=4)
    _, fixed = fix(model, feeds)
    expected = emulated(tmp_path / "model.onnx", feeds, precision="fp16", keep_fp32=culprits)
    np.testing.assert_array_equal(emulated(tmp_path / "fixed.onnx", feeds), expected)
    assert snr_db(expected, ReferenceEvaluator(fixed).run(None, feeds)[0]) > 40
    wide = {name for name, code in weight_types(fixed).items() if code == TensorProto.FLOAT}
    assert {name.rpartition("_")[2] for name in wide} == {"k", "epsilon"}
    assert not {cast.input[0] for cast in casts(fixed)} & set(culprits[::2])
    assert len(casts(fixed)) == 2 + 2 * 2


def test_a_cast_to_float_before_a_product(fix):
    nodes = [node("Cast", "x", "real", to=TensorProto.FLOAT), node("Mul", "real w", "y")]
    _, fixed = fix(build(nodes, {"x": ints(1, 2, 3)}, {"w": normal(3)}), {"x": ints(1, 2, 3)})
    assert [cast.attribute[0].i for cast in casts(fixed)] == [
        TensorProto.FLOAT16,
        TensorProto.FLOAT,
    ]


def test_a_shared_constant_is_stored_in_both_types_and_an_output_may_be_read_again(fix):
    nodes = [
        node("Constant", "", "k", value_float=300.3),
        named("Mul", "x k", "y"),
        named("Mul", "y k", "y_float16"),
        named("Div", "y_float16 k", "z"),
    ]
    feeds = {"x": normal(40)}
    found, fixed = fix(build(nodes, feeds, outputs=["y", "z", "k"]), feeds)
    assert found["keep_fp32"] == ["y_float16", "z"]
    assert weight_types(fixed) == {"k": TensorProto.FLOAT, "k_float16": TensorProto.FLOAT16}


def test_shapes_and_scales_stay_exact(fix):
    nodes = [
        node("Resize", "x roi scales", "wide"),
        node("Shape", "wide", "shape"),
        node("Cast", "shape", "real", to=TensorProto.FLOAT),
        node("Mul", "real one", "same"),
        node("Cast", "same", "sizes", to=TensorProto.INT64),
        node("ConstantOfShape", "sizes", "zeros"),
        node("Add", "wide zeros", "y"),
    ]
    weights = {"roi": np.float32([]), "scales": np.float32([1, 1, 1, 3]), **scalars(one=1)}
    feeds = {"x": normal(1, 1, 1, 683)}
    _, fixed = fix(build(nodes, feeds, weights), feeds)
    assert set(weight_types(fixed).values()) == {TensorProto.FLOAT}
    assert len(casts(fixed)) == 2 + 3


def test_a_model_that_is_already_fp16_gets_float32_layers(tmp_path):
    nodes, weights, culprits = overflow("x", "y")
    feeds = {"x": normal(40).astype(np.float16)}
    model = typed(build(nodes, feeds, {name: np.float16(w) for name, w in weights.items()}))
    found = diagnose(saved(model, tmp_path), feeds, fix=tmp_path / "fixed.onnx")
    assert found.keep_fp32 == culprits
    onnx.checker.check_model(tmp_path / "fixed.onnx", full_check=True)
    (actual,) = ReferenceEvaluator(str(tmp_path / "fixed.onnx")).run(None, feeds)
    np.testing.assert_array_equal(actual, feeds["x"], strict=True)


def test_layers_inside_control_flow_are_fixed(fix):
    def branch(nodes):
        result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [40])
        return helper.make_graph(nodes, "branch", [], [result])

    inner, weights, culprits = overflow("doubled", "taken")
    branches = {
        "then_branch": branch([*inner, named("Neg", "taken", "result")]),
        "else_branch": branch([named("Abs", "doubled", "other"), node("Neg", "other", "result")]),
    }
    nodes = [named("Add", "x x", "doubled"), named("If", "flag", "y", **branches)]
    feeds = {"x": normal(40), "flag": np.array(True)}
    model = build(nodes, feeds, weights)
    found, fixed = fix(model, feeds)
    assert found["keep_fp32"] == culprits
    (other,) = session(fixed, every_output=False).run(None, feeds | {"flag": np.array(False)})
    assert snr_db(-np.abs(2 * feeds["x"]), other) > 60


def test_bf16_is_used_only_where_the_opset_has_it(cli, tmp_path):
    nodes = [node("Conv", "x w", "c"), node("Add", "c b", "y")]
    model = build(nodes, {"x": [1, 2, 4, 4]}, {"w": normal(2, 2, 1, 1), "b": normal(1)}, opset=14)
    result = cli(
        "diagnose", saved(typed(model), tmp_path), "--precision", "bf16", "--fix", "b.onnx"
    )
    assert (result.code, "no bf16 form of them: 'Conv'" in result.err) == (0, True)
    onnx.checker.check_model("b.onnx", full_check=True)
    assert weight_types(onnx.load("b.onnx")) == {"w": TensorProto.FLOAT, "b": TensorProto.BFLOAT16}


def test_external_weights_are_converted_and_nothing_is_lost(cli, tmp_path):
    feeds, weight = {"x": normal(2, 64)}, normal(64, 64)
    model = typed(build([node("MatMul", "x w", "y")], feeds, {"w": weight}))
    onnx.save(model, "m.onnx", save_as_external_data=True, size_threshold=0, location="w.onnx.data")
    assert cli("diagnose", "m.onnx", "--fix", "out.onnx").code == 0
    assert (tmp_path / "out.onnx.data").read_bytes() == weight.astype(np.float16).tobytes()
    onnx.checker.check_model("out.onnx", full_check=True)
    assert snr_db(feeds["x"] @ weight, runtime_tensors("out.onnx", feeds)["y"]) > 60
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    cli("diagnose", "m.onnx", "--fix", "out.onnx").assert_refused("--overwrite")
    for place in ("m.onnx", "w.onnx"):
        cli("diagnose", "m.onnx", "--fix", place, "--overwrite").assert_refused("model itself")
    cli("diagnose", "m.onnx", "--fix", "no/out.onnx").assert_refused("not a writable folder")
    cli("diagnose", "m.onnx", "--fix", ".").assert_refused("not a file")
    assert cli("diagnose", "m.onnx", "--fix", "out.onnx", "--overwrite").code == 0
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_large_external_weight_is_scanned_and_written_to_its_end(tmp_path):
    table, feeds = np.tile(normal(1000), (10_001, 1)), {"x": ints(0)}
    table[-1, -1] = 1e6
    model = build([node("Gather", "w x", "y")], feeds, {"w": table})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="table")
    found = diagnose(tmp_path / "m.onnx", feeds, fix=tmp_path / "out.onnx", overflow="saturate")
    assert "reaches 1,000,000" in found.to_dict()["hazards"][0]["explanation"]
    written = np.fromfile(tmp_path / "out.onnx.data", np.float16)
    assert np.array_equal(written, table.clip(max=65_504).astype(np.float16).ravel())


def test_nodes_out_of_order_are_sorted(tmp_path):
    nodes, weights, _ = overflow("x", "z")
    model = build([node("Neg", "z", "y"), *nodes, node("Abs", "a", "x")], {"a": [40]}, weights, "y")
    diagnose(saved(model, tmp_path), {"a": normal(40)}, fix=tmp_path / "out.onnx")
    (actual,) = ReferenceEvaluator(str(tmp_path / "out.onnx")).run(None, {"a": normal(40)})
    assert snr_db(-np.abs(normal(40)), actual) > 60


def test_local_functions_are_inlined(fix):
    nodes = [
        node("Constant", "", "k", value_float=6e4),
        node("Mul", "a k", "b"),
        node("Div", "b k", "c"),
    ]
    model = build([node("Scale", "x", "y", domain="own")], {"x": [40]})
    model.functions.append(
        helper.make_function("own", "Scale", "a", "c", nodes, model.opset_import)
    )
    model.opset_import.add(domain="own", version=1)
    found, _ = fix(model, {"x": normal(40)})
    assert len(found["keep_fp32"]) == 2


@pytest.mark.parametrize("target", ["arm", "opencl", "ascend310"])
def test_a_weight_that_the_target_folds_away_is_still_kept_in_the_file(fix, target):
    nodes = [named("Conv", "x w", "conv"), named("BatchNormalization", "conv g b b v", "y")]
    terms = {name: np.full(4, value, "f4") for name, value in {"g": 1, "b": 0, "v": 1e7}.items()}
    feeds = {"x": normal(1, 4, 5, 5)}
    model = build(nodes, feeds, {"w": 1000 * normal(4, 4, 1, 1), **terms})
    found, _ = fix(model, feeds, target=target, precision="fp16")
    assert (found["verdict"], found["keep_fp32"], found["fix"]["keep_fp32"]) == ("ok", [], ["y"])


@pytest.mark.parametrize("columns", [64, 63])
@pytest.mark.parametrize("code", [TensorProto.INT4, TensorProto.UINT4])
def test_external_weights_of_under_8_bits_stay_as_they_are(tmp_path, code, columns):
    packed = np.random.default_rng(0).bytes((65 * columns - 1) // 2) + b"\x07"
    nodes = [node("DequantizeLinear", "codes step", "w"), node("MatMul", "x w", "y")]
    feeds = {"x": normal(2, 65)}
    model = build(nodes, feeds, scalars(step=0.1), opset=21)
    model.graph.initializer.append(helper.make_tensor("codes", code, (65, columns), packed, True))
    expected = session(model, every_output=False).run(None, feeds)[0]
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    found = diagnose(tmp_path / "m.onnx", feeds, fix=tmp_path / "out.onnx").to_dict()
    assert (tmp_path / "out.onnx.data").read_bytes() == packed
    assert found["fix"]["verdict"] == "ok"
    assert snr_db(expected, session(tmp_path / "out.onnx", False).run(None, feeds)[0]) > 60


def test_a_model_over_2_gb(tmp_path):
    """Most of its table is a hole in the file. The last row overflows, so it stays in float32."""
    rows, last = 525_000, 1e5 * normal(1024)
    with (tmp_path / "table").open("wb") as file:
        file.seek((rows - 1) * last.nbytes)
        file.write(last.tobytes())
    feeds = {"x": ints(0, rows - 1)}
    model = build([named("Gather", "w x", "y")], feeds)
    table = model.graph.initializer.add(name="w", dims=(rows, 1024), data_type=TensorProto.FLOAT)
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    try:
        found = diagnose(saved(model, tmp_path), feeds, fix=tmp_path / "out.onnx")
        assert (tmp_path / "out.onnx.data").stat().st_size > 2**31
        (actual,) = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(None, feeds)
    finally:
        (tmp_path / "out.onnx.data").unlink(missing_ok=True)
    assert found.keep_fp32 == ["y"]
    np.testing.assert_array_equal(actual, [0 * last, last])


def test_a_paddle_model_whose_op_overflows_only_inside_itself(tmp_path):
    """The device sums `norm`'s squares in one kernel. In ONNX they are a tensor, which rounds."""
    x = 100 * normal(4, 64)
    model = write_model(tmp_path, [op("norm", "X=x", "Out=y", axis=1)], {"x": x})
    found = diagnose(model, {"x": x}, fix=tmp_path / "out.onnx").to_dict()
    assert (found["keep_fp32"], found["fix"]["verdict"]) == ([], "ok")
    assert found["fix"]["keep_fp32"]
    (actual,) = ReferenceEvaluator(str(tmp_path / "out.onnx")).run(None, {"x": x})
    assert snr_db(x / np.linalg.norm(x, axis=1, keepdims=True), actual) > 60


def test_paddles_detector_agrees_with_its_onnx_twin(tmp_path):
    feeds, path = real_inputs("det4"), tmp_path / "det.onnx"
    found = diagnose(paddle_model("det4"), feeds, fix=path).to_dict()
    assert (found["verdict"], found["fix"]["verdict"]) == ("degraded", "ok")
    onnx.checker.check_model(path, full_check=True)
    ours, twin = (session(model, every_output=False) for model in (path, real_model("det4")))
    assert [(x.name, x.shape) for x in ours.get_inputs()] == [("x", [None, 3, None, None])]
    assert [x.name for x in ours.get_outputs()] == [x.name for x in twin.get_outputs()]
    for image in (feeds["x"], feeds["x"][..., :96, :128]):
        assert snr_db(twin.run(None, {"x": image})[0], ours.run(None, {"x": image})[0]) > 35


def test_a_paddle_model_with_sequence_ops_is_refused_before_any_work(cli):
    result = cli("diagnose", paddle_model("gcn"), "--fix", "out.onnx")
    result.assert_refused("no sequence ops", "--until")
