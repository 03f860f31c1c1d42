"""The one function that runs layers over a block: kernel, then rounding, then the tap."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import contiguous
from tensortap.ops.tensors import Array, DType, compute_dtype
from tensortap.pipeline.binding import as_outputs
from tensortap.pipeline.errors import UserError, dims
from tensortap.pipeline.pieces import Piece, gather
from tensortap.pipeline.precision import Precision, Rounding
from tensortap.pipeline.program import Program, Read, Step, Write
from tensortap.pipeline.sources import Source, read_weight


class Record(Protocol):
    def merge(self, following: Self, /) -> Self: ...


R = TypeVar("R", bound=Record)

# Sees one block of a tensor while it is in cache, with the type that each precision stores it in.
# It must not change the values, and may be called again for the same block.
Tap = Callable[[Piece, tuple[DType, ...]], R]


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
            for name, record in part.records.items():
                earlier = total.records.get(name)
                total.records[name] = record if earlier is None else earlier.merge(record)
            for layer, seconds in part.seconds.items():
                total.seconds[layer] = total.seconds.get(layer, 0.0) + seconds
        return total


class Outcome(NamedTuple, Generic[R]):
    findings: Findings[R]
    exports: dict[str, Piece]


def run_program(
    program: Program,
    precisions: Sequence[Precision],
    taps: Mapping[str, Tap[R]],
    sources: Mapping[str, Source],
    imports: Mapping[str, Sequence[Piece]],
) -> Outcome[R]:
    """Run every step in each precision. Nothing that this is given is ever written to."""
    held, findings = dict(imports), Findings[R]()
    lanes = [_Lane(number, precision, held, sources) for number, precision in enumerate(precisions)]
    for name in program.inputs:
        whole = Block.whole(sources[name].type.shape)
        values = contiguous(sources[name].read(whole), compute_dtype(sources[name].type.dtype))
        held[name] = [Piece(whole, (values,) * len(lanes))]
    with np.errstate(all="ignore"):  # overflow and NaN are findings here, not faults
        for step in program.steps:
            _run_step(step, lanes, taps, held, findings)
            for name in step.frees:
                del held[name]
    return Outcome(findings, {name: held[name][0] for name in program.exports})


def _run_step(
    step: Step,
    lanes: Sequence["_Lane"],
    taps: Mapping[str, Tap[R]],
    held: dict[str, Sequence[Piece]],
    findings: Findings[R],
) -> None:
    results, seconds = zip(*(lane.compute(step) for lane in lanes), strict=True)
    findings.seconds[step.layer] = findings.seconds.get(step.layer, 0.0) + sum(seconds)
    for write, values in zip(filter(None, step.writes), zip(*results, strict=True), strict=True):
        piece = Piece(write.block or Block.whole(values[0].shape), values)
        held[write.name] = [piece]
        if tap := taps.get(write.name):
            stored = tuple(write.stored_type(step.layer, lane.precision) for lane in lanes)
            findings.records[write.name] = tap(piece, stored)


@dataclass(slots=True)
class _Lane:
    """The model in one precision."""

    number: int
    precision: Precision
    held: Mapping[str, Sequence[Piece]]
    sources: Mapping[str, Source]

    def compute(self, step: Step) -> tuple[list[Array], float]:
        """The step's outputs as stored, and the seconds that its kernel took."""
        layer = step.layer
        arguments = [self._read(layer, r) if isinstance(r, Read) else r for r in step.reads]
        start = time.perf_counter()
        try:
            results = zip(step.writes, as_outputs(step.function(*arguments)), strict=False)
            outputs = [(write, _as_planned(value, write)) for write, value in results if write]
        except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise UserError(
                f"Layer {layer!r} cannot be computed: {str(error).rstrip('.')}.\n"
                "Check that the inputs' shapes and values are ones that the model supports."
            ) from error
        seconds = time.perf_counter() - start
        return [self._store(layer, write, value, arguments) for write, value in outputs], seconds

    def _rounding(self, layer: str, access: Read | Write) -> Rounding | None:
        return self.precision.rounding(layer, access.dtype) if access.rounds else None

    def _read(self, layer: str, read: Read) -> Array:
        rounding = self._rounding(layer, read)
        if read.name not in self.held:
            return read_weight(self.sources[read.name], read.block, rounding)
        lane = 0 if self.precision.local and not read.own else self.number
        value = gather(self.held[read.name], read.block, lane)
        stored_low = read.writer is not None and read.writer not in self.precision.keep
        already_rounded = stored_low and lane == self.number
        return value if rounding is None or already_rounded else rounding.copied(value)

    def _store(
        self, layer: str, write: Write, value: Array, arguments: Sequence[Array | None]
    ) -> Array:
        rounding = self._rounding(layer, write)
        if rounding is None:
            return value
        borrowed = any(x is not None and np.may_share_memory(value, x) for x in arguments)
        owned = value.flags.writeable and not borrowed
        return rounding.in_place(value) if owned else rounding.copied(value)


def _as_planned(value: Array, write: Write) -> Array:
    if write.block is not None and value.shape != write.block.shape:
        raise ValueError(f"it gave the shape {dims(value.shape)}, not {dims(write.block.shape)}")
    return contiguous(value, compute_dtype(write.dtype))
