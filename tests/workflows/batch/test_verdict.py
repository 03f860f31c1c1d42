import shlex
from pathlib import Path

import numpy as np
import pytest
import zarr

from tensortap import batch
from tensortap.pipeline.store.reader import SHARDS
from tensortap.workflows.batch.checkpoint import shard_keys
from tests.support.faults import index_that_overflows, named, overflow, scalars
from tests.support.heads import FEEDS, head, head_in_int8
from tests.support.models import build, normal, saved


def dataset(*samples):
    Path("set").mkdir()
    for number, x in enumerate(samples):
        np.save(f"set/{number}.npy", np.float32(x))
    return "set"


def test_degraded_samples_are_counted_and_strict_makes_them_a_finding(cli, tmp_path):
    nodes, weights, _ = overflow("x", "y")
    command = (
        "batch",
        saved(build(nodes, {"x": [2]}, weights), tmp_path),
        dataset([1, 0], [9, 0], [1, 1]),
    )
    result = cli(*command, "--precision", "fp16", "-o", "run")
    assert (
        result.code,
        "degraded: 1 of 3 samples is degraded; the worst is 1.npy." in result.out,
    ) == (0, True)
    assert cli(*command, "--precision", "fp16", "-o", "run", "--strict").code == 1
    assert cli(*command, "--precision", "bf16", "-o", "other", "--strict").code == 0
    cli(*command, "-o", "exact", "--metric", "top1").assert_refused("--precision")


def test_strict_in_float32_fails_an_output_with_nan(cli, tmp_path):
    model = saved(build([named("Sqrt", "x", "y")], {"x": [2]}), tmp_path)
    assert cli("batch", model, dataset([1, 2], [-1, -1]), "-o", "run", "--strict").code == 1


def test_neither_a_faint_output_nor_a_masks_infinity_is_blamed(cli, tmp_path):
    nodes = [named("Mul", "x huge", "mask"), named("Tanh", "mask", "t"), named("Mul", "t x", "y")]
    model = saved(build(nodes, {"x": [9]}, scalars(huge=6e4)), tmp_path)
    samples = dataset(normal(9) / 1e9, normal(9) * 5, normal(9, seed=1) * 5)
    found = batch(model, samples, output="run", precision="fp16").to_dict()
    assert (found["verdict"], found["degraded_samples"], found["non_finite_samples"]) == (
        "ok",
        0,
        2,
    )
    assert found["worst"][-1]["sample"] == "0.npy"
    assert found["outputs"][0]["worst_snr_db"] == found["worst"][0]["output_snr_db"]
    assert "non-finite from" not in cli("show", "run").out


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_converted_model_is_judged_against_its_reference(in_a_file, cli, tmp_path):
    saved(head(), tmp_path, "a.onnx"), saved(head_in_int8(), tmp_path, "b.onnx")
    samples = dataset(FEEDS["x"], -FEEDS["x"])
    assert "cannot be seen" in cli("batch", "b.onnx", samples, "-o", "alone").err
    Path("jobs.toml").write_text('model = "b.onnx"\ndataset = "set"\nreference = "a.onnx"')
    arguments = ["jobs.toml"] if in_a_file else ["b.onnx", samples, "--reference", "a.onnx"]
    found = cli("batch", *arguments, "-o", "run", "--json").json
    assert (found["verdict"], found["degraded_samples"]) == ("degraded", 2)


def test_strict_fails_an_output_whose_nan_float32_shares(cli, tmp_path):
    model = saved(build([named("Sqrt", "x", "y")], {"x": [2]}), tmp_path)
    result = cli("batch", model, dataset([1, -1]), "-o", "run", "--strict", "--precision", "fp16")
    assert (result.code, "do not suffer" in result.out) == (1, False)


def test_a_sample_that_only_float32_can_run_is_degraded(cli, tmp_path):
    model, samples = saved(index_that_overflows(), tmp_path), dataset([1, 0], [9, 0])
    found = batch(model, samples, output="run", precision="fp16").to_dict()
    assert (found["verdict"], found["degraded_samples"], found["failed"]) == ("degraded", 1, [])
    assert found["worst"][0]["sample"] == "1.npy"


