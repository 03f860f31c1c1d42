"""How time and memory grow with the batch, the nodes and the weights."""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

from tensortap import Profiler
from tests.benchmarks.harness import THREADS, interleaved, print_table
from tests.support.commands import peak_bytes
from tests.support.models import build, node, normal, saved
from tests.support.outside import real_model

# The kernel counts a process's heap against this limit, and not the files that it maps.
_WITHIN_HEAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
from tensortap.workflows.cli.app import main
main(sys.argv[1:])
"""


def chained(op, length, weighted=False):
    names = ["x", *(f"t{at}" for at in range(length))]
    return [node(op, [a, f"{b}.w"][: 1 + weighted], [b]) for a, b in itertools.pairwise(names)]


def by_batch():
    model, profiler = real_model("det4"), Profiler(real_model("det4"), threads=THREADS)
    feeds = {batch: {"x": normal(batch, 3, 320, 320)} for batch in (4, 40)}
    seconds = interleaved({n: lambda n=n: profiler.run(feeds[n]) for n in feeds}, rounds=3)
    yield ["The detector at 320x320: time at batch 40 / batch 4", f"{seconds[40] / seconds[4]:.1f}"]
    planned = profiler.run(feeds[40]).to_dict()["memory"]["planned_bytes"]
    peak = peak_bytes("profile", model, "--shape", "x=40,3,320,320", "--threads", THREADS)
    yield [
        "At batch 40: peak RSS, and `planned_bytes`",
        f"{peak / 1e6:.0f} MB, {planned / 1e6:.0f} MB",
    ]


def by_nodes(folder):
    models = {
        n: saved(build(chained("Relu", n), {"x": [1, 64]}), folder, f"{n}.onnx")
        for n in (5000, 50_000)
    }
    seconds = interleaved({n: lambda n=n: Profiler(models[n]).run() for n in models}, rounds=3)
    yield [
        "Load, plan and run: a chain of 50,000 nodes / 5,000",
        f"{seconds[50_000] / seconds[5000]:.1f}",
    ]


def by_weights(folder, side=8192, layers=12):
    model, matrix = (
        build(chained("MatMul", layers, weighted=True), {"x": [1, side]}),
        normal(side, side) / 90,
    )
    with (folder / "weights.bin").open("wb") as file:
        for layer in model.graph.node:
            weight = model.graph.initializer.add(name=layer.input[1], dims=matrix.shape)
            weight.data_type, weight.data_location = (
                onnx.TensorProto.FLOAT,
                onnx.TensorProto.EXTERNAL,
            )
            weight.external_data.add(key="location", value="weights.bin")
            weight.external_data.add(key="offset", value=str(file.tell()))
            matrix.tofile(file)
    for precision in ("fp32", "fp16"):
        flags = ["--precision", precision, "--threads", str(THREADS)]
        command = [sys.executable, "-c", _WITHIN_HEAP, "profile", saved(model, folder), *flags]
        fits = subprocess.run(command, capture_output=True).returncode == 0
        label = f"{layers * matrix.nbytes / 1e9:.1f} GB of {precision} weights in 1.5 GB of heap"
        yield [label, "runs" if fits else "fails"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            ["Growth", "Measured"],
            [*by_batch(), *by_nodes(Path(folder)), *by_weights(Path(folder))],
        )
