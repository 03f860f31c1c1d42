"""Traces pointwise kernels into formulas for the strip machine, so that none is written twice.

A kernel is called with a `Term` in place of each tensor, and the term records the NumPy calls that
it meets. Each instruction rounds as that call would, so a formula gives the kernel's own bits.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.formats.floats import FloatFormat
from tensortap.ops.formats.grids import Grid
from tensortap.ops.pointwise.instructions import Opcode
from tensortap.ops.tensors import FLOAT32, Array, DType, Shape

OPCODES: dict[np.ufunc, Opcode] = {
    np.add: Opcode.ADD,
    np.subtract: Opcode.SUBTRACT,
    np.multiply: Opcode.MULTIPLY,
    np.divide: Opcode.DIVIDE,
    np.sqrt: Opcode.SQRT,
    np.rint: Opcode.TO_INTEGER,
}
_ROUNDINGS = {"fp16": Opcode.TO_FP16, "bf16": Opcode.TO_BF16, "tf32": Opcode.TO_TF32}


class Untraceable(Exception):
    """The kernel does what the machine cannot, so it runs on arrays."""


@dataclass(frozen=True, slots=True, eq=False)
class Formula:
    """A FETCH repeats each of the `period` values of `source` so many times in a `run`.

    Its source is an input's number, an array, or a formula of weights that is worked out ahead.
    """

    opcode: Opcode
    operands: tuple["Formula", ...] = ()
    source: "int | Array | Formula" = 0
    run: int = 1
    period: int = 1


class Term(NDArrayOperatorsMixin):
    """Stands for a float32 array. A `constant` one depends on weights alone.

    `value` is a weight's own, by which a kernel may choose its formula.
    """

    dtype = FLOAT32

    def __init__(
        self, shape: Shape, formula: Formula, constant: bool = False, value: Array | None = None
    ) -> None:
        self.shape, self.ndim, self.size = shape, len(shape), math.prod(shape)
        self.formula, self.constant, self.value = formula, constant, value

    @classmethod
    def fetched(
        cls, shape: Shape, source: int | Array, constant: bool = False, value: Array | None = None
    ) -> Self:
        formula = Formula(Opcode.FETCH, (), source, period=math.prod(shape))
        return cls(shape, formula, constant, value)

    def reshape(self, *shape: Any) -> "Term":
        lengths = np.broadcast_to(False, self.shape).reshape(*shape).shape
        return Term(lengths, self.formula, self.constant)

    def astype(self, dtype: DType) -> Self:
        return self if dtype == FLOAT32 else self._refuse()

    def item(self) -> Any:
        return self._refuse() if self.value is None else self.value.item()

    def clip(self, low: Any, high: Any, out: "Term | None" = None) -> "Term":
        result = self
        for opcode, bound, idle in (
            (Opcode.CLIP_LOW, low, -np.inf),
            (Opcode.CLIP_HIGH, high, np.inf),
        ):
            if isinstance(bound, Term) or bound not in (None, idle):
                result = combined(opcode, result, bound)
        return result._written_to(out)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (None,), casting: str = ""
    ) -> "Term":
        if ufunc is np.square:
            ufunc, inputs = np.multiply, inputs * 2
        if ufunc not in OPCODES or method != "__call__":
            raise Untraceable(f"the machine has no {ufunc.__name__}")
        return combined(OPCODES[ufunc], *inputs)._written_to(*out)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Untraceable("a term has no values")

    __array__ = __bool__ = __getitem__ = _refuse

    def _written_to(self, out: object) -> "Term":
        if out is None:
            return self
        if not isinstance(out, Term) or out.shape != self.shape:
            raise Untraceable("a term can only be written to another of its shape")
        out.formula, out.constant = self.formula, self.constant
        return out

    def spread(self, shape: Shape) -> Formula:
        """Only what is fetched can be broadcast, and only if the axes that it has are adjacent."""
        formula = self.formula
        if self.size == math.prod(shape):
            return formula
        if self.constant and formula.opcode != Opcode.FETCH:
            formula = Formula(Opcode.FETCH, (), formula, period=self.size)
        kept = [axis for axis in range(-self.ndim, 0) if self.shape[axis] > 1]
        run = math.prod(shape[kept[-1] :][1:]) if kept else 1
        adjacent = not kept or math.prod(shape[kept[0] :]) == self.size * run
        if formula.opcode != Opcode.FETCH or not adjacent:
            raise Untraceable("the machine cannot broadcast this way")
        return replace(formula, run=run)


def combined(opcode: Opcode, *operands: Term | Array | float) -> Term:
    terms = [x if isinstance(x, Term) else _literal(x) for x in operands]
    shape = np.broadcast_shapes(*(term.shape for term in terms))
    formula = Formula(opcode, tuple(term.spread(shape) for term in terms))
    return Term(shape, formula, all(term.constant for term in terms))


def _literal(value: Array | float) -> Term:
    if np.result_type(value, FLOAT32) != FLOAT32:
        raise Untraceable("the machine computes in float32")
    return Term.fetched(np.shape(value), np.asarray(value, FLOAT32), constant=True)


def rounded(formula: Formula, block: Block, form: FloatFormat | Grid) -> Formula:
    term = Term(block.shape, formula)
    if isinstance(form, Grid):
        return cast("Term", form.rounded(cast("Array", term), block)).formula
    return combined(_ROUNDINGS[form.name], term, form.overflow).formula


def output_for(*inputs: Array, dtype: DType | None = None) -> Array:
    """Room for a pointwise result, by default in the first input's type. For terms, a term."""
    if Term in map(type, inputs):
        return cast("Array", Term.fetched(np.broadcast_shapes(*(x.shape for x in inputs)), 0))
    return empty(np.broadcast(*inputs).shape, inputs[0].dtype if dtype is None else dtype)
