"""Whole detectors, a quantized model, and a model with an op that has no translation."""

import numpy as np
import pytest

import tensortap
from tests.support.models import normal
from tests.support.oracles import assert_same
from tests.support.outside import data_file
from tests.support.paddle import op, write_model


@pytest.mark.parametrize("target", ["host", "arm", "ascend310"])
@pytest.mark.parametrize("name", ["ssd", "yolo"])
def test_a_detector_gives_paddles_boxes_in_its_order(name, target):
    folder = data_file(f"paddle/detectors/{name}")
    run = tensortap.Profiler(folder, target=target, precision="fp32").run(folder / "inputs.npz")
    for output, expected in np.load(folder / "outputs.npz").items():
        assert_same(run.tensor(output), expected, output)


@pytest.mark.parametrize("name", ["ssd", "yolo"])
def test_diagnose_matches_the_boxes(name):
    folder = data_file(f"paddle/detectors/{name}")
    found = tensortap.diagnose(folder, folder / "inputs.npz").to_dict()
    assert [(x["metric"], x["ok"]) for x in found["outputs"]] == [("boxes", True), ("count", True)]
    strict = tensortap.diagnose(folder, folder / "inputs.npz", precision="bf16", metrics="boxes:1")
    assert all(output["ok"] for output in strict.to_dict()["outputs_after"])


@pytest.mark.parametrize("case", ["nms_nothing", "multiclass_nms_nothing", "matrix_nms_nothing"])
def test_a_verdict_on_no_detections_has_a_warning(recorded, case):
    arrays = {k: v for k, v in np.load(recorded[2] / case / "data.npz").items() if "in" in k}
    found = tensortap.diagnose(recorded[2] / case, arrays).to_dict()
    assert found["verdict"] == "ok"
    assert any("finds nothing" in warning for warning in found["warnings"])


def test_quantization_ops_are_numerics_that_can_be_lifted(cli, recorded):
    model = recorded[2] / "slim_trained"
    np.savez("x.npz", in0=np.load(model / "data.npz")["in0"])
    profile = cli("profile", model, "-i", "x.npz", "--json").json
    assert profile["precision"] == "int8"
    assert profile["tensors"][0]["clipped"] > 0
    found = cli("diagnose", model, "-i", "x.npz", "--json").json
    assert (found["verdict"], found["precision"]) == ("degraded", "int8")
    assert found["keep_fp32"] == [profile["tensors"][0]["layer"]]
    assert "tensortap diagnose" in cli("profile", model, "-i", "x.npz").out
    cli("diagnose", model, "-i", "x.npz", "--fix", "f.onnx").assert_refused("already quantized")


def test_an_unknown_op_can_be_skipped(cli, tmp_path):
    ops = [op("relu", "X=x", "Out=a"), op("mystery", "X=a", "Out=b"), op("exp", "X=b", "Out=y")]
    model = write_model(tmp_path, ops, {"x": normal(2, 3)})
    cli("profile", model).assert_refused("'mystery'", "--skip-unsupported", "paddle2onnx")
    assert cli("profile", model, "--skip-unsupported", "--json").json["left_out"] == ["b", "y"]
    assert cli("ops", model).code == 1
