"""A task as a flat list of calls on arrays that never move, and the findings that it leaves."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple

import numpy as np

from tensortap.ops.launches import Divided, Launch
from tensortap.ops.loops.scan import SUMS, join_rows
from tensortap.ops.tensors import Array, TensorType
from tensortap.pipeline.findings import Findings, R, StatisticsTap
from tensortap.pipeline.statistics import Statistics

_ALL = np.ones(1)


class Call(NamedTuple):
    """The `shares` of its time go to each of the `layers`."""

    launch: Launch
    layers: tuple[str, ...]
    shares: Array


class Scan(NamedTuple):
    """Where a call leaves the sums of one block of a float32 tensor."""

    name: str
    type: TensorType
    sums: Array


@dataclass(slots=True)
class Tape(Generic[R]):
    """A run leaves `records` of the unscanned tensors."""

    calls: list[Call] = field(default_factory=list)
    scans: list[Scan] = field(default_factory=list)
    records: dict[str, R] = field(default_factory=dict)

    def add(self, launch: Launch, *layers: str, shares: Array = _ALL) -> None:
        self.calls.append(Call(launch, layers, shares[: len(layers)]))


def with_first_calls_pooled(stage: list[Tape[R]]) -> list[list[Tape[R]]]:
    """Where the tapes' first calls are quicker as one, that becomes a stage before the rest."""
    firsts = [tape.calls[0] for tape in stage if tape.calls]
    if len(firsts) < 2 or not isinstance(leader := firsts[0].launch, Divided):
        return [stage]
    if not (pooled := leader.pooled_with([call.launch for call in firsts[1:]])):
        return [stage]
    rest = [replace(tape, calls=tape.calls[1:]) for tape in stage]
    return [[Tape([firsts[0]._replace(launch=pooled)])], rest]


class Readout(Generic[R]):
    """Reads the records of a run off its tapes, which must come in block order."""

    def __init__(self, tapes: Sequence[Tape[R]], tap: StatisticsTap[R]) -> None:
        self._tapes, self._tap, self._tables = tapes, tap, _tables(tapes)

    def findings(self) -> Findings[R]:
        found = Findings.merged(Findings(tape.records) for tape in self._tapes if tape.records)
        for names, types, blocks, rows in self._tables:
            sums = functools.reduce(join_rows, np.concatenate(rows).reshape(blocks, -1, SUMS))
            records = map(self._tap.record, types, Statistics.of_rows(sums), [blocks] * len(names))
            found.records.update(zip(names, records, strict=True))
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
