"""The model in one precision: how a step's inputs are read and its outputs are stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensortap.ops.buffers import contiguous, offer
from tensortap.ops.compiled import kernel_clock
from tensortap.ops.tensors import Array, compute_dtype
from tensortap.pipeline.binding import as_outputs
from tensortap.pipeline.errors import UserError, dims
from tensortap.pipeline.homes import Homes
from tensortap.pipeline.pieces import Piece, gather
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.program import Read, Step, Write
from tensortap.pipeline.sources import Source, read_weight

# What NumPy, onnx.reference and our kernels raise for values that an operator cannot take.
REFUSALS = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)


def layer_failed(layer: str, error: Exception) -> UserError:
    return UserError(
        f"Layer {layer!r} cannot be computed: {str(error).rstrip('.')}.\n"
        "Check that the inputs' shapes and values are ones that the model supports."
    )


class Output(NamedTuple):
    values: Array
    home: Array | None = None


@dataclass(slots=True)
class Lane:
    number: int
    precision: Precision
    held: Mapping[str, Sequence[Piece]]
    sources: Mapping[str, Source]

    def compute(self, step: Step, homes: Homes) -> tuple[list[Output], float]:
        """The step's outputs as stored, and the seconds that its kernel took."""
        arguments, places = self.arguments(step), [self.place(w, homes) for w in step.writes]
        # With several outputs, another might take the room that the first is then copied to.
        room = places[0].values if len(places) == 1 and places[0] else None
        start = kernel_clock()
        results = call(step, arguments, room)
        seconds, outputs = kernel_clock() - start, []
        for write, value, place in zip(step.writes, results, places, strict=False):
            if place:
                np.copyto(place.values, value)  # nothing moves if the kernel took the offer
            if write:
                values, home = place or (value, None)
                outputs.append(Output(self.store(step.layer, write, values, arguments), home))
        return outputs, seconds

    def arguments(self, step: Step) -> list[Array | None]:
        return [self.read(step.layer, r) if isinstance(r, Read) else r for r in step.reads]

    def place(self, write: Write | None, homes: Homes) -> Output | None:
        """Where the block must be written, if its tensor has a home."""
        if not (write and write.name in homes.names and write.block):
            return None
        home = homes.claim(write.name, write.block, compute_dtype(write.dtype), self.number)
        return Output(home[write.block.index], home)

    def read(self, layer: str, read: Read) -> Array:
        lane = 0 if self.precision.local and not read.own else self.number
        rounding = read.rounding(layer, self.precision, from_fp32=lane != self.number)
        if read.name not in self.held:
            assert read.block is not None, "a weight's shape is always known"
            return read_weight(self.sources[read.name], read.block, rounding)
        value = gather(self.held[read.name], read.block, lane)
        return value if rounding is None else rounding.copied(value)

    def store(
        self, layer: str, write: Write, value: Array, shared: Sequence[Array | None]
    ) -> Array:
        """Round in place, unless the value is a view of one of the `shared` arrays."""
        rounding = write.rounding(layer, self.precision)
        if rounding is None:
            return value
        borrowed = any(x is not None and np.may_share_memory(value, x) for x in shared)
        owned = value.flags.writeable and not borrowed
        return rounding.in_place(value) if owned else rounding.copied(value)


def call(step: Step, arguments: Sequence[Array | None], room: Array | None) -> list[Array]:
    """The kernel's results, in the form that the plan has for them. It is offered `room`."""
    offer(room)
    try:
        results = zip(step.writes, as_outputs(step.function(*arguments)), strict=False)
        return [_as_planned(value, write) if write else value for write, value in results]
    except REFUSALS as error:
        raise layer_failed(step.layer, error) from error
    finally:
        offer(None)


def _as_planned(value: Array, write: Write) -> Array:
    if write.block is not None and value.shape != write.block.shape:
        raise ValueError(f"it gave the shape {dims(value.shape)}, not {dims(write.block.shape)}")
    return contiguous(value, compute_dtype(write.dtype))
