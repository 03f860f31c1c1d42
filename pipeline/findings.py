"""What a run finds out about tensors: taps, and the records that they give."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from tensortap.ops.loops.scan import join_rows
from tensortap.ops.tensors import Array, DType, TensorType
from tensortap.pipeline.pieces import Piece
from tensortap.pipeline.statistics import Statistics


class Record(Protocol):
    def merge(self, following: Self, /) -> Self: ...


T = TypeVar("T")
R = TypeVar("R", bound=Record)

# Sees one block of a tensor while it is in cache, with the type that each precision stores it in.
# It must not change the values, and may be called again for the same block.
Tap = Callable[[Piece, tuple[DType, ...]], R]


@dataclass(frozen=True, slots=True)
class StatisticsTap(Generic[R]):
    """A tap that needs no more than these, which a chain can take without holding the tensor.

    `record` is given the tensor's type, the statistics, and how many final blocks they are of.
    """

    record: Callable[[TensorType, Statistics, int], R]

    def __call__(self, piece: Piece, stored: tuple[DType, ...]) -> R:
        kind = TensorType(piece.block.extent, stored[0])
        return self.record(kind, Statistics.of(piece.lanes[0]), int(piece.final))


class Legend(NamedTuple):
    """What a chain's table is of. Each tensor has a name, a type, a tap and a row of the sums."""

    tensors: tuple[tuple[str, TensorType, StatisticsTap[Any], int], ...]
    layers: tuple[str, ...]


class Table(NamedTuple):
    """A chain's findings. Blocks merge as tables, far quicker than as a record for each tensor."""

    legend: Legend
    sums: Array
    seconds: Array
    blocks: int = 1

    def merge(self, following: "Table") -> "Table":
        sums, blocks = join_rows(self.sums, following.sums), self.blocks + following.blocks
        return Table(self.legend, sums, self.seconds + following.seconds, blocks)


@dataclass(slots=True)
class Findings(Generic[R]):
    """A record for each tapped tensor, and the seconds that each layer's kernels took.

    A task leaves some of both in `tables`. Merged findings have none.
    """

    records: dict[str, R] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        """Merge the findings of tasks, which must come in block order."""
        total = cls()
        for _, alike in itertools.groupby(parts, lambda part: [t.legend for t in part.tables]):
            blocks = list(alike)
            for part in blocks:
                total.update(part)
            for tables in zip(*[part.tables for part in blocks], strict=True):
                total._add_table(functools.reduce(Table.merge, tables))
        return total

    def update(self, following: Self) -> None:
        _update(self.records, following.records, lambda a, b: a.merge(b))
        _update(self.seconds, following.seconds, operator.add)

    def _add_table(self, table: Table) -> None:
        found = [*map(Statistics.of_sums, table.sums.tolist())]
        for name, kind, tap, row in table.legend.tensors:
            self.add(name, tap.record(kind, found[row], table.blocks))
        for layer, seconds in zip(table.legend.layers, table.seconds.tolist(), strict=False):
            self.add_seconds(layer, seconds)

    def add(self, name: str, record: R) -> None:
        earlier = self.records.get(name)
        self.records[name] = record if earlier is None else earlier.merge(record)

    def add_seconds(self, layer: str, seconds: float) -> None:
        self.seconds[layer] = self.seconds.get(layer, 0.0) + seconds


def _update(total: dict[str, T], following: dict[str, T], merge: Callable[[T, T], T]) -> None:
    both = {key: merge(total[key], following[key]) for key in following.keys() & total.keys()}
    total |= following
    total |= both