def test_shards_that_predate_the_judge_are_computed_again(cli, tmp_path):
    model, samples = saved(index_that_overflows(), tmp_path), dataset([1, 0], [9, 0])
    batch(model, samples, output="run", precision="fp16")
    for key in shard_keys("run"):
        del zarr.open_group(f"run/{SHARDS}/{key}").attrs["judgement"]
    found = batch(model, samples, output="run", precision="fp16").to_dict()
    assert (found["computed"], found["degraded_samples"]) == (2, 1)


def test_unlikely_probabilities_count_as_next_to_zero(cli, tmp_path):
    nodes = [named("Sigmoid", "x", "p"), named("QuantizeLinear", "p step", "q")]
    quantized = [*nodes, named("DequantizeLinear", "q step", "y")]
    saved(build(quantized, {"x": [2]}, scalars(step=1 / 255)), tmp_path, "b.onnx")
    saved(build([named("Sigmoid", "x", "y")], {"x": [2]}), tmp_path, "a.onnx")
    out = cli("batch", "b.onnx", dataset([-6, -6], [1, 2]), "--reference", "a.onnx", "-o", "r").out
    assert "ok: 0 of 2 samples are degraded; the worst is 1.npy." in out
    assert "0.npy: output next to zero" in out


@pytest.mark.parametrize(
    "flags",
    [
        "int8.onnx --reference float.onnx --target ascend310",
        "faulty.onnx --reference float.onnx",
        "faulty.onnx --precision fp16 --metric y=cosine:0.5 --min-snr 3",
    ],
)
def test_a_samples_command_judges_it_as_the_batch_did(flags, cli, tmp_path, monkeypatch):
    models = {"float": head(), "int8": head_in_int8(), "faulty": head(vanishing=True)}
    for name, model in models.items():
        saved(model, tmp_path, f"{name}.onnx")
    found = cli("batch", *flags.split(), dataset(FEEDS["x"]), "-o", "run", "--json").json
    monkeypatch.chdir("set")
    alone = cli(*shlex.split(found["worst"][0]["command"])[1:], "--json").json
    assert alone["outputs"] == found["outputs"]


def test_a_converted_models_profile_is_not_rounded_by_its_target(cli, tmp_path):
    model = saved(head_in_int8(), tmp_path)
    found = batch(model, dataset(FEEDS["x"]), output="run", target="ascend310").to_dict()
    alone = cli(*shlex.split(found["worst"][0]["command"])[1:], "--json").json
    assert alone["precision"] == found["precision"]


def test_an_output_that_is_always_next_to_zero_gets_a_warning(cli, tmp_path):
    model = saved(build([named("Sigmoid", "x", "y")], {"x": [2]}), tmp_path)
    flags = ["--precision", "fp16", "--overwrite", "-o", "r"]
    assert "next to zero in the reference" in cli("batch", model, dataset([-20, -21]), *flags).err
    np.save("set/1.npy", np.float32([1, 2]))
    assert "next to zero" not in cli("batch", model, "set", *flags).err


@pytest.mark.parametrize(
    "pair",
    [
        [named("Cast", "z", "low", to=10), named("Cast", "low", "y", to=1)],
        [named("QuantizeLinear", "z step", "low"), named("DequantizeLinear", "low step", "y")],
    ],
    ids=["cast", "quantized"],
)
def test_one_converted_tensor_leaves_the_rest_to_the_target(cli, tmp_path, pair):
    nodes = [named("Mul", "x x", "square"), named("Div", "x square", "z"), *pair]
    model = saved(build(nodes, {"x": [2]}, scalars(step=1e-5)), tmp_path)
    found = batch(model, dataset([500, 900]), output="run", target="ascend310").to_dict()
    assert (found["precision"], found["verdict"]) == ("fp16", "degraded")
    assert cli("diagnose", model, "-i", "set/0.npy").code == 1


def test_a_stored_batch_says_that_its_model_was_cut(cli, tmp_path):
    model = saved(build([named("Relu", "x", "r"), named("Exp", "r", "y")], {"x": [2]}), tmp_path)
    found = batch(model, dataset([1, 20]), output="run", precision="fp16", until=["r"]).to_dict()
    assert found["verdict"] == "ok"
    assert found["warnings"][0].startswith("Only a part")
    assert "Only a part" in cli("show", "run").err
