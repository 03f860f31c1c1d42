import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tensortap import UserError, diagnose
from tensortap.pipeline.export.paddle import weights_file, write_paddle
from tensortap.pipeline.frontends.load import load_model
from tensortap.pipeline.frontends.paddle.files import find_weights
from tensortap.workflows.diagnose.result import open_diagnosis
from tests.support.arm import RUNTIMES, run_on
from tests.support.faults import emulated, named, overflow, planted, scalars
from tests.support.models import build, ints, node, normal, saved
from tests.support.oracles import session, snr_db
from tests.support.outside import data_file, paddle_model, real_inputs, real_model
from tests.support.paddle import op, write_model

FEEDS = {"x": normal(8, 16)}


def outputs(path, feeds):
    return session(onnx.load(path), every_output=False).run(None, feeds)[0]


@pytest.fixture
def fix(tmp_path):
    """Gives the summary's `fix`, of a float32 file that ONNX Runtime finds equal to the model."""

    def run(model, feeds, **options):
        source, path = model, tmp_path / "fixed.onnx"
        if not isinstance(model, Path):
            source = saved(model, tmp_path)
        found = diagnose(source, feeds, fix=path, fix_by="rescale", **options).to_dict()
        assert snr_db(outputs(source, feeds), outputs(path, feeds)) >= 80
        assert float(found["fix"]["float32_snr_db"]) >= 80
        assert (found["verdict"], found["fix"]["keep_fp32"]) == ("degraded", [])
        return found["fix"]

    return run


def dense(gain=3e4):
    nodes = [named("MatMul", "x up", "h"), named("Relu", "h", "r"), named("MatMul", "r down", "y")]
    weights = {"up": normal(16, 16) * gain, "down": normal(16, 16, seed=1) / gain}
    return build(nodes, FEEDS, weights)


def attention(feeds):
    nodes = [node("Mul", "mask huge", "m"), node("Add", "x m", "s"), node("Softmax", "s", "y")]
    return build(nodes, feeds, scalars(huge=np.finfo(np.float32).min))


def unfixable():
    """No factor passes through Exp. The product before it can be rescaled."""
    model = dense()
    model.graph.node[-1].output[0] = "z"
    more = [named("Tanh", "z", "t"), named("Mul", "t k", "m"), named("Exp", "m", "e")]
    model.graph.node.extend([*more, named("Log", "e", "y")])
    model.graph.node[2].name = "z"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(14), "k"))
    return model


def test_a_factor_enters_in_one_weight_and_is_undone_in_the_next(fix, tmp_path):
    found = fix(dense(), FEEDS)
    factors = {change["name"]: change["factor"] for change in found["changes"]}
    assert (found["verdict"], found["method"]) == ("ok", "rescale")
    assert factors["up"] == 1 / factors["down"] < 1
    low = emulated(tmp_path / "fixed.onnx", FEEDS, precision="fp16")
    assert snr_db(outputs(tmp_path / "model.onnx", FEEDS), low) > 55


def test_a_norm_of_an_input_gets_a_new_layer_and_another_epsilon(fix):
    nodes = [node("Mul", "x x", "q"), node("ReduceMean", "q axes", "m"), node("Add", "m e", "v")]
    nodes += [node("Sqrt", "v", "s"), node("Div", "x s", "y")]
    feeds = {"x": FEEDS["x"] * 500}
    found = fix(build(nodes, feeds, {"axes": ints(1), **scalars(e=1e-4)}), feeds)
    factors = {change["name"]: change["factor"] for change in found["changes"]}
    assert found["verdict"] == "ok"
    assert factors == {"x_scaled": factors["x_scaled"], "e": factors["x_scaled"] ** 2}


def test_a_mask_is_clamped(fix):
    feeds = FEEDS | {"mask": np.triu(np.ones((8, 16), np.float32), 1)}
    found = fix(attention(feeds), feeds)
    assert found["verdict"] == "ok"
    assert found["changes"] == [{"kind": "mask", "name": "huge", "factor": None, "limit": 8192}]


