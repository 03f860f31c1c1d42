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

    layers: tuple[str, ...]
    shares: Array


class Scan(NamedTuple):
    """Where a call leaves the sums of one block of a float32 tensor."""

    name: str
    type: TensorType
    sums: Array


@dataclass(slots=True)
class Tape(Generic[R]):
    """A run leaves the `seconds` of each charge, and `records` of the unscanned tensors."""

    calls: list[Launch] = field(default_factory=list)
    charges: list[Charge] = field(default_factory=list)
    scans: list[Scan] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    records: dict[str, R] = field(default_factory=dict)

    def add(self, call: Launch, *layers: str, shares: Array = _ALL) -> None:
        if layers:
            call = functools.partial(_timed, call, self.seconds, len(self.seconds))
            self.charges.append(Charge(layers, shares[: len(layers)]))
            self.seconds.append(0.0)
        self.calls.append(call)


def _timed(call: Launch, seconds: list[float], place: int) -> None:
    start = kernel_clock()
    call()
    seconds[place] = kernel_clock() - start


class Readout(Generic[R]):
    """Reads the findings of a run off its tapes, which must come in block order."""

    def __init__(self, tapes: Sequence[Tape[R]], tap: StatisticsTap[R]) -> None:
        self._tapes, self._tap = tapes, tap
        self._tables = _tables(tapes)
        self._accounts = _Accounts.of([charge for tape in tapes for charge in tape.charges])

    def findings(self) -> Findings[R]:
        found = Findings.merged(Findings(tape.records) for tape in self._tapes if tape.records)
        for names, types, blocks, rows in self._tables:
            sums = functools.reduce(join_rows, np.concatenate(rows).reshape(blocks, -1, SUMS))
            records = map(self._tap.record, types, Statistics.of_rows(sums), [blocks] * len(names))
            found.records.update(zip(names, records, strict=True))
        found.seconds = self._accounts.by_layer([s for tape in self._tapes for s in tape.seconds])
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
    """`counts` has how many layers share each charge, and `payers` numbers them all."""

    layers: list[str]
    shares: list[Array]
    counts: Array
    payers: Array

    @classmethod
    def of(cls, charges: Sequence[Charge]) -> "_Accounts":
        numbers = dict[str, int]()
        payers = [numbers.setdefault(name, len(numbers)) for c in charges for name in c.layers]
        shares = [np.empty(0), *(charge.shares for charge in charges)]
        counts = np.array([len(charge.layers) for charge in charges], int)
        return cls([*numbers], shares, counts, np.array(payers, int))

    def by_layer(self, seconds: Sequence[float]) -> dict[str, float]:
        charged = np.repeat(seconds, self.counts) * np.concatenate(self.shares)
        return dict(zip(self.layers, np.bincount(self.payers, charged).tolist(), strict=True))
