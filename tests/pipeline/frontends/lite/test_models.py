"""Files that Paddle-Lite's optimiser wrote, against the Paddle models that it wrote them from."""

import shutil

import numpy as np
import pytest

from tensortap import Profiler, compare
from tests.pipeline.frontends.lite.network import FEEDS
from tests.support.oracles import assert_same, session
from tests.support.outside import data_file, paddle_model, real_inputs


def result(model, feeds=FEEDS, **options):
    profiler = Profiler(model, **options)
    return profiler.run(feeds).tensor(profiler._model.graph.outputs[0])


def profile(cli, folder, model, *flags):
    return cli("profile", folder / model, "-i", folder / "inputs.npz", "--json", *flags).json


def snr(reference, values):
    return 10 * np.log10(np.sum(reference**2) / np.sum((values - reference) ** 2))


@pytest.mark.parametrize("name", ["arm", "arm_fp16", "opencl", "x86"])
def test_fused_ops_compute_what_the_paddle_model_does(optimised, name):
    expected = result(optimised / "model.pdmodel")
    assert_same(result(optimised / f"{name}.nb", precision="fp32", blocks=2), expected)


def test_quantized_weights_are_expanded(optimised):
    expected, values = result(optimised / "arm.nb"), result(optimised / "arm_int16.nb", blocks=2)
    assert 70 < snr(expected, values) < 110  # each of 16 bits gives 6 dB


@pytest.mark.parametrize(
    ("name", "target", "precision"),
    [("arm", "arm", "fp32"), ("arm_fp16", "arm", "fp16"), ("opencl", "opencl", "fp16")],
)
def test_a_file_runs_as_its_model_does_on_the_target(cli, optimised, name, target, precision):
    summary = profile(cli, optimised, f"{name}.nb")
    assert (summary["target"], summary["precision"]) == (target, precision)
    expected = result(optimised / "model.pdmodel", target=target, precision=precision)
    assert_same(result(optimised / f"{name}.nb"), expected)


def test_rows_have_the_files_kernels_and_buffers(cli, optimised):
    rows = profile(cli, optimised, "arm_fp16.nb")["tensors"]
    assert [(row["name"], row["alias"], row["kernel"]) for row in rows[:6]] == [
        ("x/precision_trans", "x/precision_trans_reuse0", "calib:arm/float16/NCHW"),
        (*["elementwise_add_13_reuse0"] * 2, "conv2d:arm/float16/NCHW"),
        ("hard_sigmoid_14", "hard_sigmoid_14_reuse0", "hard_sigmoid:arm/float16/NCHW"),
        (*["elementwise_add_13_reuse1"] * 2, "conv2d:arm/float16/NCHW"),
        (*["elementwise_add_16/precision_trans_reuse0"] * 2, "calib:arm/float16/NCHW"),
        ("swish_17", "swish_17_reuse0", "swish:arm/float/NCHW"),
    ]


def test_only_fp16_kernels_round_and_one_can_be_kept(optimised, tmp_path):
    def is_half(values):
        return np.array_equal(values, values.astype(np.float16))

    profiler = Profiler(optimised / "arm_fp16.nb", keep_fp32="elementwise_add_13_reuse1")
    run = profiler.run(FEEDS, output=tmp_path / "run.zarr", dump=True)
    assert is_half(run.tensor("x/precision_trans")) and is_half(run.tensor("hard_sigmoid_14"))
    assert not is_half(run.tensor("sigmoid_23"))
    assert not is_half(run.tensor("elementwise_add_13_reuse1"))


def test_another_target_is_refused(cli, optimised):
    assert cli("profile", optimised / "arm.nb", "--target", "arm").code == 0
    refused = cli("profile", optimised / "arm.nb", "--target", "opencl")
    refused.assert_refused("already optimised for arm")


def test_a_folder_with_one_file_is_that_model(cli, optimised, tmp_path):
    shutil.copy(optimised / "arm.nb", tmp_path / "ONE.NB")
    assert cli("profile", tmp_path, "--json").json["target"] == "arm"
    shutil.copy(optimised / "arm.nb", tmp_path / "two.nb")
    cli("profile", tmp_path).assert_refused("'ONE.NB', 'two.nb'")


@pytest.mark.parametrize("name", ["arm_fp16", "opencl"])
def test_the_other_commands_take_one(cli, optimised, tmp_path, name):
    model, inputs = optimised / f"{name}.nb", optimised / "inputs.npz"
    assert cli("ops", model, "--json").json["supported"]
    assert cli("transdata", model).code == 0
    assert cli("batch", model, inputs, "-o", tmp_path / "batch.zarr").code == 0
    diagnosis = cli("diagnose", model, "-i", inputs, "--fix", tmp_path / "fixed.onnx", "--json")
    assert diagnosis.json["fix"]["verdict"] == "ok"
    (fixed,) = session(tmp_path / "fixed.onnx", every_output=False).run(None, FEEDS)
    assert snr(result(optimised / "model.pdmodel"), fixed) > 40


def compared(cli, tmp_path, inputs, reference, other):
    for store, model in (("reference.zarr", reference), ("other.zarr", other)):
        assert cli("profile", *model, "-i", inputs, "--dump", "-o", tmp_path / store).code == 0
    return cli("compare", tmp_path / "reference.zarr", tmp_path / "other.zarr", "--json").json


@pytest.mark.parametrize("flags", [(), ("--target", "arm", "--precision", "fp16")])
def test_compare_pairs_a_run_with_one_of_the_paddle_model(cli, optimised, tmp_path, flags):
    models = [optimised / "model.pdmodel", *flags], [optimised / "arm_fp16.nb"]
    comparison = compared(cli, tmp_path, optimised / "inputs.npz", *models)
    assert comparison["verdict"] == "match"
    pairs = {row["other"]: row["name"] for row in comparison["tensors"]}
    assert pairs["swish_17"] == "swish_17"
    # A buffer's name says nothing of the tensors that it holds.
    assert pairs["elementwise_add_13_reuse1"] == "elementwise_add_16"
    assert pairs["elementwise_add_16/precision_trans_reuse4"] == "hard_swish_11"


def test_the_direction_classifier_is_its_paddle_model_on_arm():
    feeds = real_inputs("cls")
    ours = Profiler(data_file("arm/cls_fp16.nb")).run(feeds).to_dict()["tensors"]
    twin = Profiler(paddle_model("cls"), target="arm", precision="fp16").run(feeds)
    assert ours[-1]["name"] == "linear_1.tmp_1/precision_trans"  # it fetches the logits too
    keys = ("alias", "kernel", "shape", "mean", "std")
    expected = [[row[key] for key in keys] for row in twin.to_dict()["tensors"]]
    assert [[row[key] for key in keys] for row in ours[:-1]] == expected


def test_compare_runs_a_file_beside_its_paddle_model():
    found = compare(
        paddle_model("cls"), data_file("arm/cls_fp16.nb"), inputs=real_inputs("cls")
    ).to_dict()
    assert (found["verdict"], found["precision"], len(found["tensors"])) == ("match", "fp16", 104)
    assert [output["name"] for output in found["outputs"]] == ["softmax_0.tmp_0/precision_trans"]
