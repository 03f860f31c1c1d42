"""Every command that runs a model, and its Python function, takes the groups of options whole."""

import inspect
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer.main

import tensortap
from tensortap.workflows.batch.settings import Settings
from tensortap.workflows.cli.app import app
from tensortap.workflows.options.groups import (
    Emulation,
    Inputs,
    JobOptions,
    Output,
    Placement,
    Splitting,
)
from tests.support.batches import conv_model, save_samples
from tests.support.models import saved

COMMANDS = typer.main.get_command(app).commands
OPTIONS = {
    name: option
    for group in (Inputs, Emulation, Splitting, Placement, Output)
    for name, option in group.options().items()
}
FUNCTIONS = {"profile": [tensortap.Profiler, tensortap.Profiler.run]}
LEFT_OUT = {
    "profile": set(),
    "diagnose": set(),
    "compare": {"output"},
    "batch": {"inputs", "sample"},
    "transdata": {"blocks"},
    "apply": {*Inputs.options(), *Emulation.options(), "memory_limit"} - {"inputs"},
}


@pytest.fixture
def job(cli, tmp_path):
    saved(conv_model(), tmp_path)
    save_samples(tmp_path / "set", 2)
    return "model.onnx", "set"


def setup_of(store):
    return json.loads(Path(store, "zarr.json").read_text())["attributes"]["tensortap"]["setup"]


@pytest.mark.parametrize("command", LEFT_OUT)
def test_a_command_and_its_function_take_every_option_that_applies(command):
    flags = {flag for parameter in COMMANDS[command].params for flag in parameter.opts}
    functions = FUNCTIONS.get(command) or [getattr(tensortap, command)]
    keywords = {name for function in functions for name in inspect.signature(function).parameters}
    of_the_command = {"overwrite"} if command == "compare" else set()
    assert OPTIONS.keys() - keywords == LEFT_OUT[command] | of_the_command
    lacking = {name for name, x in OPTIONS.items() if not flags.issuperset(x.flags)}
    positional = {"inputs"} if command == "apply" else set()
    assert lacking == LEFT_OUT[command] | positional | {"client"}
    assert {"--keep-open", "--json"} <= flags


def test_no_other_command_says_where_it_runs():
    placed = {n for n, c in COMMANDS.items() if any("--threads" in p.opts for p in c.params)}
    assert placed == {*LEFT_OUT, "quantize"}


def test_a_jobs_file_has_a_key_for_every_option_of_a_job():
    whole_run = {*Placement.options(), *Output.options()}
    assert OPTIONS.keys() - Settings.options().keys() == whole_run | LEFT_OUT["batch"]


@pytest.mark.parametrize("error", [TypeError, tensortap.UserError])
@pytest.mark.parametrize("name", ["Profiler", "diagnose", "batch", "transdata"])
def test_an_unknown_keyword_is_refused(name, error):
    with pytest.raises(error, match=r"'thread'\. Did you mean 'threads'"):
        getattr(tensortap, name)("model.onnx", thread=1)


@pytest.mark.parametrize(
    "wrong",
    [
        {"threads": 0},
        {"workers": 1.5},
        {"blocks": True},
        {"seed": -1},
        {"fill": "zeros"},
        {"mem_reuse": "false"},
        {"shapes": {"x": "1,3"}},
        {"memory_limit": "lots"},
        {"std": 0},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["diagnose", "batch"])
def test_a_wrong_value_is_refused_by_name(name, wrong):
    with pytest.raises(tensortap.UserError, match=f"{min(wrong)[:3]}.* is not "):
        getattr(tensortap, name)("model.onnx", **wrong)


def test_numpy_values_are_taken():
    given = {"seed": np.int64(3), "shapes": {"x": np.array([1, 2])}, "mean": np.float32([0.5])}
    assert JobOptions.of(given) == JobOptions(seed=3, shapes={"x": (1, 2)}, mean=(0.5,))


def test_the_flags_that_a_group_prints_give_it_again():
    options = JobOptions.of(
        {"shapes": {"a=b": [1, 2], "c": []}, "keep_fp32": ["-x", "y z"], "mem_reuse": False}
        | {"mean": [-1, 2], "scale": 1 / 255, "size": 8, "memory_limit": "1GB", "target": "arm"}
    )
    typed = COMMANDS["profile"].make_context("profile", ["model.onnx", *options.flags()]).params
    given = {name: OPTIONS[name].parse(x) for name, x in typed.items() if name in OPTIONS and x}
    assert JobOptions.of(given) == options


def test_a_batch_stores_the_setup_that_was_released(job):
    """A shard's key is a digest of it, order and all."""
    tensortap.batch(*job, output="run")
    released = setup_of(Path(__file__).parents[1] / "data" / "stores" / "batch.zarr")
    assert list(setup_of("run")) == list(released)
    own = ("tensortap version", "model", "dataset", "precision", "target")
    assert setup_of("run") | {key: released[key] for key in own} == released


def test_a_batch_without_memory_reuse_is_another_run(cli, job):
    worst = cli("batch", *job, "-o", "run", "--no-mem-reuse", "--json").json["worst"][0]
    rows = cli(*shlex.split(worst["command"])[1:], "--json").json["tensors"]
    assert not any(row["alias"] for row in rows)
    cli("batch", *job, "-o", "run").assert_refused("mem_reuse False", "--overwrite")


def test_transdata_takes_kept_layers_and_threads(cli, job):
    command = ("transdata", "model.onnx", "--sample", "set/000.npz", "--json")
    plain, placed = cli(*command).json, cli(*command, "--threads", 2).json
    assert [row["shape"] for row in placed["conversions"]] == [
        row["shape"] for row in plain["conversions"]
    ]
    cli(*command, "--keep-fp32", "poll").assert_refused("no layer 'poll'")
    cli("transdata", "op_summary.csv", "--workers", 2).assert_refused("Nothing is run")


def test_a_dashboard_outlives_any_job_with_its_exit_code(cli, job, monkeypatch):
    waits = []
    monkeypatch.setattr(
        "tensortap.workflows.cli.options.wait_for_interrupt", lambda: waits.append(1)
    )
    np.save("large.npy", np.full((1, 3, 4, 4), 1e3, np.float32))
    placement = ("--workers", 1, "--keep-open", "--dashboard-address", "127.0.0.1:0")
    result = cli("diagnose", "model.onnx", "-i", "large.npy", *placement, "--json")
    assert (result.code, result.json["verdict"], waits) == (1, "degraded", [1])
    assert "The dashboard is at http://127.0.0.1:" in result.err