def test_a_mask_that_hides_a_whole_row_is_not_clamped(fix, caplog):
    feeds = FEEDS | {"mask": np.triu(np.ones((8, 16), np.float32))}
    found = fix(attention(feeds), feeds)
    assert "mask" not in {change["kind"] for change in found["changes"]}
    assert "It is not clamped" in caplog.text


def test_what_rescaling_cannot_fix_is_named(fix):
    found = fix(unfixable(), FEEDS)
    assert (found["verdict"], found["unfixed"]) == ("degraded", ["e", "y"])


def test_both_keeps_only_what_rescaling_cannot_fix(tmp_path):
    path, store = tmp_path / "fixed.onnx", tmp_path / "run.zarr"
    found = diagnose(saved(unfixable(), tmp_path), FEEDS, fix=path, fix_by="both", output=store)
    fix = found.to_dict()["fix"]
    assert {"h", "e"} < set(found.keep_fp32)
    assert (fix["verdict"], fix["keep_fp32"]) == ("ok", ["e", "y"])
    assert snr_db(outputs(tmp_path / "model.onnx", FEEDS), outputs(path, FEEDS)) > 40
    assert open_diagnosis(str(store)).to_dict() == json.loads(json.dumps(found.to_dict()))


def test_factors_come_from_every_sample_of_a_dataset(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    for number in range(6):
        np.savez(folder / f"{number}.npz", x=normal(8, 16, seed=number) * (1, 1000)[number == 4])
    model, path = saved(dense(gain=100), tmp_path), tmp_path / "fixed.onnx"
    found = diagnose(model, dataset=folder, fix=path, fix_by="rescale").to_dict()
    assert (found["degraded_samples"], found["fix"]["verdict"]) == (1, "ok")


def test_ascend_gets_the_keep_list_as_atc_reads_it(tmp_path):
    model, feeds, culprits = planted(0, overflow, depth=2)
    found = diagnose(saved(model, tmp_path), feeds, target="ascend310", fix=tmp_path / "a.onnx")
    path = Path(found.to_dict()["fix"]["keep_dtype_path"])
    assert (path.name, path.read_text().splitlines()) == ("a.keep_dtype.cfg", culprits)


def paddle_dense(folder, *last):
    ops = [
        op("matmul_v2", "X=x Y=up", "Out=h"),
        op("elementwise_add", "X=h Y=bias", "Out=s", axis=1),
        *last,
    ]
    weights = {"up": normal(16, 16) * 1e4, "bias": normal(16) * 1e4, "gain": normal(16, seed=1)}
    weights["down"] = normal(16, 16, seed=1) / 1e4
    return write_model(folder, ops, {"x": normal(2, 16, 16)}, weights), folder / "inputs.npz"


def test_a_paddle_model_is_written_back_with_its_own_program(tmp_path):
    model, feeds = paddle_dense(tmp_path, op("matmul_v2", "X=s Y=down", "Out=y"))
    path = tmp_path / "fixed.pdmodel"
    found = diagnose(model, feeds, fix=path, fix_by="rescale").to_dict()
    assert (found["verdict"], found["fix"]["verdict"]) == ("degraded", "ok")
    assert path.read_bytes() == model.read_bytes()
    np.testing.assert_array_equal(emulated(path, feeds), emulated(model, feeds))
    assert not path.with_suffix(".onnx").exists()
    with pytest.raises(UserError, match="part of the model itself"):
        diagnose(model, feeds, fix=model, fix_by="rescale", overwrite=True)


def test_a_paddle_model_whose_program_changes_is_written_as_onnx(tmp_path, caplog):
    norm = op("layer_norm", "X=s Scale=gain", "Y=n", begin_norm_axis=2)
    model, feeds = paddle_dense(tmp_path, norm, op("relu", "X=n", "Out=y"))
    found = diagnose(model, feeds, fix=tmp_path / "fixed.pdmodel", fix_by="rescale").to_dict()
    assert (found["fix"]["path"], found["fix"]["verdict"]) == (str(tmp_path / "fixed.onnx"), "ok")
    assert "written as ONNX" in caplog.text
    assert not (tmp_path / "fixed.pdmodel").exists()
    with pytest.raises(UserError, match=r"fixed\.onnx exists, and is where the model goes if"):
        diagnose(model, feeds, fix=tmp_path / "fixed.pdmodel", fix_by="rescale")


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        (None, "rescale", "Give its name with --fix"),
        ("a.onnx", "scale", "There is no --fix-by 'scale'"),
        ("a.pdmodel", "rescale", "does not end in .onnx"),
    ],
)
def test_wrong_flags_are_refused(tmp_path, name, method, message):
    with pytest.raises(UserError, match=message):
        diagnose(saved(dense(), tmp_path), FEEDS, fix=name and tmp_path / name, fix_by=method)


