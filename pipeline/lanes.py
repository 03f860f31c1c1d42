"""The model in one precision: how a step's inputs are read and its outputs are stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tensortap.ops.buffers import contiguous, offer
from tensortap.ops.compiled import kernel_clock
from tensortap.ops.tensors import Array, compute_dtype
from tensortap.pipeline.binding import as_outputs
from tensortap.pipeline.errors import UserError, dims
from tensortap.pipeline.homes import Home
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


@dataclass(slots=True)
class Lane:
    number: int
    precision: Precision
    held: Mapping[str, Sequence[Piece]]
    sources: Mapping[str, Source]

    def compute(self, step: Step, home: Home | None) -> tuple[list[Array], float]:
        """The step's outputs as stored, and the seconds that its kernel took."""
        layer = step.layer
        arguments = [self.read(layer, r) if isinstance(r, Read) else r for r in step.reads]
        if home and (first := step.writes[0]) and first.block:
            offer(home.place(first.block, compute_dtype(first.dtype), self.number))
        start = kernel_clock()
        try:
            results = zip(step.writes, as_outputs(step.function(*arguments)), strict=False)
            outputs = [(write, _as_planned(value, write)) for write, value in results if write]
        except REFUSALS as error:
            raise layer_failed(layer, error) from error
        finally:
            offer(None)
        seconds = kernel_clock() - start
        return [self.store(layer, write, value, arguments) for write, value in outputs], seconds

    def read(self, layer: str, read: Read) -> Array:
        rounding = self.precision.rounding(layer, read.dtype) if read.rounds else None
        if read.name not in self.held:
            assert read.block is not None, "a weight's shape is always known"
            return read_weight(self.sources[read.name], read.block, rounding)
        lane = 0 if self.precision.local and not read.own else self.number
        value = gather(self.held[read.name], read.block, lane)
        stored_low = read.writer is not None and read.writer not in self.precision.keep
        already_rounded = stored_low and lane == self.number
        return value if rounding is None or already_rounded else rounding.copied(value)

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


def _as_planned(value: Array, write: Write) -> Array:
    if write.block is not None and value.shape != write.block.shape:
        raise ValueError(f"it gave the shape {dims(value.shape)}, not {dims(write.block.shape)}")
    return contiguous(value, compute_dtype(write.dtype))
