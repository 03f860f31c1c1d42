"""What holds for one command holds for the others: inputs, flags, and the width of a terminal."""

import shutil
import sys
from os import terminal_size

import numpy as np
import pytest
from PIL import Image

import tensortap
from tests.support.batches import conv_model, save_samples
from tests.support.commands import run_as_process
from tests.support.models import build, node, normal, saved
from tests.support.outside import real_model

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
X = PIXELS.transpose(2, 0, 1)[None] * np.float32(1 / 255)


@pytest.fixture(autouse=True)
def _files(cli, tmp_path):
    saved(conv_model(), tmp_path)
    Image.fromarray(PIXELS).save("x.png")
    X.tofile("x.bin")
    np.save("x.npy", X)
    np.savez("with_results.npz", x=X, y=np.zeros(1))


def outcome(command, result):
    """The part of a result that depends on the input, and not on the clock."""
    if command == "transdata":
        return [row["shape"] for row in result["conversions"]]
    return [row["snr_db" if command == "diagnose" else "mean"] for row in result["tensors"]]


@pytest.mark.parametrize("command", ["profile", "diagnose", "transdata"])
@pytest.mark.parametrize(
    "given", [["x.png"], ["x=x.png"], ["x.bin", "--shape", "x=1,3,6,8"], ["with_results.npz"]]
)
def test_every_job_reads_the_same_inputs(cli, command, given):
    expected = outcome(command, cli(command, "model.onnx", "-i", "x.npy", "--json").json)
    assert expected
    assert outcome(command, cli(command, "model.onnx", "-i", *given, "--json").json) == expected


@pytest.mark.parametrize("command", ["profile", "diagnose", "transdata"])
def test_a_batch_sample_runs_with_its_preprocessing(cli, command):
    np.save("centred.npy", (X - np.float32(0.5))[:, ::-1])
    expected = cli(command, "model.onnx", "-i", "centred.npy", "--json").json
    flags = ["--sample", "x.png", "--mean", "0.5", "--channel-order", "bgr", "--json"]
    assert outcome(command, cli(command, "model.onnx", *flags).json) == outcome(command, expected)


@pytest.mark.parametrize(
    ("command", "job"),
    [
        ("profile", lambda inputs: tensortap.Profiler("model.onnx").run(inputs)),
        ("diagnose", lambda inputs: tensortap.diagnose("model.onnx", inputs)),
        ("transdata", lambda inputs: tensortap.transdata("model.onnx", inputs=inputs)),
    ],
)
def test_python_takes_arrays_or_files(tmp_path, command, job):
    expected = outcome(command, job({"x": X}).to_dict())
    for inputs in ("x.npy", tmp_path / "x.png", [tmp_path / "with_results.npz"]):
        assert outcome(command, job(inputs).to_dict()) == expected
    for unnamed in (X, [X]):
        with pytest.raises(tensortap.UserError, match="in a dict, under the inputs' names: 'x'"):
            job(unnamed)


def test_a_misspelt_keyword_is_not_taken_for_an_image_option():
    with pytest.raises(TypeError, match="unexpected keyword argument 'precison'"):
        tensortap.diagnose("model.onnx", "x.npy", precison="bf16")


def test_inputs_without_a_model_are_refused_for_that_reason(cli):
    cli("transdata", "op_summary.csv", "-i", "x.bin").assert_refused("add --model")


def test_a_dataset_given_as_an_input_points_to_batch(cli, tmp_path):
    cli("profile", "model.onnx", "-i", save_samples(tmp_path / "set", 1)).assert_refused("batch")


def test_a_shape_beside_an_image_points_to_size(cli):
    cli("profile", "model.onnx", "-i", "x.png", "--shape", "x=1,3,4,4").assert_refused("--size")


@pytest.mark.parametrize("command", ["profile", "diagnose", "transdata", "batch"])
def test_a_store_is_not_made_under_the_name_of_a_file(cli, tmp_path, command):
    cli(command, "model.onnx", "-o", "result.JSON").assert_refused("folder", "-o RUN.zarr")
    assert not (tmp_path / "result.JSON").exists()


