"""Taps, which watch tensors, and the mergeable records that they give."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from tensortap.ops.arithmetic.peaks import Peaks
from tensortap.ops.tensors import DType, TensorType
from tensortap.pipeline.runtime.block_values import BlockValues
from tensortap.pipeline.stats.deviation import Deviation
from tensortap.pipeline.stats.statistics import Statistics


class Record(Protocol):
    def merge(self, following: Self, /) -> Self: ...


R = TypeVar("R", bound=Record)

_OTHER_SHAPE = Deviation(size=1, nan=1)  # rounding changed a shape, so no value can be trusted

# Sees one block of a tensor while it is in cache, with the type that each precision stores it in.
# It must not change the values, and may be called again for the same block.
Tap = Callable[[BlockValues, tuple[DType, ...]], R]


@dataclass(frozen=True, slots=True)
class StatisticsTap(Generic[R]):
    """A tap that needs no more than these, which a chain can take without holding the tensor.

    `record` is given the tensor's type, the statistics, and how many final blocks they are of.
    """

    record: Callable[[TensorType, Statistics, int], R]

    def __call__(self, seen: BlockValues, stored: tuple[DType, ...]) -> R:
        kind = TensorType(seen.block.extent, stored[0])
        return self.record(kind, Statistics.of(seen.values[0]), int(seen.final))


@dataclass(frozen=True, slots=True)
class DeviationTap(Generic[R]):
    """Likewise: the last precision's type and statistics, and its deviation from the first."""

    record: Callable[[TensorType, Statistics, Deviation], R]

    def __call__(self, seen: BlockValues, stored: tuple[DType, ...]) -> R:
        reference, values = seen.values[0], seen.values[-1]
        alike = reference.shape == values.shape
        deviation = Deviation.of(reference, values) if alike else _OTHER_SHAPE
        kind = TensorType(seen.block.extent, stored[-1])
        return self.record(kind, Statistics.of(values), deviation)


class Inside(NamedTuple):
    """What a layer's kernels reach on the way, and how far a device's arithmetic takes them off."""

    peaks: Peaks = Peaks()
    error: Deviation = Deviation()

    def merge(self, following: "Inside") -> "Inside":
        return Inside(self.peaks.merge(following.peaks), self.error.merge(following.error))


@dataclass(slots=True)
class Records(Generic[R]):
    """A record for each tapped tensor, and the seconds that each layer's kernels took.

    A local precision also looks `inside` each layer.
    """

    tensors: dict[str, R] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    inside: dict[str, Inside] = field(default_factory=dict)

    def update(self, following: Self) -> None:
        """Blocks must come in their order."""
        for name, record in following.tensors.items():
            self.add(name, record)
        for layer, seconds in following.seconds.items():
            self.add_seconds(layer, seconds)
        for layer, seen in following.inside.items():
            self.add_inside(layer, seen)

    def add_inside(self, layer: str, seen: Inside) -> None:
        self.inside[layer] = self.inside.get(layer, Inside()).merge(seen)

    def add(self, name: str, record: R) -> None:
        earlier = self.tensors.get(name)
        self.tensors[name] = record if earlier is None else earlier.merge(record)

    def add_seconds(self, layer: str, seconds: float) -> None:
        self.seconds[layer] = self.seconds.get(layer, 0.0) + seconds
