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


def macs_of(node: Node, facts: Facts) -> int:
    """Of a convolution or a matrix product, and 0 of any other node."""
    return work_of(node, facts) if node.op in _PRODUCTS else 0


def padded_macs(node: Node, facts: Facts, block: int) -> int:
    """With channels in whole blocks. Small groups share a block, in which they are dense."""
    weight = facts.shapes.get(node.inputs[1]) if (macs := macs_of(node, facts)) else None
    if not weight:
        return macs
    groups: int = node.attributes.get("group", 1)
    rows, columns = (weight[0] // groups, weight[1]) if "Conv" in node.op else (1, *weight)[-2:]
    shared = min(groups, math.lcm(*(block // math.gcd(block, side) for side in (rows, columns))))
    padded = math.prod(-(-shared * side // block) * block for side in (rows, columns))
    return macs * -(-groups // shared) * padded // (groups * rows * columns)


def work_of(node: Node, facts: Facts) -> int:
    """Multiply-accumulates, or else the values written. What depends on data counts its weights."""
    shapes = [facts.shapes.get(name) for name in (*node.inputs[:2], node.outputs[0])]
    known = [shape for shape in shapes if shape is not None]
    if node.op in _PRODUCTS and len(known) == 3:
        return _PRODUCTS[node.op](*known)
    return math.prod(known[-1]) if known else 1
