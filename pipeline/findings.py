"""What a run finds out about tensors: taps, and the records that they give."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

from tensortap.ops.tensors import DType, TensorType
from tensortap.pipeline.pieces import Piece
from tensortap.pipeline.statistics import Statistics


class Record(Protocol):
    def merge(self, following: Self, /) -> Self: ...


R = TypeVar("R", bound=Record)

# Sees one block of a tensor while it is in cache, with the type that each precision stores it in.
# It must not change the values, and may be called again for the same block.
Tap = Callable[[Piece, tuple[DType, ...]], R]


@dataclass(frozen=True, slots=True)
class StatisticsTap(Generic[R]):
    """A tap that needs no more than these, which a chain can take without holding the tensor.

    `record` is given the tensor's type, the block's statistics, and whether its piece is final.
    """

    record: Callable[[TensorType, Statistics, bool], R]

    def __call__(self, piece: Piece, stored: tuple[DType, ...]) -> R:
        kind = TensorType(piece.block.extent, stored[0])
        return self.record(kind, Statistics.of(piece.lanes[0]), piece.final)


@dataclass(slots=True)
class Findings(Generic[R]):
    """A record for each tapped tensor, and the seconds that each layer's kernels took."""

    records: dict[str, R] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        """Merge the findings of tasks, which must come in block order."""
        total = cls()
        for part in parts:
            total.update(part)
        return total

    def update(self, following: Self) -> None:
        for name, record in following.records.items():
            self.add(name, record)
        for layer, seconds in following.seconds.items():
            self.add_seconds(layer, seconds)

    def add(self, name: str, record: R) -> None:
        earlier = self.records.get(name)
        self.records[name] = record if earlier is None else earlier.merge(record)

    def add_seconds(self, layer: str, seconds: float) -> None:
        self.seconds[layer] = self.seconds.get(layer, 0.0) + seconds
