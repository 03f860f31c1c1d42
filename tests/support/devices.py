"""A stand-in for a phone: ONNX Runtime's tensors, fused, reordered and renamed."""

import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx

from tests.support.oracles import lite_statistics, runtime_tensors

BANNER = f"{'=' * 41} Detailed Precision Profiler Summary {'=' * 41}"
FOOTER = ["[note]", "1. `ave_grow_rate`: a statistic.", "2. Dumps are off."]
_COLUMN_NAMES = "operator:(kernel_info) output_tensor_name:(tensor_info) dims mean std_deviation"
_PLACE = "opencl/float16/ImageDefault"
_OPS = {
    "Add": "elementwise_add",
    "Clip": "relu6",
    "Conv": "conv2d",
    "GlobalAveragePool": "pool2d",
    "Resize": "bilinear_interp",
}


class DeviceRow(NamedTuple):
    op: str
    tensor: str
    buffer: str
    values: np.ndarray


def fused_layers(model):
    """Each layer's nodes, by the tensor that it writes."""
    layers = {}
    for node in model.graph.node:
        folds = node.op_type in ("BatchNormalization", "Clip") and node.input[0] in layers
        layers[node.output[0]] = [*(layers.pop(node.input[0]) if folds else ()), node]
    return layers


def device_rows(model, feeds, seed=0):
    """In a depth-first order that the seed chooses, with three names for all the tensors."""
    layers, tensors, order = fused_layers(model), runtime_tensors(model, feeds), {}
    chance = random.Random(seed)

    def visit(names):
        for name in chance.sample(names, len(names)):
            if name in layers and name not in order:
                visit(list(layers[name][0].input))
                order[name] = layers[name][0].op_type

    visit([output.name for output in model.graph.output])
    buffers = sorted(order)[:3]
    return [
        DeviceRow(_OPS.get(op, op.lower()), name, buffers[at % 3], tensors[name].astype(np.float16))
        for at, (name, op) in enumerate(order.items())
    ]


def with_wrong_layer(model, tensor):
    """The model with a layer that is wrong in its second half of the channels."""
    wrong = onnx.ModelProto()
    wrong.CopyFrom(model)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    declared = next(x for x in (*inferred.value_info, *inferred.output) if x.name == tensor)
    channels = declared.type.tensor_type.shape.dim[1].dim_value
    factors = np.where(np.arange(channels) < channels // 2, 1, 0.5).astype(np.float32)
    wrong.graph.initializer.append(onnx.numpy_helper.from_array(factors[:, None, None], "factors"))
    at = next(at for at, node in enumerate(wrong.graph.node) if node.output[0] == tensor)
    wrong.graph.node[at].output[0] = "right"
    wrong.graph.node.insert(at + 1, onnx.helper.make_node("Mul", ["right", "factors"], [tensor]))
    return wrong


def printed_names(rows, suffix="_reuse{}", first=0):
    uses = Counter()
    for row in rows:
        yield row.buffer + suffix.format(first + uses[row.buffer])
        uses[row.buffer] += 1


def table_lines(rows, suffix="_reuse{}", first=0, columns=3):
    lines = [BANNER, _COLUMN_NAMES + " ave_grow_rate*" * (columns == 3)]
    for row, name in zip(rows, printed_names(rows, suffix, first), strict=True):
        statistics = " ".join(f"{x:<15f}" for x in lite_statistics(row.values)[:columns])
        shape = "{" + ",".join(map(str, row.values.shape)) + "}"
        lines.append(
            f"{f'{row.op}:{_PLACE}':<45} {f'{name}:{_PLACE}':<70} {shape:<15} {statistics}"
        )
    return lines


def write_log(path, lines):
    path.write_text("\n".join([*lines, ""]))
    return path


def write_text_dump(path, values):
    path.write_text("".join(f"[{at}] {x:f} \n" for at, x in enumerate(values.ravel().tolist())))


def write_dump_folder(folder, rows):
    folder.mkdir()
    write_log(folder / "precision_summary.log", [f"{line}\n" for line in table_lines(rows)])
    for row, name in zip(rows, printed_names(rows), strict=True):
        write_text_dump(folder / f"{name.replace('/', '_')}.txt", row.values)
    return folder
