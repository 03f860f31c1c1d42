"""A small machine that runs pointwise float32 instructions over a tensor, one strip at a time.

Its registers are strips, which stay in the first-level cache. So a chain of layers is computed,
rounded and scanned in one pass over memory, and in one call that needs no GIL.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortap.ops.buffers import contiguous
from tensortap.ops.jit.compiled import compiled, inlined
from tensortap.ops.jit.runs import copy_run
from tensortap.ops.jit.scan import STRIP, SUMS
from tensortap.ops.jit.scratch import aligned, room_for
from tensortap.ops.jit.vectors import (
    CACHE_LINE,
    PAIR,
    Pointer,
    address,
    call_at,
    filled,
    pointer,
    store,
    ticks,
)
from tensortap.ops.pointwise.instructions import Opcode
from tensortap.ops.tensors import FLOAT32, Array

_PITCH = STRIP + 5 * CACHE_LINE  # room for overrun, and registers start in different cache sets
_TIMED_STRIPS = 8  # one in so many


class Instruction(NamedTuple):
    """Most compute the register `target` from the registers `a` and `b`. Time goes to `account`.

    Array 0 is the constants, then come the inputs and the outputs. FETCH: value i is
    `arrays[a][b + i // run % period]`. STORE writes the register `a` to the array `target`. SCAN
    adds the register `a` to the row `target` of the sums, and meanwhile prefetches the array `b`.
    COMPARE adds to that row the deviation of the register `b` from `a`. All but the first two are
    done by the `function` at an address of this process.
    """

    opcode: Opcode
    account: int
    target: int = 0
    a: int = 0
    b: int = 0
    run: int = 0
    period: int = 0
    function: int = 0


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
        """Returns the rows of sums, and each account's share of the time."""
        arrays = [self.constants, *map(contiguous, inputs), *outputs]
        # Pointers check nothing, and a model can be wrong about a shape.
        if any(arrays[number].size != size for number, size in self.sizes.items()):
            raise ValueError("a tensor does not have the size that was planned for it")
        # As addresses, since Numba would compile the loop again for each count of arrays.
        places = np.array([x.ctypes.data for x in arrays], np.int64)
        sums, spent = np.zeros((self.scans, SUMS)), np.zeros(self.accounts)
        # One more register than there are masks is the scans' scratch.
        masks, room = np.empty(self.registers, np.int64), (self.registers + 1) * _PITCH
        _run(self.instructions, self.size, places, room_for(room, FLOAT32), masks, sums, spent)
        return sums, spent / spent.sum()


@compiled
def _run(
    instructions: Array,
    size: int,
    places: Array,
    room: Array,
    masks: Array,
    sums: Array,
    spent: Array,
) -> None:
    registers = aligned(room)
    rises = address(registers, len(masks) * _PITCH)
    for start in range(0, size, STRIP):
        count, timed = min(STRIP, size - start), start % (_TIMED_STRIPS * STRIP) == 0
        for at in range(len(instructions)):
            row = address(instructions, at * instructions.shape[1])
            opcode, account, target, a, b = row[0], row[1], row[2], row[3], row[4]
            x, y = address(registers, a * _PITCH), address(registers, b * _PITCH)
            out, found = address(registers, target * _PITCH), address(sums, target * SUMS)
            began = ticks() if timed else 0
            if opcode == Opcode.FETCH:
                source = address(pointer(places[a], x), b)
                masks[target] = _fetch(source, row[5], row[6], start, count, out)
            elif opcode == Opcode.STORE:
                copy_run(x, 1, count, address(pointer(places[target], x), start))
            elif opcode == Opcode.SCAN:
                upcoming = address(pointer(places[b], x), start + STRIP)
                call_at(row[7], (x, rises, upcoming, found, count, start, size))
            elif opcode == Opcode.COMPARE:
                call_at(row[7], (x, y, found, count))
            else:
                call_at(row[7], (x, y, out, count, masks[a], masks[b]))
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
