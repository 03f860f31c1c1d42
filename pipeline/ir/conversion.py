"""What shows that a model has been converted to low precision already."""

import onnx

from tensortap.ops.tensors import BFLOAT16, FLOAT16
from tensortap.pipeline.ir.graph import Graph

INTEGER_OPS = ("ConvInteger", "DequantizeLinear", "MatMulInteger")


def declared_precision(graph: Graph) -> str | None:
    """The coarsest of "int8", "bf16" and "fp16" that it holds tensors in, if any."""
    nodes = [node for _, node in graph.nodes()]
    if any(node.op in INTEGER_OPS or node.op.startswith("QLinear") for node in nodes):
        return "int8"
    casts = {node.attributes.get("to") for node in nodes if node.op == "Cast"}
    types = {*(x.dtype for x in graph.inputs), *(x.type.dtype for x in graph.weights.values())}
    if BFLOAT16 in types or onnx.TensorProto.BFLOAT16 in casts:
        return "bf16"
    return "fp16" if FLOAT16 in types or onnx.TensorProto.FLOAT16 in casts else None


def dequantized(graph: Graph) -> dict[str, str]:
    """For the result of each Q/DQ pair, the tensor that went into it."""
    nodes = [node for _, node in graph.nodes()]
    sources = {node.outputs[0]: node.inputs[0] for node in nodes if node.op == "QuantizeLinear"}
    pairs = (node for node in nodes if node.op == "DequantizeLinear" and node.inputs[0] in sources)
    return {node.outputs[0]: sources[node.inputs[0]] for node in pairs}
