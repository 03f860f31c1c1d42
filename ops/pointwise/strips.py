"""A small machine that runs pointwise float32 instructions over a tensor, one strip at a time.

Its registers are strips, which stay in the first-level cache. So a chain of layers is computed,
rounded and scanned in one pass over memory, and in one call that needs no GIL.
"""

import operator
from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from tensortap.ops.buffers import contiguous
from tensortap.ops.jit import scalars
from tensortap.ops.jit.compiled import called, compiled, inlined
from tensortap.ops.jit.runs import copy_run
from tensortap.ops.jit.scan import STRIP, SUMS, finish, scan_strip
from tensortap.ops.jit.scratch import aligned_empty
from tensortap.ops.jit.vectors import (
    CACHE_LINE,
    CONVERTS_FP16,
    PAIR,
    Pointer,
    address,
    filled,
    greater,
    lesser,
    load,
    pointer,
    store,
    through_fp16,
    ticks,
)
from tensortap.ops.tensors import FLOAT32, Array

_PITCH = STRIP + 5 * CACHE_LINE  # room for overrun, and registers start in different cache sets
_TIMED_STRIPS = 8  # one in so many


class Opcode(IntEnum):
    FETCH = auto()
    STORE = auto()
    SCAN = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    CLIP_LOW = auto()
    CLIP_HIGH = auto()
    SQRT = auto()
    ERF = auto()
    SIGMOID = auto()
    TO_FP16 = auto()
    TO_BF16 = auto()
    TO_TF32 = auto()
    TO_INTEGER = auto()


class Instruction(NamedTuple):
    """Most compute the register `target` from the registers `a` and `b`. Time goes to `account`.

    Array 0 is the constants, then come the inputs and the outputs. FETCH: value i is
    `arrays[a][b + i // run % period]`. STORE writes the register `a` to the array `target`. SCAN
    adds the register `a` to the row `target` of the sums, and meanwhile prefetches the array `b`.
    """

    opcode: Opcode
    account: int
    target: int = 0
    a: int = 0
    b: int = 0
    run: int = 0
    period: int = 0


class Routine(NamedTuple):
    """`sizes` are those that its arrays must have, by their numbers."""

    instructions: Array
    constants: Array
    sizes: dict[int, int]
    size: int
    registers: int
    scans: int
    accounts: int

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> tuple[Array, Array]:
        """Returns a row of sums for each scan, and each account's share of the time."""
        arrays = [self.constants, *map(contiguous, inputs), *outputs]
        # Pointers check nothing, and a model can be wrong about a shape.
        if any(arrays[number].size != size for number, size in self.sizes.items()):
            raise ValueError("a tensor does not have the size that was planned for it")
        # As addresses, since Numba would compile the loop again for each count of arrays.
        places = np.array([x.ctypes.data for x in arrays], np.int64)
        sums, spent = np.empty((self.scans, SUMS)), np.zeros(self.accounts)
        _run(self.instructions, self.size, places, self.registers, sums, spent)
        return sums, spent / spent.sum()


@compiled
def _run(
    instructions: Array, size: int, places: Array, register_count: int, sums: Array, spent: Array
) -> None:
    # A register whose strip is one value throughout holds one vector of it, and has the mask 0.
    masks = np.zeros(register_count, np.int64)
    registers = aligned_empty((register_count + 1) * _PITCH, FLOAT32)
    _run_strips(instructions, places, registers, masks, size, address(sums, 0), address(spent, 0))
    for row in range(len(sums)):
        finish(address(sums, row * SUMS), size)


@called
def _run_strips(
    instructions: Array,
    places: Array,
    registers: Array,
    masks: Array,
    size: int,
    sums: Pointer,
    spent: Pointer,
) -> None:
    """One more register than there are masks is the scans' scratch."""
    rises = address(registers, len(masks) * _PITCH)
    for start in range(0, size, STRIP):
        count, timed = min(STRIP, size - start), start % (_TIMED_STRIPS * STRIP) == 0
        for at in range(len(instructions)):
            row = address(instructions, at * instructions.shape[1])
            opcode, account, target, a, b = row[0], row[1], row[2], row[3], row[4]
            began, x = ticks() if timed else 0, address(registers, a * _PITCH)
            if opcode == Opcode.FETCH:
                source, out = address(pointer(places[a], x), b), address(registers, target * _PITCH)
                masks[target] = _fetch(source, row[5], row[6], start, count, out)
            elif opcode == Opcode.STORE:
                copy_run(x, 1, count, address(pointer(places[target], x), start))
            elif opcode == Opcode.SCAN:
                upcoming = address(pointer(places[b], x), start + STRIP)
                found = address(sums, target * SUMS)
                scan_strip(x, count, start == 0, True, rises, found, upcoming)
            else:
                y, out = address(registers, b * _PITCH), address(registers, target * _PITCH)
                _compute(opcode, (x, masks[a], y, masks[b], count, out))
                masks[target] = -1
            if timed:
                spent[account] += max(ticks() - began, 1)