def test_a_converted_model_is_refused(tmp_path):
    diagnose(saved(dense(), tmp_path), FEEDS, fix=tmp_path / "half.onnx", fix_by="both")
    with pytest.raises(UserError, match="Give the float32 model"):
        diagnose(tmp_path / "half.onnx", FEEDS, fix=tmp_path / "a.onnx", fix_by="rescale")


@pytest.mark.parametrize("name", ["det4", "magika", "minilm"])
def test_a_real_model_needs_no_float32_layer(fix, name):
    assert fix(real_model(name), real_inputs(name))["verdict"] == "ok"


def text_crop():
    return {"x": np.load(data_file("arm/det4_b.npz"))["input/x"]}


@pytest.mark.parametrize("target", ["arm", *RUNTIMES])
def test_the_paddle_detector_is_fixed_for_each_runtime_and_stays_a_paddle_model(tmp_path, target):
    path, options = tmp_path / "fixed.pdmodel", {"target": target, "precision": "fp16"}
    found = diagnose(paddle_model("det4"), text_crop(), fix=path, fix_by="rescale", **options)
    fix = found.to_dict()["fix"]
    assert (found.verdict, fix["path"], fix["verdict"]) == ("degraded", str(path), "ok")
    assert float(fix["float32_snr_db"]) >= 80


@pytest.mark.parametrize(("name", "suffix"), [("pir_cnn", ".json"), ("seg", ".pdmodel")])
def test_weights_are_written_as_paddle_writes_them(tmp_path, name, suffix):
    origin = load_model(str(paddle_model(name))).header.paddle
    write_paddle(origin, {}, path := tmp_path / f"copy{suffix}")
    assert weights_file(path).read_bytes() == find_weights(origin.program).read_bytes()


@pytest.mark.arm
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_rescaled_detector_works_on_a_real_runtime(fix, tmp_path, runtime):
    crop = text_crop()
    fix(real_model("det4"), real_inputs("det4"))
    (actual,) = run_on(runtime, tmp_path / "fixed.onnx", crop).values()
    found, expected = actual > 0.3, outputs(real_model("det4"), crop) > 0.3
    assert np.isfinite(actual).all()
    assert (found & expected).sum() / (found | expected).sum() >= 0.98


def test_a_mask_is_not_clamped_where_the_scores_would_outweigh_it(fix, caplog):
    feeds = {"x": FEEDS["x"] * 9000, "mask": np.zeros((8, 16), np.float32)}
    found = fix(attention(feeds), feeds)
    padded = feeds | {"mask": np.triu(np.ones((8, 16), np.float32), 1)}
    assert not outputs(found["path"], padded)[padded["mask"] > 0].any()
    assert "It is not clamped" in caplog.text


def test_a_gain_before_a_softmax_is_no_mask(fix):
    nodes = [node("Mul", "x gain", "s"), node("Add", "s lead", "t"), node("Softmax", "t", "y")]
    stored = {"gain": np.float32([1e5, 2e5, 3e5, 4e5]), "lead": np.float32([1, 0, 0, 0])}
    feeds = {"x": np.float32([[0, 0, 0, 0.01]])}
    assert "mask" not in {x["kind"] for x in fix(build(nodes, feeds, stored), feeds)["changes"]}
