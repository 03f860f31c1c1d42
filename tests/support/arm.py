"""The oracle for device arithmetic: real ARM runtimes, under emulation and on one thread."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.transformers.float16 import convert_float_to_float16

from tests.support import emulator
from tests.support.oracles import session

RUNTIMES = ("mnn", "ncnn", "ort-arm")
_GUEST = Path(__file__).with_name("arm_guest.py")
_MIN_ORT_OPSET = 12  # of its fp16 MaxPool


class Unsupported(Exception):
    """The runtime could not convert or run the model."""


def run_on(runtime, model, feeds, precision="fp16"):
    """The outputs by name of an ONNX model, or of its file.

    A converter can change a model's meaning without a word, which "fp32" would show. MNN may
    overwrite an output that another node reads.
    """
    return run_each_on(runtime, [(model, feeds)], precision)[0]


def run_each_on(runtime, cases, precision="fp16"):
    """Run pairs of a model and its feeds in one process, which takes seconds to start."""
    emulator.require()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(at)) for at in range(len(cases))]
        shapes = [_prepare(runtime, *case, at) for case, at in zip(cases, folders, strict=True)]
        done = emulator.python(_GUEST, runtime, precision, *folders, capture_output=True)
        _check(done, f"{runtime} cannot run the model", folders[-1] / "results.npz")
        return list(map(_read_results, folders, shapes))


def _prepare(runtime, model, feeds, folder):
    """Write what the guest reads, and return the shape of each output."""
    model = _copy(model)
    feeds = {x.name: feeds[x.name] for x in model.graph.input if x.name in feeds}
    outputs = [output.name for output in model.graph.output]
    reference = dict(zip(outputs, session(model, False).run(outputs, feeds), strict=True))
    _fix_types(model.graph, feeds | reference)
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "feeds.npz", **feeds)
    (folder / "outputs.json").write_text(json.dumps(outputs))
    {"mnn": _convert_for_mnn, "ncnn": _convert_for_ncnn, "ort-arm": _convert_for_ort}[runtime](
        folder
    )
    return {name: value.shape for name, value in reference.items()}


def _copy(model):
    if isinstance(model, onnx.ModelProto):
        return onnx.load_from_string(model.SerializeToString())
    return onnx.load(model)


def _fix_types(graph, values):
    """With fixed shapes, a converter folds the arithmetic on them."""
    del graph.value_info[:]
    for declared in (*graph.input, *graph.output):
        if (value := values.get(declared.name)) is not None:
            code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            declared.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, value.shape))


def _convert_for_mnn(folder):
    # The compiled module, since the `mnnconvert` script around it reports usage.
    program = "import sys; sys.path.insert(0, sys.argv.pop(1)); import _tools"
    converter = [sys.executable, "-c", f"{program}; _tools.mnnconvert(sys.argv)"]
    flags = ["--framework=ONNX", "--modelFile=model.onnx", "--MNNModel=model.mnn"]
    command = [*converter, emulator.CONVERTERS, *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True)
    _check(done, "MNN cannot convert the model", folder / "model.mnn")


def _convert_for_ncnn(folder):
    # Weights stay float32 in the file, as in MNN's, and the runtime rounds them.
    command = [emulator.CONVERTERS / "pnnx/pnnx", "model.onnx", "fp16=0"]
    done = subprocess.run(command, cwd=folder, capture_output=True)
    _check(done, "pnnx cannot convert the model", folder / "model.ncnn.param")


def _convert_for_ort(folder):
    """It has no switch for fp16. Batch norms and constants are folded first, in float32."""
    model = onnx.load(folder / "model.onnx")
    if any(not x.domain and x.version < _MIN_ORT_OPSET for x in model.opset_import):
        model = onnx.version_converter.convert_version(model, _MIN_ORT_OPSET)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "folded.onnx")
    options.log_severity_level = 3
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    folded = onnx.load(folder / "folded.onnx")
    onnx.save(convert_float_to_float16(folded, keep_io_types=True), folder / "fp16.onnx")


def _check(done, failure, product):
    if done.returncode or not product.exists():
        said = (done.stdout + done.stderr).decode(errors="replace")[-2000:]
        raise Unsupported(f"{failure} (exit status {done.returncode}):\n{said}")


def _read_results(folder, shapes):
    with np.load(folder / "results.npz") as file:
        results = dict(zip(shapes, file.values(), strict=True))
    for name, shape in shapes.items():
        if results[name].size != math.prod(shape):
            raise Unsupported(f"{name} has the shape {results[name].shape}, not {shape}")
    return {name: result.reshape(shapes[name]) for name, result in results.items()}
