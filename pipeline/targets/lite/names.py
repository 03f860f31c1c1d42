"""Paddle-Lite's names for the ops of ONNX and of Paddle 3. An op that it lacks keeps its own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tensortap.pipeline.ir.graph import Graph, Layer, Node
from tensortap.pipeline.ir.sources import Source, small_value

_KNOWN_AS = {
    "arg_max": "ArgMax argmax",
    "batch_norm": "BatchNormalization",
    "conv2d_transpose": "ConvTranspose",
    "elementwise_add": "Add add",
    "elementwise_div": "Div divide",
    "elementwise_max": "Max maximum",
    "elementwise_min": "Min minimum",
    "elementwise_mod": "Mod remainder",
    "elementwise_mul": "Mul multiply",
    "elementwise_pow": "Pow",
    "elementwise_sub": "Sub subtract",
    "expand_v2": "Expand",
    "fc": "Gemm",
    "fill_constant": "ConstantOfShape",
    "flatten2": "Flatten",
    "gather_nd": "GatherND",
    "greater_equal": "GreaterOrEqual",
    "greater_than": "Greater",
    "grid_sampler": "GridSample grid_sample",
    "group_norm": "GroupNormalization",
    "hard_sigmoid": "HardSigmoid hardsigmoid",
    "hard_swish": "HardSwish hardswish",
    "instance_norm": "InstanceNormalization",
    "layer_norm": "LayerNormalization",
    "leaky_relu": "LeakyRelu",
    "less_equal": "LessOrEqual",
    "less_than": "Less",
    "log_softmax": "LogSoftmax",
    "logical_and": "And",
    "logical_not": "Not",
    "logical_or": "Or",
    "lookup_table_v2": "embedding",
    "matmul_v2": "MatMul",
    "pad2d": "Pad",
    "pixel_shuffle": "DepthToSpace",
    "pool2d": "AveragePool GlobalAveragePool GlobalMaxPool MaxPool",
    "reduce_max": "ReduceMax",
    "reduce_mean": "ReduceMean",
    "reduce_min": "ReduceMin",
    "reduce_prod": "ReduceProd",
    "reduce_sum": "ReduceSum",
    "reshape2": "Reshape",
    "rnn": "GRU LSTM",
    "scale": "Identity",
    "split": "Split split_with_num",
    "squeeze2": "Squeeze",
    "top_k_v2": "TopK topk",
    "transpose2": "Transpose",
    "unsqueeze2": "Unsqueeze",
}
_IN_LOWER_CASE = """Abs Acos Asin Atan Cast Clip Concat Cos CumSum Dropout Equal Erf Exp Floor
    Gather Gelu Log LRN Mish PRelu Range Reciprocal Relu Shape Sigmoid Sign Sin Slice Softmax
    Softplus Sqrt Sum Swish Tan Tanh Tile Where"""
_LITE_OPS = {other: op for op, others in _KNOWN_AS.items() for other in others.split()}
_LITE_OPS |= {op: op.lower() for op in _IN_LOWER_CASE.split()}
_INTERPOLATIONS = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}


def with_lite_ops(graph: Graph) -> Graph:
    layers = (replace(layer, op=_lite_op(layer, graph.weights)) for layer in graph.layers)
    return replace(graph, layers=tuple(layers))


def _lite_op(layer: Layer, weights: Mapping[str, Source]) -> str:
    node = layer.nodes[-1]
    match layer.op:
        case "Conv":
            return _convolution(node, weights)
        case "Clip" if _bounds(node, weights) == [0, 6]:
            return "relu6"
        case "Resize" | "Upsample" if node.attributes.get("mode", "nearest") in _INTERPOLATIONS:
            return f"{_INTERPOLATIONS[node.attributes.get('mode', 'nearest')]}_interp_v2"
    return _LITE_OPS.get(layer.op, layer.op)


def _convolution(conv: Node, weights: Mapping[str, Source]) -> str:
    shape = next((weights[name].type.shape for name in conv.inputs[1:2] if name in weights), ())
    if len(shape) > 4:
        return "conv3d"
    one_input_each = conv.attributes.get("group", 1) != 1 and shape[1:2] == (1,)
    return "depthwise_conv2d" if one_input_each else "conv2d"


def _bounds(clip: Node, weights: Mapping[str, Source]) -> list[float]:
    """Those that are constant. They were attributes before opset 11."""
    values = [small_value(weights[name]) for name in clip.inputs[1:] if name in weights]
    values += [clip.attributes.get("min"), clip.attributes.get("max")]
    return [bound for value in values if value is not None for bound in np.ravel(value).tolist()]
