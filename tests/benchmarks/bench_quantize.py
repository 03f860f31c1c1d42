"""`quantize` beside ONNX Runtime's and NNCF's quantizers, by a judge that is not ours.

The datasets, the peers' runner and the judge are in the folder `int8` beside the test data.
"""

import json
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tensortap.pipeline.export.writer import write_onnx
from tensortap.workflows.inputs.calibration import with_calibration
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.groups import RunOptions
from tests.benchmarks.harness import interleaved, print_table
from tests.support.commands import PROGRAM
from tests.support.oracles import runtime_tensors, session, snr_db
from tests.support.outside import CACHE, DATA, data_file, real_model
from tests.support.quantizing import dataset, runtime_outputs, runtime_snr_db

TOOLS = DATA.parent / "int8"
MODELS = {"det": "det4", "rec": "rec4", "minilm": "minilm"}
PEERS = ("ort-minmax", "ort-minmax-inputs", "nncf-default", "nncf-mixed", "nncf-transformer")
OURS = (("operands", 0.99), ("operands", 0.9), ("onnxruntime", 0.99))
PEER_PACKAGES = (
    "nncf==3.4.0",
    f"onnx=={onnx.__version__}",
    f"onnxruntime=={onnxruntime.__version__}",
)
# The usage of one child alone, with its exit code left aside: the limit is out of reach on purpose.
_MEASURE = """
import resource, subprocess, sys
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3, done.stdout)
"""


def output_of(*command):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=True
    ).stdout


def quantized(model, data, out, *flags):
    """The result, the CPU seconds and the peak MB."""
    command = (*PROGRAM, "quantize", model, data, "-o", out, "--overwrite", "--json", *flags)
    seconds, peak, result = output_of(sys.executable, "-c", _MEASURE, *command).split(" ", 2)
    return json.loads(result), float(seconds), float(peak)


def samples_in(folder):
    return [dict(np.load(file)) for file in sorted(folder.glob("*.npz"))]


def peer_python():
    if not (python := CACHE / "peers/bin/python").exists():
        venv.create(python.parents[1], with_pip=True)
    output_of(python, "-m", "pip", "install", *PEER_PACKAGES)
    return python


