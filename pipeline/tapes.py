"""A task as a flat list of calls on arrays that never move, and the findings that it leaves."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

import numpy as np

from tensortap.ops.compiled import kernel_clock
from tensortap.ops.launches import Launch
from tensortap.ops.loops.scan import SUMS, join_rows
from tensortap.ops.tensors import Array, TensorType
from tensortap.pipeline.findings import Findings, R, StatisticsTap
from tensortap.pipeline.statistics import Statistics

_ALL = np.ones(1)


class Charge(NamedTuple):
    """The `shares` of one call's time that go to each of the layers."""

    call: int
    layers: tuple[str, ...]
    shares: Array


class Scan(NamedTuple):
    """Where a call leaves the sums of one block of a float32 tensor."""

    name: str
    type: TensorType
    sums: Array


@dataclass(slots=True)
class Tape(Generic[R]):
    """A run leaves the `clock` as it stood around each call, and `records` of unscanned tensors."""

    calls: list[Launch] = field(default_factory=list)
    charges: list[Charge] = field(default_factory=list)
    scans: list[Scan] = field(default_factory=list)
    clock: list[float] = field(default_factory=list)
    records: dict[str, R] = field(default_factory=dict)

    def add(self, call: Launch, *layers: str, shares: Array = _ALL) -> None:
        if layers:
            self.charges.append(Charge(len(self.calls), layers, shares[: len(layers)]))
        self.calls.append(call)

    def run(self) -> None:
        self.clock = clock = [kernel_clock()]
        with np.errstate(all="ignore"):
            for call in self.calls:
                call()
                clock.append(kernel_clock())


class Readout(Generic[R]):
    """Reads the findings of a run off its tapes, which must come in block order."""

    def __init__(self, tapes: Sequence[Tape[R]], tap: StatisticsTap[R]) -> None:
        self._tapes, self._tap = tapes, tap
        self._tables, self._accounts = _tables(tapes), _Accounts.of(tapes)

    def findings(self) -> Findings[R]:
        found = Findings.merged(Findings(tape.records) for tape in self._tapes if tape.records)
        for names, types, blocks, rows in self._tables:
            sums = functools.reduce(join_rows, np.concatenate(rows).reshape(blocks, -1, SUMS))
            records = map(self._tap.record, types, Statistics.of_rows(sums), [blocks] * len(names))
            found.records.update(zip(names, records, strict=True))
        found.seconds = self._accounts.seconds([at for tape in self._tapes for at in tape.clock])
        return found


class _Table(NamedTuple):
    """Tensors with so many blocks. `rows` has the sums of all first blocks, then the second."""

    names: Sequence[str]
    types: Sequence[TensorType]
    blocks: int
    rows: list[Array]


def _tables(tapes: Sequence[Tape[R]]) -> list[_Table]:
    scans, alike = defaultdict[str, list[Scan]](list), defaultdict[int, list[list[Scan]]](list)
    for scan in (scan for tape in tapes for scan in tape.scans):
        scans[scan.name].append(scan)
    for blocks in scans.values():
        alike[len(blocks)].append(blocks)
    tables = []
    for count, tensors in alike.items():
        names, types, _ = zip(*(blocks[0] for blocks in tensors), strict=True)
        rows = [blocks[number].sums for number in range(count) for blocks in tensors]
        tables.append(_Table(names, types, count, rows))
    return tables


class _Accounts(NamedTuple):
    """For each value in `shares`, the numbers of its call and of its layer."""

    layers: list[str]
    shares: list[Array]
    calls: Array
    payers: Array

    @classmethod
    def of(cls, tapes: Sequence[Tape[R]]) -> "_Accounts":
        numbers, shares, calls, payers, start = dict[str, int](), [_ALL[:0]], [], [], 0
        for tape in tapes:
            for charge in tape.charges:
                shares.append(charge.shares)
                calls += [start + charge.call] * len(charge.layers)
                payers += [numbers.setdefault(layer, len(numbers)) for layer in charge.layers]
            start += len(tape.calls) + 1
        return cls([*numbers], shares, np.array(calls, int), np.array(payers, int))

    def seconds(self, clock: Sequence[float]) -> dict[str, float]:
        charged = np.diff(clock)[self.calls] * np.concatenate(self.shares)
        return dict(zip(self.layers, np.bincount(self.payers, charged).tolist(), strict=True))
