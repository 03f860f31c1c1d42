"""Assembles formulas into a routine of the strip machine."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from tensortap.ops.buffers import empty
from tensortap.ops.jit.compiled import readonly
from tensortap.ops.pointwise.formulas import Formula, Term, combined
from tensortap.ops.pointwise.instructions import FUNCTIONS, Opcode
from tensortap.ops.pointwise.strips import Instruction, Routine
from tensortap.ops.tensors import FLOAT32, Array

_ROUNDINGS = (Opcode.TO_FP16, Opcode.TO_BF16, Opcode.TO_INTEGER)


class Result(NamedTuple):
    """With a `reference`, which an earlier result computes, its deviation from that is taken."""

    formula: Formula
    scanned: bool = False
    stored: bool = True
    reference: Formula | None = None


# The formulas that a row of sums is of: one for a scan, and two for a comparison.
Rows = dict[tuple[Formula, ...], int]


def assemble(results: Sequence[Result], size: int) -> tuple[Routine, Rows]:
    """The stored results are the routine's outputs.

    Each result has an account, and one more takes the time of
    rounding and scanning.
    """
    assembler = _Assembler(size, overhead=len(results))
    for account, result in enumerate(results):
        assembler.add(account, result)
    return assembler.routine(), assembler.rows


def applied(formula: Formula, arguments: Sequence[Formula | None]) -> Formula:
    """A traced kernel with `arguments` in place of its inputs, and its weights worked out."""
    done: dict[Formula, Formula] = {}

    def visit(part: Formula) -> Formula:
        if part not in done:
            done[part] = fetch(part) if part.opcode == Opcode.FETCH else compute(part)
        return done[part]

    def compute(part: Formula) -> Formula:
        return Formula(part.opcode, tuple(map(visit, part.operands)))

    def fetch(part: Formula) -> Formula:
        if isinstance(part.source, Formula):
            return replace(part, source=_evaluated(visit(part.source), part.period))
        given = arguments[part.source] if isinstance(part.source, int) else part
        assert given is not None
        return given if given.run == part.run else replace(given, run=part.run)

    return visit(formula)


def on_machine(opcode: Opcode, x: Array) -> Array:
    """A function that only the machine has, of a float32 array or a term."""
    if isinstance(x, Term):
        return cast("Array", combined(opcode, x))
    formula = Formula(opcode, (Term.fetched(x.shape, 0).formula,))
    return _evaluated(formula, x.size, x).reshape(x.shape)


def sums_of(x: Array) -> Array:
    """The row of a float32 array that is not empty."""
    return np.asarray(_scanning(x.size).run([x], [])[0][0])


@functools.lru_cache(256)
def _scanning(size: int) -> Routine:
    return assemble([Result(Term.fetched((size,), 0).formula, True, False)], size)[0]


def _evaluated(formula: Formula, size: int, *inputs: Array) -> Array:
    out = empty((size,), FLOAT32)
    if size:
        assemble([Result(formula)], size)[0].run(inputs, [out])
    return out


class _Line(NamedTuple):
    """An instruction that has no registers yet."""

    instruction: Instruction
    reads: tuple[Formula, ...]
    writes: Formula | None = None


class _Assembler:
    def __init__(self, size: int, overhead: int) -> None:
        self.size, self.overhead = size, overhead
        self.lines: list[_Line] = []
        self.constants = [np.empty(0, FLOAT32)]
        self.inputs: dict[int, int] = {}  # their sizes
        self.done, self.rows, self.outputs = set[Formula](), Rows(), 0

    def add(self, account: int, result: Result) -> None:
        formula = result.formula
        self._compute(formula, account)
        if result.scanned:
            self._sum(Opcode.SCAN, formula)
        if result.reference:
            self._sum(Opcode.COMPARE, result.reference, formula)
        if result.stored:
            self.lines.append(_Line(Instruction(Opcode.STORE, account, self.outputs), (formula,)))
            self.outputs += 1

    def _sum(self, opcode: Opcode, *formulas: Formula) -> None:
        if formulas not in self.rows:  # a reshape shares its source's row
            row = self.rows[formulas] = len(self.rows)
            self.lines.append(_Line(Instruction(opcode, self.overhead, row), formulas))

    def _compute(self, formula: Formula, account: int) -> None:
        if formula in self.done:
            return
        self.done.add(formula)
        for operand in formula.operands:
            self._compute(operand, account)
        if formula.opcode == Opcode.FETCH:
            place = self._place(formula)
            instruction = Instruction(Opcode.FETCH, account, 0, *place, formula.run, formula.period)
        else:
            rounds = formula.opcode in _ROUNDINGS
            instruction = Instruction(formula.opcode, self.overhead if rounds else account)
        self.lines.append(_Line(instruction, formula.operands, formula))

    def _place(self, fetch: Formula) -> tuple[int, int]:
        """The number of an array, and an offset in it."""
        if isinstance(fetch.source, int):
            self.inputs[fetch.source] = fetch.period
            return 1 + fetch.source, 0
        self.constants.append(cast("Array", fetch.source).ravel())
        return 0, sum(constant.size for constant in self.constants[:-1])

    def routine(self) -> Routine:
        """Give each formula a register, from the line that writes it to the last that reads it."""
        last_use = {read: at for at, line in enumerate(self.lines) for read in line.reads}
        registers, free, count = dict[Formula, int](), list[int](), 0
        first_output, instructions = 2 + max(self.inputs, default=-1), []
        outputs = range(first_output, first_output + self.outputs)
        streams = [1 + at for at, size in self.inputs.items() if size == self.size] + [*outputs]
        for at, (instruction, reads, writes) in enumerate(self.lines):
            if reads:
                instruction = instruction._replace(a=registers[reads[0]], b=registers[reads[-1]])
            if writes:
                registers[writes] = free.pop() if free else count
                count = max(count, registers[writes] + 1)
                instruction = instruction._replace(target=registers[writes])
            if instruction.opcode == Opcode.SCAN:
                stream = streams[instruction.target % len(streams)] if streams else 0
                instruction = instruction._replace(b=stream)
            if instruction.opcode == Opcode.STORE:
                instruction = instruction._replace(target=outputs[instruction.target])
            if function := FUNCTIONS.get(instruction.opcode):
                instruction = instruction._replace(function=function.address())
            instructions.append(instruction)
            free += [registers[read] for read in dict.fromkeys(reads) if last_use[read] == at]
        table = np.array(instructions, np.int64)
        constants = readonly(np.concatenate(self.constants))
        sizes = {1 + at: size for at, size in self.inputs.items()}
        sizes |= dict.fromkeys(outputs, self.size)
        return Routine(table, constants, sizes, self.size, count, len(self.rows), self.overhead + 1)
