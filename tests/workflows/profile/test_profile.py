import csv
import io
import socket
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tensortap import Profiler
from tests.support.commands import run_as_process
from tests.support.models import build, ints, node, normal, saved

X = normal(1, 3, 8, 8)


@pytest.fixture
def model(tmp_path):
    nodes = [node("Conv", "x w", "features", name="conv"), node("Relu", "features", "y")]
    inputs = {"x": ["batch", 3, "height", "width"]}
    np.savez(tmp_path / "in.npz", x=X)
    return saved(build(nodes, inputs, {"w": normal(40, 3, 3, 3)}), tmp_path)


def test_json(cli, model):
    result = cli(
        "profile", model, "-i", "in.npz", "--json", "--blocks", 4, "--precision", "fp16"
    ).json
    assert {"format_version", "model", "target", "tasks", "transdata"} <= set(result)
    assert result["memory"] == {"buffers": 2, "planned_bytes": 5760, "unshared_bytes": 5760}
    expected = {
        "name": "features",
        "alias": "features_reuse0",
        "layer": "conv",
        "op": "Conv",
        "kernel": "Conv:host/float16/NCHW",
        "native": True,
        "shape": [1, 40, 6, 6],
        "dtype": "float16",
        "bytes": 2880,
        "blocks": 4,
        "buffer": "features",
        "live": [0, 1],
        "unused": False,
        "path": None,
    }
    assert expected.items() <= result["tensors"][0].items()


def test_the_example_with_and_without_reuse(cli):
    shared = cli("profile", "example:segmenter", "--json").json
    apart = cli("profile", "example:segmenter", "--json", "--no-mem-reuse").json
    assert shared["memory"]["planned_bytes"] * 4 < apart["memory"]["planned_bytes"]
    assert apart["memory"]["planned_bytes"] == shared["memory"]["unshared_bytes"]
    assert {row["alias"] for row in apart["tensors"]} == {None}
    assert [row["std"] for row in apart["tensors"]] == [row["std"] for row in shared["tensors"]]


def test_lite_format(cli, tmp_path):
    model = saved(build([node("Neg", "x", "y")], {"x": [1, 2]}), tmp_path)
    lines = cli("profile", model, "--format", "lite").out.split("\n")
    assert lines[:3] == ["", "", f"{'=' * 41} Detailed Precision Profiler Summary {'=' * 41}"]
    assert lines[3].split()[:3] == [
        "operator:(kernel_info)",
        "output_tensor_name:(tensor_info)",
        "dims",
    ]
    a, b = "Neg:host/float/NCHW", "y_reuse0:host/float/NCHW"
    assert lines[4] == f"{a:<45} {b:<70} {'{1,2}':<15} {-1:<15f} {0:<15f} {0:<15f}"
    assert lines[5] == "[note]"
    assert "ave_grow_rate" in lines[6]
    assert "PADDLELITE_PRECISION_WRITE_TO_FILE=1" in lines[7]


def test_the_table_fits_and_marks_non_finite_rows(cli, tmp_path):
    nodes = [node("Neg", "x", ["long/" * 40]), node("Log", ["long/" * 40], "logs")]
    lines = cli("profile", saved(build(nodes, {"x": [2]}), tmp_path)).out.splitlines()
    assert max(map(len, lines)) <= 120
    assert [line.split()[0] for line in lines if line.endswith("!NaN")] == ["Log"]


@pytest.mark.parametrize("form", ["table", "lite", "csv"])
def test_names_stay_text(cli, tmp_path, form):
    names = ["\x1b[2J\n", "[red]x[/blue]", "=1+1"]
    nodes = [node("Neg", ["x"], [name]) for name in names]
    model = saved(build(nodes, {"x": [2]}, outputs=names), tmp_path)
    out = cli("profile", model, "--format", form).out
    assert "\x1b" not in out
    assert "\\x1b[2J\\n" in out
    assert "[red]x[/blue]" in out
    if form == "csv":
        last = list(csv.DictReader(io.StringIO(out)))[-1]
        assert (last["name"], last["layer"], last["mean"]) == ("'=1+1", "'=1+1", "-1.0")


