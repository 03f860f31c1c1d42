import subprocess
import sys

import numpy as np
import pytest

from tensortap import Profiler, UserError, register_op
from tests.support.commands import run_as_process
from tests.support.models import build, node, normal, saved

X = normal(4, 6)
PLUGIN = """
import numpy as np
import tensortap

def logistic(x):
    return 1 / (1 + np.exp(-x))

@tensortap.register_op("Swish", domain="acme", elementwise=True)
def swish(x, *, beta=1.0):
    return x * logistic(beta * x)
"""


def using(op, folder, outputs="y", **attributes):
    nodes = [node(op, "x", outputs, domain="acme", **attributes), node("Neg", "y", "z")]
    return saved(build(nodes, {"x": X}, outputs=[*outputs.split(), "z"]), folder)


def test_a_plugin_file_reaches_the_workers(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    flags = ["--plugin", tmp_path / "mine.py", "--workers", 1, "--blocks", 2, "--json"]
    row = run_as_process("profile", using("Swish", tmp_path, beta=2.0), *flags).json["tensors"][0]
    assert (row["blocks"], row["mean"]) == (2, pytest.approx(1 / (1 + np.exp(-2))))


def test_an_installed_plugin_is_found(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[tensortap.plugins]\nx = mine\n")
    command = [sys.executable, "-m", "tensortap", "profile", using("Swish", tmp_path)]
    assert "Swish" in subprocess.check_output(command, cwd=tmp_path, text=True)


@pytest.mark.parametrize(("shape", "blocks"), [(None, 1), (lambda x, axis: x[:1], 2)])
def test_two_outputs_and_a_shape_rule(tmp_path, shape, blocks):
    @register_op("Best", domain="acme", shape=shape, dtypes=["float32", "int64"])
    def best(x, *, axis):
        return x.max(axis), x.argmax(axis)

    run = Profiler(using("Best", tmp_path, "y where", axis=1), blocks=2).run({"x": X})
    np.testing.assert_array_equal(run.tensor("z"), -X.max(1))
    np.testing.assert_array_equal(run.tensor("where"), X.argmax(1))
    assert run.to_dict()["tensors"][-1]["blocks"] == blocks


def test_mistakes_in_a_plugin_are_named(cli, tmp_path):
    @register_op("Bump", domain="acme")
    def bump(x):
        x += 1
        return x

    with pytest.raises(UserError, match=r"Layer 'y'.*bump raised.*read-only"):
        Profiler(using("Bump", tmp_path)).run({"x": X})
    cli("profile", using("Bump", tmp_path, by=2)).assert_refused("acme.Bump", "'by'")
    (tmp_path / "broken.py").write_text("1 / 0")
    cli("profile", "example:segmenter", "--plugin", "broken").assert_refused("ZeroDivisionError")
    cli("profile", "example:segmenter", "--plugin", "absent").assert_refused("absent")
