import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from tensortap import diagnose
from tests.support.oracles import session, snr_db
from tests.support.outside import data_file, paddle_model, real_inputs, real_model, wheel_file

NORM = "jax2tf_get_logits_/pjit_get_logits_/MagikaV2/LayerNorm_1"
BROKEN = {
    "magika": ([f"{NORM}/Sum_1", f"{NORM}/truediv_1"], "overflow", "The sum reaches 198,189;"),
    "det4": (["p2o.BatchNormalization.1"], "weight_overflow", "The weight batch_norm_0.w_2"),
    "minilm": (["/Mul"], "weight_overflow", "The constant /Constant_1_output_0"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_the_true_cause_is_found_and_the_fixed_model_is_right(name, tmp_path):
    (keep, kind, words), feeds, path = BROKEN[name], real_inputs(name), tmp_path / "fixed.onnx"
    found = diagnose(real_model(name), feeds, precision="fp16", fix=path).to_dict()
    (cause,) = found["causes"]
    assert (found["verdict"], found["keep_fp32"]) == ("degraded", keep)
    assert (cause["layer"], cause["kind"]) == (keep[0], kind)
    assert cause["explanation"].startswith(words)
    assert found["experiments"] <= 3
    assert found["outputs_after"][0]["snr_db"] > 40
    assert path.stat().st_size < 0.55 * real_model(name).stat().st_size
    onnx.checker.check_model(path, full_check=True)
    (right,) = session(real_model(name), every_output=False).run(None, feeds)
    assert snr_db(right, session(path, every_output=False, optimise=True).run(None, feeds)[0]) > 40
    if name == "magika":  # ONNX Runtime would hide its fault, by summing in float32
        with np.errstate(all="ignore"):
            assert snr_db(right, ReferenceEvaluator(str(path)).run(None, feeds)[0]) > 40


@pytest.mark.parametrize("name", ["rec4", "layout", "vad"])
def test_healthy_models_are_ok(name):
    found = diagnose(real_model(name), real_inputs(name), precision="fp16").to_dict()
    assert (found["verdict"], found["causes"], found["warnings"]) == ("ok", [], [])


def test_magika_looks_healthy_on_ones_and_is_warned_of():
    found = diagnose(real_model("magika")).to_dict()
    assert found["verdict"] == "ok"
    assert "can hide a fault" in found["warnings"][0]


def test_a_paddle_model_gets_a_keep_list_and_a_file(cli, tmp_path):
    inputs = data_file("inputs/det4.npz")
    result = cli("diagnose", paddle_model("det4"), "-i", inputs, "--fix", "out.onnx")
    assert (result.code, list(tmp_path.iterdir())) == (1, [tmp_path / "out.onnx"])
    assert "The weight batch_norm_0.w_2 reaches" in result.out
    assert result.out.count("--keep-fp32 ") == 1
    assert "Wrote out.onnx, with 1 layer kept in float32" in result.out


def test_yunet_is_ok_on_a_face():
    picture = wheel_file("scikit-image==0.26.0", "skimage/data/astronaut.png")
    model = data_file("ascend/yunet_s_640_640.onnx")
    found = diagnose(model, sample=picture, scale=1, channel_order="bgr").to_dict()
    assert (found["verdict"], found["precision"], found["causes"]) == ("ok", "fp16", [])
