"""The model in one precision: how a step's inputs are read and its outputs are stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensortap.ops.arithmetic.device import Device
from tensortap.ops.arithmetic.peaks import ANY_DEVICE
from tensortap.ops.arithmetic.schemes import Arithmetic
from tensortap.ops.buffers import contiguous, copy, offer
from tensortap.ops.jit.compiled import kernel_clock
from tensortap.ops.tensors import FLOAT32, Array, compute_dtype
from tensortap.pipeline.dispatch.binding import as_outputs
from tensortap.pipeline.errors import KERNEL_ERRORS, dims, layer_failed
from tensortap.pipeline.ir.sources import Source, read_weight
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.program import Read, Step, Write
from tensortap.pipeline.runtime.block_values import BlockValues, OutputBuffers, gather
from tensortap.pipeline.runtime.records import Inside, Records
from tensortap.pipeline.stats.deviation import Deviation


class Output(NamedTuple):
    """A block's values, and the array of the whole tensor if they lie in one."""

    values: Array
    whole: Array | None = None


@dataclass(slots=True)
class PrecisionState:
    """`number` is its place among the precisions that run in step."""

    number: int
    numerics: Numerics
    held: Mapping[str, Sequence[BlockValues]]
    weights: Mapping[str, Source]
    buffers: OutputBuffers
    records: Records[Any]

    def compute(self, step: Step) -> tuple[list[Output], float]:
        """The step's outputs as stored, and the seconds that its kernel took."""
        arguments, places = self.arguments(step), list(map(self.place, step.writes))
        # With several outputs, another might take the room that the first is then copied to.
        room = places[0].values if len(places) == 1 and places[0] else None
        (results, seconds), outputs = self.call(step, arguments, room), []
        for write, value, place in zip(step.writes, results, places, strict=False):
            if place:
                np.copyto(place.values, value)  # nothing moves if the kernel took the offer
            if write:
                values, whole = place or (value, None)
                outputs.append(Output(self.rounded(write, values, arguments), whole))
        return outputs, seconds

    def call(
        self, step: Step, arguments: Sequence[Array | None], room: Array | None
    ) -> tuple[list[Array], float]:
        """The kernel's results in their planned form, and its seconds. It is offered `room`."""
        start = kernel_clock()
        try:
            device = self.device(step, arguments)
            result = step.on_device(device, *arguments) if device and step.on_device else None
            if self.numerics.local:
                self._look_inside(step, arguments, device, result)
            offer(room)
            result = step.function(*arguments) if result is None else result
            pairs = zip(step.writes, as_outputs(result), strict=False)
            results = [_as_planned(value, write) if write else value for write, value in pairs]
        except KERNEL_ERRORS as error:
            raise layer_failed(step.layer, error) from error
        finally:
            offer(None)
        return results, kernel_clock() - start

    def device(self, step: Step, arguments: Sequence[Array | None]) -> Device | None:
        """Only where the step has a device's own arithmetic, and values to use it on."""
        if not (step.on_device and (write := step.writes[0])):
            return None
        arithmetic = self.numerics.arithmetic(step.layer, write.name, write.dtype)
        return _device(arithmetic, step, arguments) if arithmetic else None

    def _look_inside(
        self,
        step: Step,
        arguments: Sequence[Array | None],
        device: Device | None,
        result: Array | None,
    ) -> None:
        if step.inside and (device := device or _device(ANY_DEVICE, step, arguments)):
            error = (
                Deviation() if result is None else Deviation.of(step.function(*arguments), result)
            )
            self.records.add_inside(step.layer, Inside(step.inside(device, *arguments), error))

    def arguments(self, step: Step) -> list[Array | None]:
        return [self.read(step.layer, r) if isinstance(r, Read) else r for r in step.reads]

    def place(self, write: Write | None) -> Output | None:
        """Where the block must be written, if its tensor has a buffer."""
        if not (write and write.name in self.buffers.names and write.block):
            return None
        whole = self.buffers.claim(write.name, write.block, compute_dtype(write.dtype), self.number)
        return Output(whole[write.block.index], whole)

    def origin(self, read: Read) -> int:
        """The precision whose values of the tensor this one reads."""
        return 0 if self.numerics.local and not read.own else self.number

    def read(self, layer: str, read: Read) -> Array:
        form = read.format(layer, self.numerics)
        if read.is_weight and read.block:
            return read_weight(self.weights[read.name], read.block, form)
        value = gather(self.held[read.name], read.block, self.origin(read))
        return value if form is None else form.round_in_place(copy(value), read.block)

    def rounded(self, write: Write, value: Array, shared: Sequence[Array | None]) -> Array:
        """In place, unless the value is a view of one of the `shared` arrays."""
        if (form := write.format(self.numerics)) is None:
            return value
        borrowed = any(x is not None and np.may_share_memory(value, x) for x in shared)
        owned = value.flags.writeable and not borrowed
        return form.round_in_place(value if owned else copy(value), write.block)


def _device(arithmetic: Arithmetic, step: Step, arguments: Sequence[Array | None]) -> Device | None:
    """The ordinary kernels take care of empty tensors, and of those that are not floats."""
    given = [(read, x) for read, x in zip(step.reads, arguments, strict=False) if x is not None]
    if any(x.dtype != FLOAT32 for _, x in given[:1]) or not all(x.size for _, x in given):
        return None
    shapes = (r.block.extent if isinstance(r, Read) and r.block else x.shape for r, x in given)
    return Device(arithmetic, tuple(shapes))


def _as_planned(value: Array, write: Write) -> Array:
    if write.block is not None and value.shape != write.block.shape:
        raise ValueError(f"it gave the shape {dims(value.shape)}, not {dims(write.block.shape)}")
    return contiguous(value, compute_dtype(write.dtype))
