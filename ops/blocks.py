"""Blocks of a tensor, and the ways to cut a tensor into them."""

import itertools
import math
from typing import NamedTuple, Self

from tensortap.ops.tensors import Shape

Span = tuple[int, int]


class Block(NamedTuple):
    """A box inside a tensor of shape `extent`: a half-open span on each axis."""

    spans: tuple[Span, ...]
    extent: Shape

    @classmethod
    def whole(cls, extent: Shape) -> Self:
        return cls(tuple((0, length) for length in extent), extent)

    @classmethod
    def of_run(cls, start: int, stop: int, extent: Shape) -> Self | None:
        """The box that is exactly this run of the flattened tensor, if there is one."""
        spans = []
        for axis in range(len(extent)):
            stride = math.prod(extent[axis + 1 :])
            spans.append((start // stride % extent[axis], (stop - 1) // stride % extent[axis] + 1))
        block = cls(tuple(spans), extent)
        return block if min(block.shape, default=1) > 0 and block.size == stop - start else None

    @property
    def shape(self) -> Shape:
        return tuple([stop - start for start, stop in self.spans])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def offset(self) -> int:
        """Where the block starts in the flattened tensor."""
        offset = 0
        for (start, _), length in zip(self.spans, self.extent, strict=True):
            offset = offset * length + start
        return offset

    @property
    def index(self) -> tuple[slice, ...]:  # type: ignore[override]
        return tuple(slice(*span) for span in self.spans)

    def cuts(self, *axes: int) -> bool:
        return any(self.spans[axis] != (0, self.extent[axis]) for axis in axes)

    def cuts_from(self, axis: int) -> bool:
        return self.cuts(*range(len(self.extent))[axis:])

    def along(self, axis: int, span: Span) -> Self:
        spans = list(self.spans)
        spans[axis] = span
        return type(self)(tuple(spans), self.extent)

    def contains(self, other: "Block") -> bool:
        return other.size == 0 or self.overlap(other) == other

    def overlap(self, other: "Block") -> "Block | None":
        spans = tuple(
            (max(mine[0], theirs[0]), min(mine[1], theirs[1]))
            for mine, theirs in zip(self.spans, other.spans, strict=True)
        )
        return Block(spans, self.extent) if all(start < stop for start, stop in spans) else None

    def index_in(self, outer: "Block") -> tuple[slice, ...]:
        """Where this block lies in an array that holds `outer`."""
        return tuple(
            slice(start - origin, stop - origin)
            for (start, stop), (origin, _) in zip(self.spans, outer.spans, strict=True)
        )


# A split gives the block length on each leading axis; later axes stay whole, so () cuts nothing.
# All lengths but the last are 1, which makes every block one run of the flattened tensor.
Split = tuple[int, ...]


def splits(shape: Shape, max_blocks: int) -> list[Split]:
    """The ways to cut `shape` into 2 to `max_blocks` contiguous blocks, finest first."""
    if 0 in shape:
        return []
    found: list[Split] = []
    for axis, length in enumerate(shape):
        parts = min(length, max_blocks // math.prod(shape[:axis]))
        if parts > 1:
            found.insert(0, (1,) * axis + (math.ceil(length / parts),))
    return found


def cut(shape: Shape, split: Split) -> list[Block]:
    """The blocks of a split, in flattened order."""
    leading = [
        [(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, split, strict=False)
    ]
    rest = Block.whole(shape).spans[len(split) :]
    return [Block(spans + rest, shape) for spans in itertools.product(*leading)]
