"""Turns pointwise kernels into formulas for the strip machine, so that none is written twice.

A kernel is called with a `Term` in place of each tensor, and the term records the NumPy calls that
it meets. Each instruction rounds as that call would, so a formula gives the kernel's own bits. What
the machine cannot do raises a TypeError, and the kernel is then run on arrays as usual.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tensortap.ops.buffers import empty
from tensortap.ops.strips import Opcode
from tensortap.ops.tensors import FLOAT32, Array, DType, Shape

OPCODES: dict[np.ufunc, Opcode] = {
    np.add: Opcode.ADD,
    np.subtract: Opcode.SUBTRACT,
    np.multiply: Opcode.MULTIPLY,
    np.divide: Opcode.DIVIDE,
    np.sqrt: Opcode.SQRT,
}


@dataclass(frozen=True, slots=True, eq=False)
class Formula:
    """A FETCH repeats each value of `source`, an input's number or a constant, `run` times."""

    opcode: Opcode
    operands: tuple["Formula", ...] = ()
    source: int | Array = 0
    run: int = 1
    period: int = 1


class Term(NDArrayOperatorsMixin):
    """Stands for a float32 array."""

    dtype = FLOAT32

    def __init__(self, shape: Shape, formula: Formula) -> None:
        self.shape, self.ndim, self.size = shape, len(shape), math.prod(shape)
        self.formula = formula

    @classmethod
    def fetched(cls, shape: Shape, source: int | Array) -> Self:
        return cls(shape, Formula(Opcode.FETCH, (), source, period=math.prod(shape)))

    def reshape(self, *shape: Any) -> "Term":
        return Term(np.broadcast_to(False, self.shape).reshape(*shape).shape, self.formula)

    def clip(self, low: Any, high: Any, out: "Term") -> "Term":
        out.formula = self.formula
        limits = (Opcode.AT_LEAST, low, -np.inf), (Opcode.AT_MOST, high, np.inf)
        for opcode, bound, idle in limits:
            if bound is not None and bound != idle:
                if math.isnan(bound):
                    raise TypeError("the machine would ignore a bound of NaN")
                out.formula = combined(opcode, out, bound).formula
        return out

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), casting: str = ""
    ) -> "Term":
        if ufunc is np.square:
            ufunc, inputs = np.multiply, inputs * 2
        if ufunc not in OPCODES or method != "__call__":
            raise TypeError(f"the machine has no {ufunc.__name__}")
        result = combined(OPCODES[ufunc], *inputs)
        if not out:
            return result
        if not isinstance(out[0], Term) or out[0].shape != result.shape:
            raise TypeError("a term can only be written to another of its shape")
        out[0].formula = result.formula
        return out[0]

    def __array__(self, *_: object, **__: object) -> Array:
        raise TypeError("a term has no values")

    def __bool__(self) -> bool:
        raise TypeError("a term has no values")

    def spread(self, shape: Shape) -> Formula:
        """Only what is fetched can be broadcast, and only if the axes that it has are adjacent."""
        if self.size == math.prod(shape):
            return self.formula
        kept = [axis for axis in range(-self.ndim, 0) if self.shape[axis] > 1]
        run = math.prod(shape[kept[-1] :][1:]) if kept else 1
        adjacent = not kept or math.prod(shape[kept[0] :]) == self.size * run
        if self.formula.opcode != Opcode.FETCH or not adjacent:
            raise TypeError("the machine cannot broadcast this way")
        return replace(self.formula, run=run)


def combined(opcode: Opcode, *operands: Term | Array | float) -> Term:
    terms = [x if isinstance(x, Term) else _constant(x) for x in operands]
    shape = np.broadcast_shapes(*(term.shape for term in terms))
    return Term(shape, Formula(opcode, tuple(term.spread(shape) for term in terms)))


def _constant(value: Array | float) -> Term:
    if np.result_type(value, FLOAT32) != FLOAT32:
        raise TypeError("the machine computes in float32")
    return Term.fetched(np.shape(value), np.asarray(value, FLOAT32))


def output_for(*inputs: Array, dtype: DType | None = None) -> Array:
    """Room for a pointwise result, by default in the first input's type. For terms, a term."""
    if Term in map(type, inputs):
        return cast("Array", Term.fetched(np.broadcast_shapes(*(x.shape for x in inputs)), 0))
    return empty(np.broadcast(*inputs).shape, inputs[0].dtype if dtype is None else dtype)
