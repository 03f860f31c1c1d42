"""A store of each kind, from a model whose names are markup."""

import numpy as np
import pytest

import tensortap
from tensortap.workflows.diagnose.command import diagnose
from tensortap.workflows.transdata.command import transdata
from tests.support.faults import named
from tests.support.models import build, normal, saved
from tests.support.profiles import as_csv, task_rows

IMAGE = "<img src=x onerror=alert(1)>"
SCRIPT = "</script><!--<script>alert(2)</script>"
MATH = "$$x^2$$ \\(y\\) @name $& {{7*7}} &amp; '\" \x1b[31m"
SHOWN_MATH = MATH.replace("\x1b", "\\x1b")
FEEDS = {"x": normal(4, 64)}


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    """In fp16, the tensor IMAGE overflows."""
    folder = tmp_path_factory.mktemp("reports")
    nodes = [
        named("Neg", ["x"], MATH),
        named("Mul", [MATH, "k"], IMAGE),
        named("Div", [IMAGE, "k"], SCRIPT),
        named("Add", [SCRIPT, MATH], "y"),
    ]
    model = saved(build(nodes, FEEDS, {"k": np.float32(60_000)}), folder, f"{IMAGE}.onnx")
    for precision, name in (("fp16", "profile"), ("fp32", "reference")):
        tensortap.Profiler(model, precision=precision).run(FEEDS, output=folder / name, dump=True)
    diagnose(model, FEEDS, output=folder / "diagnosis")

    (folder / "data").mkdir()
    np.savez(folder / "data" / f"{IMAGE}.npz", **FEEDS)
    np.savez(folder / "data" / "small.npz", x=FEEDS["x"] / 100)
    (folder / "data" / "broken.npz").write_text("no arrays")
    tensortap.batch(model, folder / "data", precision="fp16", output=folder / "batch")
    (folder / "jobs.toml").write_text(
        f"output = 'jobs'\n[[job]]\nmodel = '{model.name}'\ndataset = 'data'\n"
        "precision = ['fp32', 'fp16']\n"
    )
    tensortap.batch(folder / "jobs.toml")

    renamed = {"trans_TransData_1": IMAGE, "norm": SCRIPT, "trans_TransData_2": MATH}
    rows = [[renamed.get(cell, cell) for cell in row] for row in task_rows()]
    (folder / "op_summary.csv").write_text(as_csv(rows))
    transdata(folder / "op_summary.csv", output=folder / "transdata")
    return folder
