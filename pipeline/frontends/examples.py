"""Models built in code with seeded weights, so that a first run needs no file."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensortap.ops.tensors import Array

# MobileNet's inverted residual blocks: kernel, expanded channels, output channels, stride.
_DETAIL_BLOCKS = ((3, 16, 16, 1), (3, 64, 24, 2), (3, 72, 24, 1), (5, 72, 40, 2), (5, 120, 40, 1))
_CONTEXT_BLOCKS = ((3, 240, 80, 2), (3, 200, 80, 1), (3, 480, 112, 1), (5, 336, 80, 2))


class _Net:
    """Collects nodes and weights, and knows each tensor's channels."""

    def __init__(self, channels: dict[str, int]) -> None:
        self.channels = channels
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.RandomState(0)  # its stream is frozen across NumPy releases
        self.counts = Counter[str]()

    def weight(self, values: Array, dtype: type = np.float32) -> str:
        self.weights.append(numpy_helper.from_array(values.astype(dtype), f"w{len(self.weights)}"))
        return f"w{len(self.weights) - 1}"

    def node(self, op: str, stem: str, *inputs: str, **attributes: Any) -> str:
        name = f"{stem}_{self.counts[stem]}"
        self.counts[stem] += 1
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        self.channels[name] = self.channels[inputs[0]]
        return name

    def conv(self, x: str, channels: int, kernel: int = 1, stride: int = 1, group: int = 1) -> str:
        shape = (channels, self.channels[x] // group, kernel, kernel)
        filters = self.weight(self.random.normal(0, math.sqrt(1.5 / math.prod(shape[1:])), shape))
        window = {"pads": [kernel // 2] * 4, "strides": [stride] * 2, "group": group}
        y = self.node("Conv", "conv" if group == 1 else "depthwise", x, filters, **window)
        self.channels[y] = channels
        return y

    def norm(self, x: str) -> str:
        ranges = ((0.8, 1.2), (-0.2, 0.3), (-0.1, 0.1), (0.8, 1.2))  # scale, bias, mean, variance
        terms = (self.weight(self.random.uniform(*limits, self.channels[x])) for limits in ranges)
        return self.node("BatchNormalization", "norm", x, *terms)

    def activated(self, x: str) -> str:
        bounds = (self.weight(np.array(bound)) for bound in (0, 6))
        return self.node("Clip", "relu6", self.norm(x), *bounds)

    def separable(self, x: str, channels: int, kernel: int = 3, stride: int = 1) -> str:
        planes = self.channels[x]
        return self.conv(self.activated(self.conv(x, planes, kernel, stride, planes)), channels)

    def block(self, x: str, kernel: int, expanded: int, channels: int, stride: int) -> str:
        wide = self.activated(self.conv(x, expanded))
        y = self.norm(self.separable(wide, channels, kernel, stride))
        return self.node("Add", "add", x, y) if stride == 1 and channels == self.channels[x] else y

    def concat(self, *inputs: str) -> str:
        y = self.node("Concat", "concat", *inputs, axis=1)
        self.channels[y] = sum(self.channels[x] for x in inputs)
        return y

    def enlarge(self, x: str, factor: int) -> str:
        scales = self.weight(np.array([1, 1, factor, factor]))
        return self.node("Resize", "resize", x, "", scales, mode="linear")

    def model(self, name: str, inputs: dict[str, int], outputs: dict[str, int]) -> onnx.ModelProto:
        """Each tensor has the side of its square image, or 0 if it is flat."""

        def typed(tensor: str, side: int) -> onnx.ValueInfoProto:
            shape: list[str | int] = ["batch", self.channels[tensor], *[side] * (2 if side else 0)]
            return helper.make_tensor_value_info(tensor, onnx.TensorProto.FLOAT, shape)

        ends = ([typed(*x) for x in sides.items()] for sides in (inputs, outputs))
        graph = helper.make_graph(self.nodes, name, next(ends), next(ends), self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def segmenter() -> onnx.ModelProto:
    """Segments a video frame in two classes, from the image and the last frame's features."""
    net = _Net({"image": 4, "memory": 480})
    x = net.activated(net.conv("image", 16, kernel=3, stride=2))
    for block in _DETAIL_BLOCKS:
        x = net.block(x, *block)
    detail = net.activated(net.conv(x, 48))
    for block in _CONTEXT_BLOCKS:
        x = net.block(x, *block)
    features = net.activated(net.conv(x, 480))
    x = net.concat(features, "memory")
    pooled = net.activated(net.conv(net.node("GlobalAveragePool", "pool", x), 128))
    x = net.concat(net.activated(net.separable(x, 128)), net.enlarge(pooled, 6))
    x = net.concat(net.enlarge(net.activated(net.conv(x, 128)), 4), detail)
    x = net.enlarge(net.conv(net.activated(net.separable(x, 128)), 2), 8)
    mask = net.node("Softmax", "mask", x, axis=1)
    return net.model("segmenter", {"image": 192, "memory": 6}, {mask: 192, features: 6})


def classifier() -> onnx.ModelProto:
    """Sorts an image into ten classes. It joins two scales of 24 channels, which no block fits."""
    net = _Net({"image": 3})
    x = net.activated(net.conv("image", 16, kernel=3, stride=2))
    for block in _DETAIL_BLOCKS[:3]:
        x = net.block(x, *block)
    x = net.concat(x, net.enlarge(net.block(x, 5, 72, 24, 2), 2))
    x = net.activated(net.conv(x, 64, stride=2))
    for block in _CONTEXT_BLOCKS[:2]:
        x = net.block(x, *block)
    x = net.node("Flatten", "flatten", net.node("GlobalAveragePool", "pool", x))
    matrix = net.weight(net.random.normal(0, 0.1, (net.channels[x], 10)))
    classes = net.node("Softmax", "classes", net.node("Gemm", "dense", x, matrix))
    net.channels[classes] = 10
    return net.model("classifier", {"image": 128}, {classes: 0})


EXAMPLES: dict[str, Callable[[], onnx.ModelProto]] = {
    "classifier": classifier,
    "segmenter": segmenter,
}
