"""How much arithmetic each layer does."""

import math
from collections.abc import Callable

from tensortap.ops.tensors import Shape
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Node

# From the shapes of the first two operands and of the result.
_PRODUCTS: dict[str, Callable[[Shape, Shape, Shape], int]] = {
    "Conv": lambda x, w, y: math.prod(y) * math.prod(w[1:]),
    "ConvTranspose": lambda x, w, y: math.prod(x) * math.prod(w[1:]),
    "Gemm": lambda a, b, y: math.prod(a) * y[-1],
    "MatMul": lambda a, b, y: math.prod(y) * a[-1],
}


def work_of(node: Node, facts: Facts) -> int:
    """Multiply-accumulates, or else the values written. What depends on data counts its weights."""
    shapes = [facts.shapes.get(name) for name in (*node.inputs[:2], node.outputs[0])]
    known = [shape for shape in shapes if shape is not None]
    if node.op in _PRODUCTS and len(known) == 3:
        return _PRODUCTS[node.op](*known)
    return math.prod(known[-1]) if known else 1
