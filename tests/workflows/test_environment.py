"""The program as a process, in surroundings that are less kind than a developer's terminal."""

import numpy as np

from tensortap import Profiler
from tests.support.commands import run_as_process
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
