"""Our predicted SNR in fp16 beside real ARM runtimes', on models that no rule was fitted to.

Emulation is slow, so what the runtimes computed is kept beside them until they are set up again.
"""

from collections import defaultdict
from functools import partial

import numpy as np
import onnx
from PIL import Image

from tensortap import Profiler
from tests.benchmarks.harness import print_table
from tests.support import emulator
from tests.support.arm import RUNTIMES, Unsupported, run_on
from tests.support.oracles import session, snr_db
from tests.support.outside import data_file, real_inputs, real_model, wheel_file

MEASURED = emulator.HOME / "measured"


def predict(runtime, model_path, feeds):
    run = Profiler(model_path, target=runtime).run(feeds)
    return {x.name: run.tensor(x.name) for x in onnx.load(model_path).graph.output}


def layout_cdla():
    page = real_inputs("layout")["image"]
    return onnx.load(real_model("layout")), {"image": page[:, :, :256, :320].copy()}


def yunet():
    """A portrait, as the model takes it: BGR, from 0 to 255."""
    photo = Image.open(wheel_file("scikit-image==0.26.0", "skimage/data/astronaut.png"))
    pixels = np.asarray(photo.convert("RGB"), np.float32)[:320, 64:384, ::-1]
    model = onnx.load(data_file("ascend/yunet_s_640_640.onnx"))
    return model, {"input": pixels.transpose(2, 0, 1)[None].copy()}


def minilm():
    return onnx.load(real_model("minilm")), real_inputs("minilm")


def minilm_simplified():
    """What pnnx can convert: one sentence, constant token types, and a mask that needs no cast."""
    model, feeds = minilm()
    feeds = {name: feed[:1] for name, feed in feeds.items()}
    declared = {x.name: x for x in model.graph.input}
    model.graph.input.remove(declared["token_type_ids"])
    token_types = onnx.numpy_helper.from_array(feeds.pop("token_type_ids"), "token_type_ids")
    model.graph.initializer.append(token_types)
    declared["attention_mask"].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model, feeds | {"attention_mask": feeds["attention_mask"].astype(np.float32)}


def resize_inputs(graph, feeds):
    del graph.value_info[:]
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    for declared in graph.input:
        dims = declared.type.tensor_type.shape.dim
        for dim, size in zip(dims, feeds[declared.name].shape, strict=True):
            dim.dim_value = size


def before_sigmoid(graph, output):
    """The logits of an output, or the output itself where no sigmoid makes it."""
    producers = {name: node for node in graph.node for name in node.output}
    node = producers[output]
    while node.op_type in ("Reshape", "Transpose"):
        node = producers[node.input[0]]
    return node.input[0] if node.op_type == "Sigmoid" else output


def save_ending_at(model, outputs, path):
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    onnx.save(extractor.extract_model([x.name for x in model.graph.input], outputs), path)
    return path


def run_in_float32(path, feeds):
    oracle = session(path, every_output=False)
    names = [output.name for output in oracle.get_outputs()]
    return dict(zip(names, oracle.run(names, feeds), strict=True))


def merged(run, paths, feeds):
    return {name: x for path in paths for name, x in (run(path, feeds) or {}).items()}


def measure(paths, feeds):
    """Arrays named `input/NAME`, `float32/NAME`, `RUNTIME/NAME` and `RUNTIME-fp32/NAME`.

    The last shows what the converter and the runtime's approximations cost without fp16.
    """
    groups = {"input": feeds, "float32": merged(run_in_float32, paths, feeds)}
    for runtime in RUNTIMES:
        try:
            groups[f"{runtime}-fp32"] = run_on(runtime, paths[-1], feeds, "fp32")
            groups[runtime] = merged(partial(run_on, runtime), paths, feeds)
        except Unsupported as error:
            print(f"{paths[0].stem} on {runtime}: {error}\n")
    return {f"{group}/{name}": x for group, found in groups.items() for name, x in found.items()}


def compare(case):
    model, feeds = case()
    resize_inputs(model.graph, feeds)
    outputs = [output.name for output in model.graph.output]
    logits = [before_sigmoid(model.graph, name) for name in outputs]
    paths = [save_ending_at(model, outputs, MEASURED / f"{case.__name__}.onnx")]
    if logits != outputs:  # in a model of their own, or MNN writes the sigmoid over them
        paths.append(save_ending_at(model, logits, MEASURED / f"{case.__name__}_logits.onnx"))
    saved = MEASURED / f"{case.__name__}.npz"
    if not saved.exists():
        np.savez_compressed(saved, **measure(paths, feeds))
    groups = defaultdict(dict)
    for key, array in np.load(saved).items():
        group, _, name = key.partition("/")
        groups[group][name] = array

    def pooled_snr(tensors, names):
        if not tensors:
            return "-"
        sides = (
            np.concatenate([x[n].ravel() for n in names]) for x in (groups["float32"], tensors)
        )
        return f"{snr_db(*sides):.1f}"

    for runtime in RUNTIMES:
        both = groups[runtime], merged(partial(predict, runtime), paths, feeds)
        cells = [pooled_snr(tensors, names) for names in (logits, outputs) for tensors in both]
        yield [case.__name__, runtime, *cells, pooled_snr(groups[f"{runtime}-fp32"], logits)]


def main():
    emulator.set_up()
    MEASURED.mkdir(exist_ok=True)
    headings = ["Model", "Runtime", "Logits: real (dB)", "predicted", "Outputs: real", "predicted"]
    cases = layout_cdla, yunet, minilm, minilm_simplified
    rows = [row for case in cases for row in compare(case)]
    print_table([*headings, "Logits: real, in float32"], rows)
