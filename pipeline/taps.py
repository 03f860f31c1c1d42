"""The tap of a profile: a tensor's statistics and, where asked for, its dump."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from tensortap.ops.tensors import DType, TensorType
from tensortap.pipeline.pieces import Piece
from tensortap.pipeline.plan import Plan
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.statistics import Statistics
from tensortap.pipeline.store import ArrayWriter, StoreWriter


class TensorRecord(NamedTuple):
    type: TensorType
    statistics: Statistics
    path: str | None
    blocks: int = 1

    def merge(self, following: "TensorRecord") -> "TensorRecord":
        """In a loop, the type and the dump are those of the last trip."""
        statistics = self.statistics.merge(following.statistics)
        return following._replace(statistics=statistics, blocks=self.blocks + following.blocks)


@dataclass(frozen=True, slots=True)
class ProfileTap:
    dump: ArrayWriter | None = None

    def __call__(self, piece: Piece, stored: tuple[DType, ...]) -> TensorRecord:
        values, dtype = piece.lanes[0], stored[0]
        kind, statistics = TensorType(piece.block.extent, dtype), Statistics.of(values)
        if self.dump is None or not piece.final:
            return TensorRecord(kind, statistics, None, int(piece.final))
        self.dump.write(piece.block, values, dtype)
        return TensorRecord(kind, statistics, self.dump.path)


def dump_taps(
    plan: Plan, precision: Precision, store: StoreWriter, names: Collection[str]
) -> dict[str, ProfileTap]:
    """An array with several blocks is created here, so that no two tasks race to create it."""
    rows = {name: row for row, name in enumerate(plan.slots) if name in names}
    taps = {}
    for first, *others in plan.stages:
        for layer, write in first.writes():
            if write.name in rows:
                writer = store.array_writer(rows[write.name], write.name)
                if others and write.block:
                    writer = writer.created(write.block, write.stored_type(layer, precision))
                taps[write.name] = ProfileTap(writer)
    return taps