def test_a_mended_model_is_named_as_one(cli):
    cli("diagnose", "model.onnx", "-i", "x.npy", "--fix", "fix.json").assert_refused("end in .onnx")


def test_saving_a_tensor_replaces_no_file_unasked(cli):
    cli("profile", "model.onnx", "-i", "x.npy", "--dump", "-o", "run.zarr")
    save = ["show", "run.zarr", "y", "--save"]
    cli(*save, "model.onnx", "--overwrite").assert_refused("must end in .npy")
    cli(*save, "x.npy").assert_refused("x.npy exists", "--overwrite")
    np.testing.assert_array_equal(np.load("x.npy"), X)
    assert cli(*save, "x.npy", "--overwrite").code == 0
    assert np.load("x.npy").shape == (1, 48, 1, 1)


def test_a_layer_given_for_a_tensor_names_its_tensors(cli):
    cli("profile", "model.onnx", "-i", "x.npy", "-o", "run.zarr")
    cli("show", "run.zarr", "wide/conv").assert_refused("is a layer", "'features'")


def test_choices_take_any_letter_case(cli):
    flags = ["--target", "ARM", "--precision", "FP16", "--overflow", "Saturate", "--fill", "Ones"]
    result = cli("profile", "model.onnx", "--shape", "x=1,3,4,4", *flags, "--json").json
    assert [result[key] for key in ("target", "precision", "overflow")] == [
        "arm",
        "fp16",
        "saturate",
    ]


def test_show_prints_a_tensor_of_a_batch_as_it_does_a_profile(cli, tmp_path):
    cli("batch", "model.onnx", save_samples(tmp_path / "set", 2), "-o", "run.zarr")
    details = dict(map(str.split, cli("show", "run.zarr", "features").out.splitlines()))
    assert details["shape"] == "{1,48,?,6}"
    cli("show", "run.zarr", "--format", "csv").assert_refused("--format is for a profile")


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize(
    "command",
    [
        "profile wide.onnx -i set/0.npy --precision fp16",
        "batch wide.onnx set --precision fp16 -o run.zarr",
        "batch jobs.toml",
        "ops wide.onnx",
    ],
)
def test_tables_fit_the_terminal(cli, tmp_path, monkeypatch, command, width):
    long = "encoder/layer.0/attention/self/query/output_0"
    nodes = [
        node("Mul", "x x", [long], name=f"{long}/Mul"),
        node("DynamicQuantizeLinear", "x", "codes scale zero", name=f"{long}/QuantizeLinear"),
    ]
    saved(build(nodes, {"x": [1, 16, 16, 16]}, outputs=[long, "codes"]), tmp_path, "wide.onnx")
    (tmp_path / "set").mkdir()
    np.save("set/0.npy", -300 * normal(1, 16, 16, 16))
    jobs = '[[job]]\nmodel = "wide.onnx"\ndataset = "set"\ntarget = ["ascend910b", "opencl"]'
    (tmp_path / "jobs.toml").write_text(jobs)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(shutil, "get_terminal_size", lambda *_: terminal_size((width, 24)))
    rules = [line for line in cli(*command.split()).out.splitlines() if "-----" in line]
    assert rules
    assert max(rule.count("-") for rule in rules) <= width


@pytest.mark.parametrize(
    ("name", "flag"), [("det4", "--shape=x=1,3,32,32"), ("minilm", "--dim=sequence_length=4")]
)
def test_the_default_table_fits_120_columns_with_every_name_whole(cli, name, flag):
    printed = cli("profile", real_model(name), flag).out
    assert max(map(len, printed.splitlines())) <= 120
    rows = cli("profile", real_model(name), flag, "--json").json["tensors"]
    assert {row[key] for row in rows for key in ("op", "name")} <= set(printed.split())


def test_a_profile_imports_no_library_that_it_does_not_use(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = run_as_process("profile", "model.onnx", "-i", "x.npy")
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert (result.code, "numpy" in imported) == (0, True)
    assert not imported & {"zarr", "distributed", "bokeh.models"}
