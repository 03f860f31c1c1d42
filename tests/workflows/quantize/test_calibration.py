"""`--precision int8 --calibration`, in the commands that run a model as it is."""

import shlex

import numpy as np
import pytest

import tensortap
from tests.support.models import node
from tests.support.quantizing import dataset, finished, images, mobile_net, weights
from tests.workflows.quantize.test_command import chain, rows

INT8 = ("--precision", "int8", "--calibration")


def test_a_profile_has_the_scale_the_clipped_share_and_the_levels(tmp_path):
    filters, samples = weights(4, 3, 1, 1), images(6)
    nodes = [node("Tanh", "x", "t"), node("Conv", "t w", "c"), node("Neg", "c", "y")]
    model = finished(tmp_path, nodes, {"x": [1, 3, 12, 12]}, {"w": filters})
    seen, x = np.tanh([sample["x"] / 4 for sample in samples]), samples[0]["x"]
    data = dataset(tmp_path, [{"x": sample["x"] / 4} for sample in samples])
    run = tensortap.Profiler(model, precision="int8", calibration=data).run({"x": x})
    tanh, conv, neg = run.to_dict()["tensors"]
    scale = np.ptp(seen) / 255
    codes = np.rint(np.tanh(x) / scale) + np.rint(-seen.min() / scale)
    assert tanh["scale"] == pytest.approx(scale, 1e-5)
    assert tanh["clipped"] == pytest.approx(np.mean((codes < 0) | (codes > 255)))
    assert tanh["levels"] == len(np.unique(codes.clip(0, 255)))
    assert conv["clipped"] > 0
    assert conv["levels"] == len(np.unique(run.tensor("y")))
    assert (neg["scale"], run.to_dict()["precision"]) == (None, "int8")


@pytest.mark.parametrize("target", ["host", "arm", "mnn", "ascend310"])
def test_a_stored_calibration_gives_what_its_dataset_does(cli, tmp_path, target):
    model, data = mobile_net(tmp_path), dataset(tmp_path, images(4))
    cli("quantize", model, data, "-o", "q.onnx", "--store", "q.zarr")
    command = ("profile", model, "-i", data / "000.npz", "--target", target, *INT8)
    stored, direct = (cli(*command, x, "--json").json["tensors"] for x in ("q.zarr", data))
    assert [(x["scale"], x["mean"]) for x in stored] == [(x["scale"], x["mean"]) for x in direct]
    assert sum(row["scale"] is not None for row in stored) >= 5
    table = cli(*command, "q.zarr").out
    assert "clipped" in table
    assert cli(*shlex.split(table.splitlines()[-1])[1:]).code in (0, 1)


def test_diagnose_finds_the_layer_and_batch_agrees(cli, tmp_path):
    model, data = chain(tmp_path), dataset(tmp_path, rows(6))
    found = cli("diagnose", model, "--dataset", data, *INT8, data, "--json").json
    assert (found["verdict"], found["precision"]) == ("degraded", "int8")
    assert "fc1" in found["keep_fp32"]
    assert found["causes"][0]["kind"] == "quantization"
    assert "int8" in cli("diagnose", model, "--dataset", data, *INT8, data, "-o", "d.zarr").out
    kept = [word for layer in found["keep_fp32"] for word in ("--keep-fp32", layer)]
    for flags, verdict in (([], "degraded"), (kept, "ok")):
        batch = cli("batch", model, data, *INT8, data, "-o", f"{verdict}.zarr", *flags, "--json")
        assert (batch.json["verdict"], batch.json["precision"]) == (verdict, "int8")
    for store in ("d.zarr", "ok.zarr"):
        assert cli("report", store, "-o", f"{store}.html").code == 0


def test_a_calibration_that_does_not_fit_is_refused(cli, tmp_path):
    model, data = mobile_net(tmp_path), dataset(tmp_path, images(4))
    cli("quantize", model, data, "-o", "q.onnx", "--store", "q.zarr")
    cli("profile", model, "-o", "p.zarr")
    cli("profile", model, "--precision", "int8").assert_refused("--calibration")
    cli("profile", model, "--calibration", data).assert_refused("--precision int8")
    cli("profile", model, "--scheme", "tflite").assert_refused("--precision int8")
    cli("profile", model, *INT8, "p.zarr").assert_refused("tensortap quantize")
    cli("profile", "q.onnx", *INT8, data).assert_refused("already quantized")
    cli("diagnose", model, *INT8, data, "--fix", "f.onnx").assert_refused("tensortap quantize")
    cli("profile", mobile_net(tmp_path, 14), *INT8, "q.zarr").assert_refused("not this model")
