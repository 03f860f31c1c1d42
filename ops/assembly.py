"""Assembles formulas into a routine of the strip machine."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from tensortap.ops.buffers import empty
from tensortap.ops.compiled import readonly
from tensortap.ops.formulas import Formula, Term, combined
from tensortap.ops.strips import MOST_INPUTS, Instruction, Opcode, Routine
from tensortap.ops.tensors import FLOAT32, Array

_ROUNDINGS = (Opcode.TO_FP16, Opcode.TO_BF16)


class Result(NamedTuple):
    formula: Formula
    scanned: bool = False
    stored: bool = True


def assemble(results: Sequence[Result], size: int) -> tuple[Routine, dict[Formula, int]]:
    """The routine, and the row of sums of each scanned formula.

    The stored results are its outputs. Each result has an account, and one more takes the time of
    rounding and scanning.
    """
    assembler = _Assembler(size, overhead=len(results))
    for account, result in enumerate(results):
        assembler.add(account, result)
    return assembler.routine(), assembler.rows


def on_machine(opcode: Opcode, x: Array) -> Array:
    """A function that only the machine has, of a float32 array or a term."""
    if isinstance(x, Term):
        return cast("Array", combined(opcode, x))
    out = empty(x.shape, FLOAT32)
    if x.size:
        result = Result(Formula(opcode, (Term.fetched(x.shape, 0).formula,)))
        routine, _ = assemble([result], x.size)
        routine.run([x], [out])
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
        self.done, self.rows, self.outputs = set[Formula](), dict[Formula, int](), 0

    def add(self, account: int, result: Result) -> None:
        formula = result.formula
        self._compute(formula, account)
        if result.scanned and formula not in self.rows:  # a reshape shares its source's row
            row = self.rows[formula] = len(self.rows)
            self.lines.append(_Line(Instruction(Opcode.SCAN, self.overhead, row), (formula,)))
        if result.stored:
            self.lines.append(_Line(Instruction(Opcode.STORE, account, self.outputs), (formula,)))
            self.outputs += 1

    def _compute(self, formula: Formula, account: int) -> None:
        if formula in self.done:
            return
        self.done.add(formula)
        for operand in formula.operands:
            self._compute(operand, account)
        if formula.opcode == Opcode.FETCH:
            place = self._place(formula.source)
            instruction = Instruction(Opcode.FETCH, account, 0, *place, formula.run, formula.period)
        else:
            rounds = formula.opcode in _ROUNDINGS
            instruction = Instruction(formula.opcode, self.overhead if rounds else account)
        self.lines.append(_Line(instruction, formula.operands, formula))

    def _place(self, source: int | Array) -> tuple[int, int]:
        """The number of an array, and an offset in it."""
        if isinstance(source, int):
            return 1 + source, 0
        self.constants.append(source.ravel())
        return 0, sum(constant.size for constant in self.constants[:-1])

    def routine(self) -> Routine:
        """Give each formula a register, from the line that writes it to the last that reads it."""
        last_use = {read: at for at, line in enumerate(self.lines) for read in line.reads}
        registers, free, count = dict[Formula, int](), list[int](), 0
        streams, instructions = self._streams(), []
        for at, (instruction, reads, writes) in enumerate(self.lines):
            if reads:
                instruction = instruction._replace(a=registers[reads[0]], b=registers[reads[-1]])
            if writes:
                registers[writes] = free.pop() if free else count
                count = max(count, registers[writes] + 1)
                instruction = instruction._replace(target=registers[writes])
            if instruction.opcode == Opcode.SCAN:
                instruction = instruction._replace(b=next(streams, 1))
            instructions.append(instruction)
            free += [registers[read] for read in dict.fromkeys(reads) if last_use[read] == at]
        table = np.array(instructions, np.int64)
        constants = readonly(np.concatenate(self.constants))
        return Routine(table, constants, self.size, count, len(self.rows), self.overhead + 1)

    def _streams(self) -> Iterator[int]:
        """The arrays that are read or written from end to end."""
        fetches = (line.instruction for line in self.lines if not line.reads)
        yield from (fetch.a for fetch in fetches if fetch.a and fetch.period == self.size)
        yield from range(1 + MOST_INPUTS, 1 + MOST_INPUTS + self.outputs)
