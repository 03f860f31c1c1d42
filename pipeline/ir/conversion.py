"""What shows that a model has been converted to low precision already."""

import onnx

from tensortap.ops.tensors import BFLOAT16, FLOAT16, HALF_TYPES
from tensortap.pipeline.ir.graph import Graph

INTEGER_OPS = ("ConvInteger", "DequantizeLinear", "MatMulInteger")
_HALF_CODES = (onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT16)
_MOVES = ("Flatten", "Gather", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")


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


def computes_in_low_precision(graph: Graph) -> bool:
    """A float32 model may cast an input, a weight or a result, and compute nothing in that type."""
    halves = {x.name for x in graph.inputs if x.dtype in HALF_TYPES}
    halves |= {name for name, weight in graph.weights.items() if weight.type.dtype in HALF_TYPES}
    on_grids = set[str]()
    for _, node in graph.nodes():
        if node.op == "Cast":
            halves.update(node.outputs if node.attributes["to"] in _HALF_CODES else ())
        elif node.op == "DequantizeLinear":
            on_grids.update(node.outputs)
        elif node.op in _MOVES:
            for names in (halves, on_grids):
                names.update(node.outputs if node.inputs[0] in names else ())
        elif node.op in INTEGER_OPS or node.op.startswith("QLinear"):
            return True
        elif node.op not in ("Shape", "Size"):
            is_quantized = node.op in _PRODUCTS and not on_grids.isdisjoint(node.inputs)
            if is_quantized or not halves.isdisjoint(node.inputs):
                return True
    return False


def dequantized(graph: Graph) -> dict[str, str]:
    """For the result of each Q/DQ pair, the tensor that went into it."""
    nodes = [node for _, node in graph.nodes()]
    sources = {node.outputs[0]: node.inputs[0] for node in nodes if node.op == "QuantizeLinear"}
    pairs = (node for node in nodes if node.op == "DequantizeLinear" and node.inputs[0] in sources)
    return {node.outputs[0]: sources[node.inputs[0]] for node in pairs}