def integer_share(path, feeds, total):
    """Of the multiply-accumulates, in the graph as ONNX Runtime optimises it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = f"{path}.optimised"
    onnxruntime.InferenceSession(path, options)
    model = onnx.load_model_from_string(Path(options.optimized_model_filepath).read_bytes())
    shapes = {name: x.shape for name, x in (runtime_tensors(model, feeds) | feeds).items()}
    shapes |= {weight.name: tuple(weight.dims) for weight in model.graph.initializer}
    in_float = 0
    for node in model.graph.node:
        if (op := node.op_type.removeprefix("Fused")) in (
            "Conv",
            "ConvTranspose",
            "Gemm",
            "MatMul",
        ):
            x, w, y = (shapes[name] for name in (*node.input[:2], node.output[0]))
            in_float += np.prod(x if op == "ConvTranspose" else y) * (
                np.prod(w[1:]) if "Conv" in op else x[-1]
            )
    return 1 - in_float / total


def on_the_runtime(task, model, result, folder):
    """The cells for one file of ours, as ONNX Runtime runs it."""
    path, test = result["path"], samples_in(folder / task / "test")[:32]
    held = [dict(np.load(folder / task / "calibration" / name)) for name in result["held_out"]]
    runs = {x: session(onnx.load(x), False, optimise=True).run for x in (model, path)}
    seconds = interleaved({x: lambda run=run: run(None, test[0]) for x, run in runs.items()})
    total = sum(layer["macs"] for layer in result["layers"])
    (exact,) = runtime_outputs(model, test)
    plain, optimised = (runtime_outputs(path, test, optimise)[0] for optimise in (False, True))
    return [
        f"{result['outputs'][0]['snr_db']:.1f} / {runtime_snr_db(model, path, held):.1f}",
        f"{integer_share(path, test[0], total):.1%}",
        f"{snr_db(exact, plain):.1f} / {snr_db(exact, optimised):.1f}",
        f"{seconds[model] * 1e3:.1f} / {seconds[path] * 1e3:.1f}",
    ]


def beside_the_peers(folder):
    python, rows, runtime, out = peer_python(), {}, [], folder / "int8.onnx"
    for task, name in MODELS.items():
        model, data = real_model(name), folder / task
        for peer in PEERS:
            found = output_of(python, TOOLS / "baseline.py", model, data, task, peer, out)
            found = json.loads(found.splitlines()[-1])
            rows.setdefault(peer, []).append((found, found["cpu_s"], found["peak_mb"]))
        for scheme, share in OURS:
            flags = ("--scheme", scheme, "--min-int8", share, "--min-snr", 99)
            result, *costs = quantized(model, data / "calibration", out, *flags)
            found = json.loads(
                output_of(sys.executable, TOOLS / "judge.py", model, out, data, task)
            )
            assert found["int8_share"] >= share
            rows.setdefault(f"ours, {scheme}, {share}", []).append((found, *costs))
            if scheme == "onnxruntime":
                runtime.append([name, *on_the_runtime(task, model, result, folder)])
    for bits in ("int8", "int4"):
        flags = ("--weights", bits, "--min-int8", 1)
        result, *_ = quantized(model, data / "calibration", out, *flags)
        runtime.append([f"{name}, {bits} weights", *on_the_runtime(task, model, result, folder)])
    print_table(
        ["Method", "det4: IoU / dB", "rec4: lines / dB", "minilm: cosine / dB", "CPU s", "Peak MB"],
        [
            [method, *(f"{x['metric']:.3f} / {x['snr_db']:.1f}" for x, _, _ in cells)]
            + [f"{max(cell[at] for cell in cells):.0f}" for at in (1, 2)]
            for method, cells in rows.items()
        ],
    )
    headings = ["Model", "Predicted / real dB", "Integer kernels", "Plain / optimised dB"]
    print_table([*headings, "Float / quantized ms"], runtime)


def untuned(folder):
    """Three models that no rule was fitted to, on inputs that are made from the same pictures."""

    def pages(split, rows, columns):
        tiles = [x["x"] for x in samples_in(folder / "det" / split)[:48]]
        blocks = ([tiles[at + row : at + row + 2] for row in (0, 2, 4)] for at in range(0, 24))
        return [np.block(block)[:, :, :rows, :columns] for block in blocks]

    def lines(split):
        crops = [x["x"][..., :192] for x in samples_in(folder / "rec" / split)]
        return [np.flip(x, (2, 3)).copy() if at % 2 else x for at, x in enumerate(crops)]

    cases = {
        "cls": (real_model("cls"), lines),
        "layout": (real_model("layout"), lambda split: [2 * x for x in pages(split, 800, 608)]),
        "yunet": (
            data_file("ascend/yunet_s_640_640.onnx"),
            lambda split: [127.5 * (x + 1) for x in pages(split, 640, 640)],
        ),
    }
    rows, out = [], folder / "int8.onnx"
    for name, (path, make) in cases.items():
        model = Model(path, "host")
        fit, test = (
            [{model.graph.inputs[0].name: x} for x in make(s)] for s in ("calibration", "test")
        )
        data, exact, cells = dataset(folder, fit, name), runtime_outputs(path, test), []

        def mean_snr(exact=exact, test=test):
            return f"{np.mean(list(map(snr_db, exact, runtime_outputs(out, test)))):.1f}"

        for scheme in ("operands", "onnxruntime"):
            options = RunOptions(precision="int8", calibration=str(data), scheme=scheme)
            write_onnx(model.graph, with_calibration(model, options).numerics(options), out)
            plain = mean_snr()
            quantized(path, data, out, "--scheme", scheme, "--min-int8", 1)
            cells.append(f"{plain} / {mean_snr()}")
        rows.append([name, *cells])
    print_table(["Model", "operands: min/max / ours, dB", "onnxruntime: min/max / ours, dB"], rows)


def growth(folder):
    rows, lines = [], samples_in(folder / "rec" / "test")
    for count in (32, 320):
        data = dataset(folder, (lines * 2)[:count], f"lines{count}")
        _, *costs = quantized(real_model("rec4"), data, folder / "int8.onnx", "--min-snr", 99)
        rows.append([str(count), *(f"{cost:.0f}" for cost in costs)])
    print_table(["Samples of rec4", "CPU s", "Peak MB"], rows)


def main():
    with tempfile.TemporaryDirectory() as folder:
        output_of(sys.executable, TOOLS / "make_datasets.py", folder, "--test", 256)
        for table in (beside_the_peers, untuned, growth):
            table(Path(folder))