def test_an_operator_without_a_kernel_says_so(cli, tmp_path):
    model = saved(build([node("Det", "x", "y")], {"x": [1, 1]}), tmp_path)
    (row,) = cli("profile", model, "--json").json["tensors"]
    assert (row["native"], row["mean"]) == (False, 1)
    assert "onnx.reference: Det" in cli("profile", model).out


@pytest.mark.parametrize(
    "form", [np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x.astype(np.float64)]
)
@pytest.mark.parametrize("argument", ["x=other.npy", "other.npy", "x=other.npz", "lr=0.1.npz"])
def test_every_form_of_an_input_gives_the_same_result(cli, model, form, argument):
    np.save("other.npy", form(X))
    np.savez_compressed("other.npz", form(X))
    np.savez("lr=0.1.npz", x=form(X))
    found, clean = (cli("profile", model, "-i", i, "--json").json for i in (argument, "in.npz"))
    assert found["tensors"][0]["ave_grow_rate"] == clean["tensors"][0]["ave_grow_rate"]


@pytest.mark.parametrize("shape", ["2,3,5,7", "2x3x5x7", "[2, 3, 5, 7]", "{2,3,5,7}"])
def test_shapes_and_seeded_fills(cli, model, shape):
    def first_row(seed):
        arguments = ["--shape", f"x={shape}", "--fill", "random", "--seed", seed, "--json"]
        return cli("profile", model, *arguments).json["tensors"][0]

    assert first_row(1)["shape"] == [2, 40, 3, 5]
    assert first_row(1)["mean"] == first_row(1)["mean"] != first_row(2)["mean"]


def test_a_filled_input_follows_the_dimensions_that_it_shares(tmp_path):
    inputs = {"a": ["batch", "length"], "b": ["batch", "length"]}
    model = saved(build([node("Concat", "a b", "y", axis=0)], inputs), tmp_path)
    assert Profiler(model).run({"a": normal(3, 5)}).tensor("y").shape == (6, 5)


def refused(cli, tmp_path, arguments, *words):
    cli("profile", *arguments, "--dump", "-o", "run.zarr").assert_refused(*words)
    assert not (tmp_path / "run.zarr").exists()


def test_bad_model_files(cli, model, tmp_path):
    content = model.read_bytes()
    refused(cli, tmp_path, ["missing.onnx"], "missing.onnx", "does not exist")
    refused(cli, tmp_path, ["example:other"], "segmenter")
    refused(cli, tmp_path, ["in.npz"], "in.npz", "not an ONNX model")
    for length in (0, 2, 100, len(content) // 2, len(content) - 6, len(content) - 1):
        model.write_bytes(content[:length])
        refused(cli, tmp_path, [model], "model.onnx", "truncated" if length else "is empty")


def test_external_weights_that_are_missing_truncated_or_elsewhere(cli, model, tmp_path):
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="w.bin")
    assert cli("profile", model, "-i", "in.npz").code == 0
    (tmp_path / "w.bin").write_bytes(b"short")
    refused(cli, tmp_path, [model], "w.bin", "truncated")
    (tmp_path / "w.bin").unlink()
    refused(cli, tmp_path, [model], "w.bin", "missing")
    model.write_bytes(model.read_bytes().replace(b"w.bin", b"../wb"))
    refused(cli, tmp_path, [model], "outside the model's folder")


