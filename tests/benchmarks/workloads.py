"""The models and inputs that are timed."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tests.support.models import normal, saved
from tests.support.outside import CACHE, real_model

DETECTOR = "PP-OCRv4 detector, 1x3x640x640"


def main_three():
    tokens = np.random.default_rng(0).integers(1000, 20_000, (8, 128))
    text = {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
    yield DETECTOR, real_model("det4"), {"x": normal(1, 3, 640, 640)}
    yield "layout_cdla, 1x3x800x608", real_model("layout"), {"image": normal(1, 3, 800, 608)}
    yield "MiniLM-L6, 8x128", real_model("minilm"), text


def resnets():
    for batch in (1, 8):
        feeds = {"gpu_0/data_0": normal(batch, 3, 224, 224)}
        yield f"ResNet-50, {batch}x3x224x224", seeded_resnet50(), feeds


def seeded_resnet50():
    """The topology that ships with onnx, with an open batch and seeded weights."""
    if (CACHE / "resnet50.onnx").exists():
        return CACHE / "resnet50.onnx"
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = tuple(weights.pop(node.input[0]))
        spread = math.sqrt(1 / math.prod(shape[1:]))
        values = random.normal(0, spread, shape) if shape[1:] else random.uniform(0.5, 1, shape)
        weights[node.output[0]] = values.astype(np.float32)
        graph.node.remove(node)
    weights |= {n.input[1]: np.array([0, -1]) for n in graph.node if n.op_type == "Reshape"}
    image = next(info for info in graph.input if info.name == "gpu_0/data_0")
    for info in (image, graph.output[0]):
        info.type.tensor_type.shape.dim[0].dim_param = "batch"
    tensors = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = onnx.helper.make_graph(graph.node, "resnet50", [image], graph.output, tensors)
    CACHE.mkdir(parents=True, exist_ok=True)
    model = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=8)
    return saved(model, CACHE, "resnet50.onnx")
