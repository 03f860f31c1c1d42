"""Runs one vision operator over arrays of any size, as a Dask task for each block of its output.

Blocks here are boxes on a regular grid, which a Zarr output takes as its chunks.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from tensortap.ops.blocks import Block, cut
from tensortap.ops.kernels.rules import Needs
from tensortap.ops.tensors import Array, Shape, TensorType
from tensortap.ops.vision.operators import VISION_OPS
from tensortap.pipeline.dispatch.binding import as_outputs
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.engine.lowering import Shared, TaskGraph
from tensortap.pipeline.errors import UserError, dims
from tensortap.pipeline.ir.sources import Source

MAX_BYTES_AT_ONCE = 1 << 30
_BLOCK_BYTES = 32 << 20  # of a block and what it reads, together
_MAX_BLOCKS = 100_000
_TASKS_PER_THREAD = 4  # in one graph, whose results are held together

Writer = Callable[[Block, Array], None]
Writers = Sequence[Writer | None]


@dataclass(frozen=True, slots=True)
class Operation:
    """A checked call. An input's `grains` entry is the smallest box that can be read from it."""

    op: str
    attributes: Mapping[str, Any]
    inputs: tuple[TensorType, ...]
    grains: tuple[Shape, ...]
    output: TensorType

    def needs(self, block: Block) -> Needs | None:
        return VISION_OPS[self.op].blocks(block, *self.inputs, **self.attributes)

    def blocks(self, limit: int | None) -> list[Block]:
        """Halve the block until it is small or, given `limit`, while the count stays within it."""
        shape = self.output.shape
        while limit or self._bytes(self._first(shape)) > _BLOCK_BYTES:
            halves = [x for x in self._halves(shape) if not limit or self._count(x) <= limit]
            if not halves:
                break
            shape = min(halves, key=self._waste)
        about = f"{self.op} would give {dims(self.output.shape)}"
        if self._count(shape) > _MAX_BLOCKS:
            raise UserError(f"{about}, which takes more than the limit of {_MAX_BLOCKS:,} blocks.")
        blocks = cut(self.output.shape, shape)
        if max(map(self._bytes, blocks)) > MAX_BYTES_AT_ONCE:
            raise UserError(
                f"{about}, and one block of that needs more than the limit of "
                f"{MAX_BYTES_AT_ONCE >> 30} GiB.{' Raise or drop --blocks.' if limit else ''}"
            )
        return blocks

    def _first(self, shape: Shape) -> Block:
        return Block(Block.whole(shape).spans, self.output.shape)

    def _count(self, shape: Shape) -> int:
        return math.prod(map(_parts, self.output.shape, shape))

    def _halves(self, shape: Shape) -> Iterator[Shape]:
        """The longest axis first, so that a pixel's channels are the last thing to be parted."""
        axes = sorted(range(len(shape)), key=lambda axis: -shape[axis])
        halves = [(*shape[:a], _parts(shape[a], 2), *shape[a + 1 :]) for a in axes if shape[a] > 1]
        return (half for half in halves if self.needs(self._first(half)) is not None)

    def _waste(self, shape: Shape) -> float:
        """How many bytes are decoded for each one that is used; rounded, so that near ones tie."""
        block = self._first(shape)
        return round(self._bytes(block, self.grains) / self._bytes(block), 1)

    def _bytes(self, block: Block, grains: Sequence[Shape] = ()) -> int:
        """Of a block and what it reads. With `grains`, of all that is decoded on the way."""
        total = block.size * self.output.dtype.itemsize
        for at, need in enumerate(self.needs(block) or ()):
            if isinstance(need, Block):
                steps = zip(need.shape, grains[at] if grains else itertools.repeat(1), strict=False)
                values = math.prod(_parts(length, step) * step for length, step in steps)
                total += values * self.inputs[at].dtype.itemsize
        return total


def stream(
    operation: Operation,
    blocks: Sequence[Block],
    sources: Sequence[Source],
    writers: Writers,
    executor: Executor,
) -> Iterator[tuple[int, Block, Array]]:
    """Tasks call the writers. An output without one is yielded in blocks, with its number."""
    at_once = _TASKS_PER_THREAD * executor.thread_count()
    for start in range(0, len(blocks), at_once):
        batch = blocks[start : start + at_once]
        _, results = executor.compute(functools.partial(_graph, operation, batch, writers), sources)
        for block, result in zip(batch, results, strict=True):
            yield from ((number, block, values) for number, values in result.items())


def _graph(
    operation: Operation, blocks: Sequence[Block], writers: Writers, sources: Shared | TaskRef
) -> TaskGraph:
    graph, run = TaskGraph(), functools.partial(_run, operation, writers)
    tasks = graph.add(operation.op, run, ((block, sources) for block in blocks))
    graph.results = [task.key for task in tasks]
    return graph


def _run(operation: Operation, writers: Writers, block: Block, sources: Shared) -> dict[int, Array]:
    arguments = [
        sources.value[at].read(need) if isinstance(need, Block) else need
        for at, need in enumerate(operation.needs(block) or ())
    ]
    with np.errstate(all="ignore"):
        outputs = as_outputs(VISION_OPS[operation.op].kernel(*arguments, **operation.attributes))
    del arguments
    for write, values in zip(writers, outputs, strict=True):
        if write is not None:
            write(block, values)
    return {number: values for number, values in enumerate(outputs) if not writers[number]}


def _parts(length: int, step: int) -> int:
    return -(-length // step)