def test_all_unknown_operators_are_listed(cli, tmp_path):
    nodes = [node("Frobnicate", "x", "a", name="first"), node("Relu", "a", "y", domain="acme")]
    model = saved(build(nodes, {"x": [2]}), tmp_path)
    refused(cli, tmp_path, [model], "'Frobnicate'", "'first'", "'acme.Relu'")


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"X": X}, ["no input 'X'", "'x'"]),
        ({"x": X[0]}, ["{3,8,8}", "{?,3,?,?}", "batch"]),
        ({"x": X.transpose(0, 2, 3, 1)}, ["{1,8,8,3}", "NHWC"]),
        ({"x": X[:, :, :1, :1]}, ["Layer 'conv'", "{1,3,1,1}"]),
        ({"x": X.astype(np.uint8)}, ["uint8", "float32"]),
        ({"x": X.astype(np.float64) * 1e300}, ["float64", "cannot hold"]),
        ({"x": np.array([{}])}, ["in.npz", "plain arrays"]),
        ({}, ["in.npz", "no arrays"]),
    ],
)
def test_bad_inputs(cli, model, tmp_path, arrays, words):
    np.savez("in.npz", **arrays)
    refused(cli, tmp_path, [model, "-i", "in.npz"], *words)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], ["open dimensions", "--shape x=1,3,N,N"]),
        (["-i", "none.npz"], ["none.npz", "No such file"]),
        (["-i", "in.npz", "-i", "in.npz"], ["twice"]),
        (["-i", "in.npz", "--shape", "x=1,3,9,9"], ["{1,3,8,8}", "{1,3,9,9}"]),
        (["--shape", "x=1,3,-1,a"], ["NAME=1,3,224,224"]),
        (["--shape", "x=1,3,9999999,9999999"], ["memory"]),
        (["-i", "in.npz", "--keep-fp32", "con"], ["no layer 'con'", "'conv'"]),
        (["-i", "in.npz", "--target", "tpu"], ["'tpu'", "'host'"]),
        (["-i", "in.npz", "--precision", "fp8"], ["fp16"]),
        (["-i", "in.npz", "--blocks", 0], ["--blocks"]),
        (["-i", "in.npz", "--workers", 2, "--scheduler", "tcp://127.0.0.1:1"], ["--workers"]),
    ],
)
def test_bad_flags(cli, model, tmp_path, arguments, words):
    refused(cli, tmp_path, [model, *arguments], *words)


def test_a_value_that_a_layer_cannot_take(cli, tmp_path):
    np.savez("in.npz", ids=ints(9))
    nodes = [node("Gather", "table ids", "y", name="embed")]
    model = saved(build(nodes, {"ids": ints(0)}, {"table": normal(4, 2)}), tmp_path)
    refused(cli, tmp_path, [model, "-i", "in.npz"], "'embed'", "index 9")


def test_a_scheduler_that_does_not_answer(cli):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        result = cli("profile", "example:segmenter", "--scheduler", address)
    assert (result.code, result.out) == (3, "")
    assert address in result.err


def test_workers_flag_as_a_whole_process(model, tmp_path):
    result = run_as_process("profile", model, "-i", tmp_path / "in.npz", "--workers", 2, "--json")
    assert (result.code, result.err) == (0, "")
    here = Profiler(model).run({"x": X}).to_dict()
    assert result.json["tensors"][1]["mean"] == here["tensors"][1]["mean"]


def test_help_loads_no_heavy_library():
    code = "import sys, tensortap.workflows.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "numba", "onnx", "dask", "zarr"}.intersection(loaded)


def test_only_the_first_run_compiles_and_it_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    def cached():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}

    assert "Compiling" in run_as_process("profile", "example:segmenter").err
    compiled = cached()
    assert "Compiling" not in run_as_process("profile", "example:segmenter").err
    assert compiled == cached() != {}
    assert sum("dense._convolve" in path.name for path in compiled) == 1  # by the helper alone


def test_preload_comes_before_the_run(cli, tmp_path, model):
    (tmp_path / "ops.json").write_text('{"Operations": [{"name": "Sum", "preload_list": []}]}')
    result = cli("profile", model, "-i", "in.npz", "--preload", "ops.json")
    assert (result.code, "Sum in ops.json is skipped" in result.err) == (0, True)
    cli("profile", model, "--preload", "none.json").assert_refused("none.json")
