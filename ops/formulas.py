"""Turns pointwise kernels into routines for the strip machine, so that none is written twice.

A kernel is called with a `Term` in place of each tensor, and the term records the NumPy calls that
it meets. Each instruction rounds as that call would, so a routine gives the kernel's own bits. What
the machine cannot do raises a TypeError, and the kernel is then run on arrays as usual.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tensortap.ops.buffers import empty
from tensortap.ops.compiled import readonly
from tensortap.ops.strips import MOST_INPUTS, Instruction, Opcode, Routine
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
        self.shape, self.ndim, self.size, self.formula = (
            shape,
            len(shape),
            math.prod(shape),
            formula,
        )

    @classmethod
    def fetched(cls, shape: Shape, source: int | Array) -> Self:
        return cls(shape, Formula(Opcode.FETCH, (), source, period=math.prod(shape)))

    def reshape(self, *shape: Any) -> "Term":
        return Term(np.broadcast_to(False, self.shape).reshape(*shape).shape, self.formula)

    def clip(self, low: Any, high: Any, out: "Term") -> "Term":
        out.formula = self.formula
        for opcode, bound, idle in (
            (Opcode.AT_LEAST, low, -np.inf),
            (Opcode.AT_MOST, high, np.inf),
        ):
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


def on_machine(opcode: Opcode, x: Array) -> Array:
    """A function that only the machine has, of a float32 array or a term."""
    if isinstance(x, Term):
        return cast("Array", combined(opcode, x))
    out = empty(x.shape, FLOAT32)
    if x.size:
        formula = Formula(opcode, (Term.fetched(x.shape, 0).formula,))
        assemble([Result(formula, scanned=False, stored=True)], x.size)[0].run([x], [out])
    return out


class Result(NamedTuple):
    formula: Formula
    scanned: bool
    stored: bool


def assemble(results: Sequence[Result], size: int) -> tuple[Routine, dict[Formula, int]]:
    """The routine, and the row of sums of each scanned formula.

    The stored results are its outputs. Each result has an account, and one more takes the time of
    rounding and scanning.
    """
    assembler = _Assembler(results, size)
    for account, result in enumerate(results):
        assembler.add(account, result)
    return assembler.routine(), assembler.rows


class _Assembler:
    def __init__(self, results: Sequence[Result], size: int) -> None:
        self.size, self.overhead = size, len(results)
        self.steps: list[tuple[Instruction, Formula | None, tuple[Formula, ...]]] = []
        self.constants: list[Array] = []
        self.done, self.rows, self.outputs = set[Formula](), dict[Formula, int](), 0

    def add(self, account: int, result: Result) -> None:
        formula = result.formula
        self._compute(formula, account)
        if result.scanned and formula not in self.rows:  # a reshape shares its source's row
            row = self.rows[formula] = len(self.rows)
            self.steps.append((Instruction(Opcode.SCAN, self.overhead, row, 0), None, (formula,)))
        if result.stored:
            self.steps.append(
                (Instruction(Opcode.STORE, account, self.outputs, 0), None, (formula,))
            )
            self.outputs += 1

    def _compute(self, formula: Formula, account: int) -> None:
        if formula in self.done:
            return
        self.done.add(formula)
        for operand in formula.operands:
            self._compute(operand, account)
        array = offset = 0
        if isinstance(formula.source, int):
            array = 1 + formula.source
        else:
            offset = sum(constant.size for constant in self.constants)
            self.constants.append(formula.source.ravel())
        rounds = formula.opcode in (Opcode.TO_FP16, Opcode.TO_BF16)
        account = self.overhead if rounds else account
        fields = array, offset, formula.run, formula.period
        self.steps.append(
            (Instruction(formula.opcode, account, 0, *fields), formula, formula.operands)
        )

    def routine(self) -> Routine:
        """Give each formula a register, from the step that writes it to the last that reads it."""
        last_use = {read: at for at, (_, _, reads) in enumerate(self.steps) for read in reads}
        registers, free, count = dict[Formula, int](), list[int](), 0
        streams, instructions = self._streams(), []
        for at, (instruction, written, reads) in enumerate(self.steps):
            fields: dict[str, Any] = dict(
                zip("ab", (registers[read] for read in reads), strict=False)
            )
            if written:
                fields["target"] = registers[written] = free.pop() if free else count
                count = max(count, registers[written] + 1)
            if instruction.opcode == Opcode.SCAN:
                fields["b"] = next(streams, 1)
            elif len(reads) == 1:
                fields["b"] = fields["a"]
            instructions.append(instruction._replace(**fields))
            free += [registers[read] for read in dict.fromkeys(reads) if last_use[read] == at]
        constants = readonly(np.concatenate([np.empty(0, FLOAT32), *self.constants]))
        table = np.array(instructions, np.int64)
        return Routine(table, constants, self.size, count, len(self.rows), self.overhead + 1)

    def _streams(self) -> Iterator[int]:
        """The arrays that are read or written from end to end."""
        fetches = (step for step, _, _ in self.steps if step.opcode == Opcode.FETCH)
        yield from (step.a for step in fetches if step.a and step.period == self.size)
        yield from range(1 + MOST_INPUTS, 1 + MOST_INPUTS + self.outputs)
