"""The tap of a profile: a tensor's statistics and, where asked for, its dump."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import Array, DType, TensorType
from tensortap.pipeline.ir.lods import offsets_of
from tensortap.pipeline.ir.sources import read_whole
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.runtime.block_values import BlockValues
from tensortap.pipeline.runtime.records import StatisticsTap
from tensortap.pipeline.stats.statistics import Statistics
from tensortap.pipeline.store.writer import StoreWriter
from tensortap.pipeline.store.zarr_writer import ArrayWriter


class TensorRecord(NamedTuple):
    type: TensorType
    statistics: Statistics
    blocks: int
    path: str | None = None

    def merge(self, following: "TensorRecord") -> "TensorRecord":
        """In a loop, the type and the dump are those of the last trip."""
        statistics = self.statistics.merge(following.statistics)
        blocks = self.blocks + following.blocks
        return TensorRecord(following.type, statistics, blocks, following.path)


MEASURE = StatisticsTap(TensorRecord)


@dataclass(frozen=True, slots=True)
class DumpTap:
    writer: ArrayWriter

    def __call__(self, seen: BlockValues, stored: tuple[DType, ...]) -> TensorRecord:
        record = MEASURE(seen, stored)
        if not seen.final:
            return record
        self.writer.write(seen.block, seen.values[0], stored[0])
        return record._replace(path=self.writer.path)


def dump_taps(plan: Plan, store: StoreWriter, names: Collection[str]) -> dict[str, DumpTap]:
    rows, taps = _array_numbers(plan, names), {}
    store.begin_tensors()
    for first, *others in plan.stages:
        for write in first.writes():
            if write.name in rows:
                chunks = write.block.shape if others and write.block else None
                taps[write.name] = DumpTap(store.array_writer(rows[write.name], write.name, chunks))
    return taps


def dump_offsets(
    plan: Plan,
    store: StoreWriter,
    names: Collection[str],
    feeds: Mapping[str, Array],
    records: Mapping[str, TensorRecord],
) -> dict[str, Any]:
    """Write the offsets that no task wrote, and give the summary's index of them all."""
    holders, numbers = _offsets(plan, names), _array_numbers(plan, names)
    entries = {}
    for holder in set(holders.values()):
        writer = store.array_writer(numbers[holder], holder)
        if holder in records:
            shape = records[holder].type.shape
        else:
            values = feeds[holder] if holder in feeds else read_whole(plan.graph.weights[holder])
            writer.write(Block.whole(shape := values.shape), values, values.dtype)
        entries[holder] = {"path": writer.path, "shape": list(shape)}
    return {name: entries[holder] for name, holder in holders.items()}


def _offsets(plan: Plan, names: Collection[str]) -> dict[str, str]:
    """Those of the dumped tensors and, in any dump, those of the inputs."""
    inputs = [given.name for given in plan.graph.inputs] if names else []
    return offsets_of(plan.graph, [*inputs, *(name for name in plan.slots if name in names)])


def _array_numbers(plan: Plan, names: Collection[str]) -> dict[str, int]:
    """A tensor's number is that of its row, and offsets follow the last row."""
    offsets = enumerate(dict.fromkeys(_offsets(plan, names).values()), start=len(plan.slots))
    numbers = {name: number for number, name in offsets}
    return numbers | {name: row for row, name in enumerate(plan.slots) if name in names}
