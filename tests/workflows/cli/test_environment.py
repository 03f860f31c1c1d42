"""The program as a process, in surroundings that are less kind than a developer's terminal."""

import os
import subprocess

import numpy as np
import pytest

from tensortap import Profiler, open_run
from tests.support.commands import PROGRAM, run_as_process
from tests.support.models import build, node, saved

X = np.float32([[-1, 2, 4]])


def relu(folder, name="y"):
    return saved(build([node("Relu", "x", [name])], {"x": X}), folder)


def test_commands_work_with_no_writable_folder_for_compiled_kernels(tmp_path, monkeypatch):
    model = relu(tmp_path)
    Profiler(model).run({"x": X}, output=tmp_path / "run")
    np.save(tmp_path / "x.npy", X)
    # File modes do not stop root, so Numba may use one folder only, and that lies under a file.
    monkeypatch.setenv("NUMBA_CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(model / "cache"))
    shown = run_as_process("show", tmp_path / "run", "--json")
    assert (shown.code, shown.err) == (0, "")
    profiled = run_as_process("profile", model, "-i", tmp_path / "x.npy", "--json")
    assert profiled.code == 0, profiled.err
    assert profiled.json["tensors"][0]["mean"] == shown.json["tensors"][0]["mean"] == 2
    assert "set NUMBA_CACHE_DIR" in profiled.err


def test_names_that_the_encoding_lacks_are_escaped(tmp_path, monkeypatch):
    name = "卷积"
    Profiler(relu(tmp_path, name)).run({"x": X}, output=tmp_path / "run")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    for form in ("table", "csv"):  # one is written by Rich, and the other directly
        shown = run_as_process("show", tmp_path / "run", "--format", form)
        assert (shown.code, shown.err) == (0, "")
        assert r"\u5377\u79ef" in shown.out
    assert run_as_process("show", tmp_path / "run", "--json").json["tensors"][0]["name"] == name


def run_into_closed_pipe(stream, *arguments):
    reading, writing = os.pipe()
    os.close(reading)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: writing}
    try:
        return subprocess.run([*PROGRAM, *map(str, arguments)], text=True, **streams)
    finally:
        os.close(writing)


@pytest.mark.parametrize(
    ("arguments", "unbuffered"),
    [(["--help"], ""), (["--version"], ""), (["--version"], "1")],
    ids=["in Rich", "at the last flush", "in a write"],
)
def test_a_closed_pipe_is_no_finding(arguments, unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    done = run_into_closed_pipe("stdout", *arguments)
    assert (done.returncode, done.stderr) == (141, "")


def test_closed_pipes_lose_no_run_and_hide_no_refusal(tmp_path):
    model = relu(tmp_path)
    for stream, code in (("stdout", 141), ("stderr", 0)):
        done = run_into_closed_pipe(stream, "profile", model, "-o", tmp_path / stream)
        assert done.returncode == code
        assert open_run(tmp_path / stream).to_dict()["tensors"][0]["mean"] == 1
    assert run_into_closed_pipe("stderr", "show", model).returncode == 2
