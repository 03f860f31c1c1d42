"""Small models with what makes int8 hard, their datasets, and ONNX Runtime's view of a QDQ file."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tests.support.models import build, ints, node, normal, saved
from tests.support.oracles import session, snr_db


def scalar(value):
    return np.array(value, np.float32)


def weights(*shape, seed=0):
    fan_in = np.prod(shape[1:]) if len(shape) > 2 else shape[0]
    return normal(*shape, seed=seed) / np.float32(np.sqrt(fan_in))


def finished(folder, nodes, inputs, constants, outputs=None, opset=13):
    for number, proto in enumerate(nodes):
        proto.name = proto.name or f"{proto.op_type}_{number}"
    model = build(nodes, inputs, constants, outputs, opset)
    return saved(onnx.shape_inference.infer_shapes(model), folder)


def mobile_net(folder, opset=13):
    """Norms, scalar factors, a spelled-out hard-swish, and channels of very different ranges."""
    gains = np.geomspace(0.05, 5, 16, dtype=np.float32)
    nodes = [
        node("Conv", "x w0", "c0", pads=[1] * 4, name="stem"),
        node("BatchNormalization", "c0 gain shift mean variance", "b0"),
        node("Relu", "b0", "r0"),
        node("Conv", "r0 w1", "c1", group=16, pads=[1] * 4, strides=[2, 2], name="depthwise"),
        node("Mul", "factor c1", "m1"),
        node("Add", "m1 half", "a1"),
        node("Add", "a1 three", "h1"),
        node("Clip", "h1 zero six", "h2"),
        node("Mul", "a1 h2", "h3"),
        node("Div", "h3 six", "h4"),
        node("Conv", "h4 w2 b2", "c2", group=2, name="grouped"),
        node("Clip", "c2 zero six", "r2"),
        node("Add", "r2 h4", "sum"),
        node("ConvTranspose", "sum w3", "up", strides=[2, 2], group=2, name="up"),
        node("Concat", "up r0", "joined", axis=1),
        node("Conv", "joined w4", "c4", name="mix"),
        node("GlobalAveragePool", "c4", "pooled"),
        node("Flatten", "pooled", "flat"),
        node("Gemm", "flat w5", "y", transB=1, name="head"),
    ]
    constants = {
        **{"w0": weights(16, 3, 3, 3), "w1": weights(16, 1, 3, 3) / gains[:, None, None, None]},
        **{"gain": gains, "shift": gains / 4, "mean": normal(16) / 9, "variance": gains * 0 + 1},
        **{"factor": scalar([-2]), "half": scalar(0.5), "three": scalar(3)},
        **{"zero": scalar(0), "six": scalar(6), "w2": weights(16, 8, 1, 1), "b2": normal(16)},
        **{"w3": weights(16, 4, 2, 2), "w4": weights(24, 24, 1, 1), "w5": weights(10, 24)},
    }
    return finished(folder, nodes, {"x": ["n", 3, 12, 12]}, constants, ["c4", "y"], opset)


def attention(folder, masked=-3.4e38):
    """One block, with a mask, an outlier channel after its norm, and tied weights at the end."""
    gain = np.where(np.arange(48) == 5, 30, 1).astype(np.float32)
    nodes = [node("LayerNormalization", "x gain", "normed")]
    for part in "qkv":
        nodes.append(node("MatMul", f"normed w{part}", f"{part}0", name=part))
        nodes.append(node("Add", f"{part}0 bias", part))
    nodes += [
        node("Transpose", "k", "keys", perm=[0, 2, 1]),
        node("MatMul", "q keys", "scores", name="scores"),
        node("Div", "scores root", "scaled"),
        node("Mul", "padding masked", "mask"),
        node("Add", "scaled mask", "logits"),
        node("Softmax", "logits", "p"),
        node("MatMul", "p v", "context", name="context"),
        node("Transpose", "tied", "table"),
        node("MatMul", "context table", "y", name="out"),
    ]
    constants = {f"w{x}": weights(48, 48, seed=n) / gain[:, None] for n, x in enumerate("qkv")}
    constants |= {"gain": gain, "bias": normal(48) / 4, "root": scalar(7), "masked": scalar(masked)}
    inputs = {"x": [1, "tokens", 48], "padding": [1, 1, "tokens"]}
    return finished(folder, nodes, inputs, constants | {"tied": weights(40, 48)}, opset=17)


def detection_head(folder):
    """Boxes in pixels and scores, joined in one output."""
    nodes = [
        node("Conv", "x w0", "c0", pads=[1] * 4),
        node("Conv", "c0 w1", "offsets"),
        node("Mul", "offsets stride", "boxes"),
        node("Conv", "c0 w2", "logits"),
        node("Sigmoid", "logits", "scores"),
        node("Concat", "boxes scores", "joined", axis=1),
        node("Reshape", "joined shape", "y"),
    ]
    constants = {"w0": weights(8, 3, 3, 3), "w1": weights(4, 8, 1, 1), "w2": weights(3, 8, 1, 1)}
    constants |= {"stride": scalar(200), "shape": ints(1, 7, -1)}
    return finished(folder, nodes, {"x": [1, 3, 12, 12]}, constants)


def images(count, first=0):
    return [{"x": normal(1, 3, 12, 12, seed=n)} for n in range(first, first + count)]


def sentences(count, first=0):
    """Of two lengths, each with its last tokens masked."""
    lengths = {n: 12 + 4 * (n % 3 == 0) for n in range(first, first + count)}
    return [
        {"x": normal(1, size, 48, seed=n), "padding": scalar([[np.arange(size) > 8]])}
        for n, size in lengths.items()
    ]


def dataset(folder, samples, name="data"):
    (folder / name).mkdir()
    for number, arrays in enumerate(samples):
        np.savez(folder / name / f"{number:03}.npz", **arrays)
    return folder / name


def runtime_outputs(path, samples, optimise=False):
    """Each output, over all the samples."""
    run = session(onnx.load(path), every_output=False, optimise=optimise).run
    results = zip(*(run(None, feeds) for feeds in samples), strict=True)
    return [np.concatenate([x.ravel() for x in each]) for each in results]


def runtime_snr_db(original, other, samples):
    return min(map(snr_db, runtime_outputs(original, samples), runtime_outputs(other, samples)))


def optimised_ops(path):
    """The operators that ONNX Runtime runs, by their count."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return Counter(x.op_type for x in onnx.load(options.optimized_model_filepath).graph.node)


class QDQ:
    """The grids of a written model."""

    def __init__(self, path):
        self.model = onnx.load(path)
        graph = self.model.graph
        self.constants = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
        self.layers = {x.name: x for x in graph.node}
        self.writers = {name: x for x in graph.node for name in x.output}

    def grid(self, layer, position):
        """The scale and zero point of a layer's input, or None if it is in float."""
        source = self.writers.get(self.layers[layer].input[position])
        if source is None or source.op_type != "DequantizeLinear":
            return None
        return tuple(self.constants[name] for name in source.input[1:])
