"""Small models with the shape of a language model's export."""

import numpy as np
import onnx

from tests.support.models import ints, node, normal
from tests.support.quantizing import finished, scalar, weights


def norm_stack(folder, blocks=30, width=32):
    """Residual blocks with a written-out RMS norm, and one channel whose square passes fp16."""
    nodes, constants = [], {"two": scalar(2), "epsilon": scalar(1e-5), "one": scalar(1)}
    for n in range(blocks):
        steps = [
            ("Pow", f"x{n} two", "square", {}),
            ("ReduceMean", "square", "mean", {"axes": [-1]}),
            ("Add", "mean epsilon", "padded", {}),
            ("Sqrt", "padded", "root", {}),
            ("Div", "one root", "inverse", {}),
            ("Mul", f"x{n} inverse", "normed", {}),
            ("MatMul", f"normed w{n}", "change", {}),
        ]
        own = {step[2]: f"{step[2]}{n}" for step in steps}
        for op, inputs, output, attributes in steps:
            reads = [own.get(name, name) for name in inputs.split()]
            nodes.append(node(op, reads, own[output], name=f"/layers.{n}/{op}", **attributes))
        nodes.append(node("Add", f"x{n} change{n}", f"x{n + 1}", name=f"/layers.{n}/Add_1"))
        constants[f"w{n}"] = 30 * weights(width, width, seed=n) * (np.arange(width) > 0)
    nodes.append(node("Slice", f"x{blocks} first end last", "y"))
    constants |= {"first": ints(1), "end": ints(width), "last": ints(-1)}
    x = normal(4, width) * np.where(np.arange(width) == 0, 0, 1).astype(np.float32)
    x[:, 0] = 3000
    np.savez(folder / "inputs.npz", x0=x)
    return finished(folder, nodes, {"x0": [4, width]}, constants, opset=14), folder / "inputs.npz"


def decoder(folder, total="past_sequence_length + sequence_length", blocks=3):
    """It gives back its mask, its positions, and its caches with the new tokens."""

    def declared(name, code, *dims):
        return onnx.helper.make_tensor_value_info(name, code, ["batch_size", *dims])

    nodes = [
        node("Gather", "table input_ids", "embedded"),
        node("Unsqueeze", "embedded heads", "new"),
    ]
    nodes += [
        node("Identity", "attention_mask", "mask"),
        node("Identity", "position_ids", "places"),
    ]
    inputs = [
        declared(x, onnx.TensorProto.INT64, "sequence_length")
        for x in ("input_ids", "position_ids")
    ]
    inputs.append(declared("attention_mask", onnx.TensorProto.INT64, total))
    for n in range(blocks):
        inputs.append(declared(f"past_key_values.{n}.key", 1, 1, "past_sequence_length", 4))
        nodes.append(node("Concat", f"past_key_values.{n}.key new", f"present.{n}.key", axis=2))
    outputs = ["mask", "places", *(f"present.{n}.key" for n in range(blocks))]
    path = finished(folder, nodes, {}, {"table": normal(9, 4), "heads": ints(1)}, outputs)
    model = onnx.load(path)
    model.graph.input.extend(inputs)
    onnx.save(model, path)
    return path