@inlined
def _fetch(source: Pointer, run: int, period: int, start: int, count: int, out: Pointer) -> int:
    """Returns the register's mask."""
    if period == 1:
        store(out, 0, filled(source[0], PAIR))
        return 0
    passed, into_run = divmod(start, run)
    index, done = passed % period, 0
    if run == 1:
        while done < count:
            length = min(period - index, count - done)
            copy_run(address(source, index), 1, length, address(out, done))
            index, done = 0, done + length
        return -1
    if run - into_run >= count:
        store(out, 0, filled(source[index], PAIR))
        return 0
    while done < count:
        stop = min(done + run - into_run, count)
        for i in range(done, stop, PAIR):
            store(out, i, filled(source[index], PAIR))
        index, into_run, done = index + 1 if index + 1 < period else 0, 0, stop
    return -1


_Operands = tuple[Pointer, int, Pointer, int, int, Pointer]  # two with their masks; count; result


@inlined
def _compute(opcode: int, operands: _Operands) -> None:
    """Only arithmetic can meet a uniform first operand, since only it broadcasts."""
    x, _, y, _, count, out = operands
    if opcode == Opcode.ADD:
        _in_vectors(operator.add, operands)
    elif opcode == Opcode.SUBTRACT:
        _in_vectors(operator.sub, operands)
    elif opcode == Opcode.MULTIPLY:
        _in_vectors(operator.mul, operands)
    elif opcode == Opcode.DIVIDE:
        _in_vectors(operator.truediv, operands)
    elif (opcode == Opcode.CLIP_LOW or opcode == Opcode.CLIP_HIGH) and np.isnan(y[0]):
        for i in range(0, count, PAIR):
            store(out, i, filled(y[0], PAIR))
    elif opcode == Opcode.CLIP_LOW:
        bound = y[0]
        for i in range(0, count, PAIR):
            store(out, i, greater(bound, load(x, i, PAIR)))
    elif opcode == Opcode.CLIP_HIGH:
        bound = y[0]
        for i in range(0, count, PAIR):
            store(out, i, lesser(bound, load(x, i, PAIR)))
    elif opcode == Opcode.SQRT:
        for i in range(count):
            out[i] = np.sqrt(x[i])
    elif opcode == Opcode.TO_TF32:
        for i in range(count):
            out[i] = scalars.to_tf32(x[i])
    elif opcode == Opcode.TO_INTEGER:
        for i in range(count):
            out[i] = np.rint(x[i])
    elif opcode == Opcode.ERF:
        for i in range(count):
            out[i] = scalars.erf(x[i])
    elif opcode == Opcode.SIGMOID:
        for i in range(count):
            out[i] = scalars.sigmoid(x[i])
    elif opcode == Opcode.TO_FP16 and CONVERTS_FP16:
        overflow = y[0]
        for i in range(0, count, PAIR):
            store(out, i, through_fp16(lesser(overflow, greater(-overflow, load(x, i, PAIR)))))
    elif opcode == Opcode.TO_FP16:
        overflow = y[0]
        for i in range(count):
            out[i] = scalars.to_fp16(x[i], overflow)
    else:
        overflow = y[0]
        for i in range(count):
            out[i] = scalars.to_bf16(x[i], overflow)


@inlined
def _in_vectors(combine: Callable[..., Any], operands: _Operands) -> None:
    x, x_mask, y, y_mask, count, out = operands
    for i in range(0, count, PAIR):
        store(out, i, combine(load(x, i & x_mask, PAIR), load(y, i & y_mask, PAIR)))
