"""What the emulated Python runs: arm_guest.py RUNTIME PRECISION FOLDER...

Each folder holds a converted model, `feeds.npz` and `outputs.json`, and gains `results.npz`.
Only the runtime that is asked for is imported, since each import takes seconds here.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np


def run_mnn(folder, feeds, outputs, fp16):
    from _mnncengine import _expr as expr  # the `MNN` package around it reports usage
    from _mnncengine import _nn as nn

    def variable(array):
        kind = expr.float if array.dtype == np.float32 else expr.int
        return expr.const(array, list(array.shape), expr.NCHW, kind)

    settings = {"backend": 0, "numThread": 1, "precision": "low" if fp16 else "high"}
    precision = expr.PrecisionMode.Low if fp16 else expr.PrecisionMode.High
    dynamic = shape_mutable = rearrange = False
    module = nn.load_module_from_file(
        *(nn.create_runtime_manager((settings,)), list(feeds), outputs, str(folder / "model.mnn")),
        *(dynamic, shape_mutable, rearrange),
        *(expr.Backend.CPU, expr.MemoryMode.Normal, expr.PowerMode.Normal, precision, 1),
    )
    arrays = list(map(_to_32_bits, feeds.values()))
    results = [expr.convert(y, expr.NCHW) for y in module.forward(list(map(variable, arrays)))]
    return [np.array(y.read()) for y in results]


def run_ncnn(folder, feeds, outputs, fp16):
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_bf16_storage = net.opt.use_vulkan_compute = False
    net.opt.use_fp16_arithmetic = net.opt.use_fp16_packed = net.opt.use_fp16_storage = fp16
    stem = folder / "model.ncnn"
    assert net.load_param(f"{stem}.param") == net.load_model(f"{stem}.bin") == 0, "cannot load"
    # pnnx says which axis it took for the batch only in its sample program.
    sample = (folder / "model_ncnn.py").read_text()
    found = re.findall(r"(\w+)\.numpy\((?:\), )?batch_index=(\d+)", sample)
    batch = defaultdict(dict, {name: {"batch_index": int(axis)} for name, axis in found})
    with net.create_extractor() as extractor:
        for at, array in enumerate(map(_to_32_bits, feeds.values())):
            extractor.input(f"in{at}", ncnn.Mat(array, **batch[f"in{at}"]).clone())
        results = []
        for name in (f"out{at}" for at in range(len(outputs))):
            status, result = extractor.extract(name)
            assert status == 0, f"cannot compute {name}"
            results.append(result.numpy(**batch[name]).copy())
    return results


def run_ort(folder, feeds, outputs, fp16):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    path = folder / ("fp16.onnx" if fp16 else "model.onnx")
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(outputs, feeds)


def _to_32_bits(array):
    return np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int32)


if __name__ == "__main__":
    runtime, precision, *folders = sys.argv[1:]
    run = {"mnn": run_mnn, "ncnn": run_ncnn, "ort-arm": run_ort}[runtime]
    for folder in map(Path, folders):
        feeds = dict(np.load(folder / "feeds.npz"))
        outputs = json.loads((folder / "outputs.json").read_text())
        np.savez(folder / "results.npz", *run(folder, feeds, outputs, precision == "fp16"))
