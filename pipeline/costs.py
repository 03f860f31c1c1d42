"""Whether a stage is worth spreading over the workers of a cluster. The figures are rough."""

import math
from collections.abc import Callable, Mapping

from tensortap.ops.tensors import Shape
from tensortap.pipeline.program import Programs, Read, Step, Write

_VALUE_SECONDS, _PRODUCT_SECONDS = 6e-10, 2.5e-11
_HOP_SECONDS, _MOVED_VALUE_SECONDS = 6e-3, 2e-9  # from a task to the next, on another worker
_MOST_EXPORTED_VALUES = 8 << 20  # more are spread for the sake of memory
# How many products make one value, from the shapes of the first two operands.
_PRODUCTS: dict[str, Callable[[Shape, Shape], int]] = {
    "Conv": lambda _, w: math.prod(w[1:]),
    "ConvTranspose": lambda _, w: math.prod(w[:1]),
    "Gemm": lambda a, _: math.prod(a[-1:]),
    "MatMul": lambda a, _: math.prod(a[-1:]),
}


def is_brief(stage: Programs, ops: Mapping[str, str]) -> bool:
    """True if a second worker would save less than it costs. `ops` has each tensor's operator."""
    first, steps = stage[0], [step for program in stage for step in program.steps]
    accesses = (a for s in steps for a in (*s.reads, *s.writes) if isinstance(a, Read | Write))
    sizes = {a.name: math.prod(a.block.extent) for a in accesses if a.block}
    exported = sum(sizes.get(name, 0) for name in first.exports)
    moved = exported + sum(sizes.get(name, 0) for name in first.imports)
    values = sum(sizes.get(name, 0) for name in (*first.written, *first.weights))
    seconds = values * _VALUE_SECONDS + sum(_products(s, ops) for s in steps) * _PRODUCT_SECONDS
    gains = len(stage) > 1 and seconds / 2 > 2 * _HOP_SECONDS + moved * _MOVED_VALUE_SECONDS
    return not gains and exported <= _MOST_EXPORTED_VALUES


def _products(step: Step, ops: Mapping[str, str]) -> int:
    shapes = [read.block.shape for read in step.reads if isinstance(read, Read) and read.block]
    write = step.writes[0]
    if not (write and write.block and ops.get(write.name) in _PRODUCTS and len(shapes) > 1):
        return 0
    return write.block.size * _PRODUCTS[ops[write.name]](shapes[0], shapes[1])
