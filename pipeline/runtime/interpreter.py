"""The one function that runs layers over a block: kernel, then rounding, then the tap."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import contiguous, empty
from tensortap.ops.jit.compiled import kernel_clock
from tensortap.ops.tensors import FLOAT32, Array, DType, compute_dtype
from tensortap.pipeline.errors import KERNEL_ERRORS, layer_failed
from tensortap.pipeline.ir.flow import PrecisionsDiverged, Values
from tensortap.pipeline.ir.sources import Source
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.program import Chain, Program, Read, Step, Write, body_argument
from tensortap.pipeline.runtime.block_values import BlockValues, OutputBuffers
from tensortap.pipeline.runtime.precision_state import Output, PrecisionState
from tensortap.pipeline.runtime.records import R, Records, Tap
from tensortap.pipeline.runtime.segments import Segment, segments
from tensortap.pipeline.stats.deviation import Deviation
from tensortap.pipeline.stats.statistics import Statistics

Tensors = dict[str, Sequence[BlockValues]]


@dataclass(frozen=True, slots=True)
class RunArguments(Generic[R]):
    """All that differs between two runs of a plan. The `precisions` run in step."""

    feeds: Mapping[str, Array]
    precisions: Sequence[Numerics]
    taps: Mapping[str, Tap[R]]
    buffers: OutputBuffers = field(default_factory=OutputBuffers)


def run_program(
    program: Program, weights: Mapping[str, Source], run: RunArguments[R], imports: Tensors
) -> tuple[Records[R], Tensors]:
    """Gives the taps' records and the exports. Nothing that this is given is ever written to."""
    held, observer = dict(imports), _Observer(run.taps)
    for name in program.inputs:
        values = contiguous(run.feeds[name], compute_dtype(run.feeds[name].dtype))
        held[name] = [BlockValues(Block.whole(values.shape), (values,) * len(run.precisions))]
    with np.errstate(all="ignore"):  # overflow and NaN are results here, not faults
        _Frame(run, weights, held, observer).run(program)
    return observer.records, {name: held[name] for name in program.exports}


class _Observer(Generic[R]):
    """Inside a loop it taps a tensor one trip late, since only then is the last trip known."""

    def __init__(self, taps: Mapping[str, Tap[R]], looping: bool = False) -> None:
        self.taps, self.looping = taps, looping
        self.records: Records[R] = Records()
        self._latest: dict[str, tuple[BlockValues, tuple[DType, ...]]] = {}

    def see(self, name: str, seen: BlockValues, stored: tuple[DType, ...]) -> None:
        self._tap_earlier_trip(name)
        if self.looping:
            self._latest[name] = seen, stored
        else:
            self.records.add(name, self.taps[name](seen, stored))

    def absorb(self, inner: Self) -> None:
        """Take over what was seen inside a control layer, once that has run to its end."""
        for name in inner._latest:
            self._tap_earlier_trip(name)
        self.records.update(inner.records)
        for name, latest in inner._latest.items():
            self.see(name, *latest)

    def _tap_earlier_trip(self, name: str) -> None:
        if name in self._latest:
            earlier, stored = self._latest.pop(name)
            self.records.add(name, self.taps[name](earlier._replace(final=False), stored))


class _Frame(Generic[R]):
    """The tensors of one program, or of one trip through a body."""

    def __init__(
        self,
        arguments: RunArguments[R],
        weights: Mapping[str, Source],
        held: Tensors,
        observer: _Observer[R],
    ) -> None:
        self.arguments, self.weights, self.held, self.observer = arguments, weights, held, observer
        self.states = [
            PrecisionState(number, numerics, held, weights, arguments.buffers, observer.records)
            for number, numerics in enumerate(arguments.precisions)
        ]

    def run(self, program: Program) -> None:
        for step in program.chained:
            if isinstance(step, Chain):
                for segment in segments(step, self.states, self.observer.taps):
                    self._run_segment(segment)
                    self._free(segment.frees)
            else:
                self._run_step(step)
                self._free(step.frees)

    def _run_step(self, step: Step) -> None:
        if step.bodies:
            outputs = self._control(step)
        else:
            results, seconds = zip(*[state.compute(step) for state in self.states], strict=True)
            self.observer.records.add_seconds(step.layer, sum(seconds))
            outputs = list(zip(*results, strict=True))
        for write, output in zip(filter(None, step.writes), outputs, strict=True):
            self._hold(write, output, write.name in self.observer.taps)

    def _run_segment(self, segment: Segment) -> None:
        states, records, head, inputs = self.states, self.observer.records, segment.head, []
        taps: Mapping[str, Any] = self.observer.taps
        outputs = [
            [state.place(write) or Output(empty(block.shape, FLOAT32)) for state in states]
            for _, write, block in segment.stored
        ]
        if head:
            for state in states:
                # A strip is fetched before it is stored, so the routine can work in place.
                room = outputs[0][state.number].values if outputs else None
                (result,), seconds = state.call(head, state.arguments(head), room)
                inputs.append(result)
                records.add_seconds(head.layer, seconds)
        inputs += [states[number].read(layer, read) for number, layer, read in segment.reads]
        start = kernel_clock()
        try:
            sums, shares = segment.routine.run(inputs, [x.values for each in outputs for x in each])
        except ValueError as error:
            raise layer_failed(segment.layers[0], error) from error
        times = (shares * (kernel_clock() - start)).tolist()
        for layer, seconds in zip(segment.layers, times, strict=False):
            records.add_seconds(layer, seconds)
        rows, scanned = sums.tolist(), set()
        for name, kind, row, compared in segment.scanned:
            last = 1 if compared is None else Deviation.of_sums(rows[compared])
            records.add(name, taps[name].record(kind, Statistics.of_sums(rows[row]), last))
            scanned.add(name)
        for (_, write, _), output in zip(segment.stored, outputs, strict=True):
            self._hold(write, output, write.name in taps and write.name not in scanned)

    def _hold(self, write: Write, output: Sequence[Output], tap: bool) -> None:
        values, whole = zip(*output, strict=True)
        block = write.block or Block.whole(values[0].shape)
        held = BlockValues(block, values, True, () if whole[0] is None else whole)
        self.held[write.name] = [held]
        if tap:
            stored = tuple(map(write.stored_type, self.arguments.precisions))
            self.observer.see(write.name, held, stored)

    def _free(self, names: Iterable[str]) -> None:
        for name in names:
            self.held.pop(name, None)

    def _control(self, step: Step) -> list[Sequence[Output]]:
        repeats = len(step.bodies) == 1  # an If has two bodies, and runs one of them once
        inner = _Observer(self.observer.taps, self.observer.looping or repeats)
        try:
            outputs = self._run_bodies(step, inner)
            self.observer.absorb(inner)
        except PrecisionsDiverged:
            alone = [self._alone(state)._run_bodies(step, _Observer({})) for state in self.states]
            outputs = [tuple(value for (value,) in values) for values in zip(*alone, strict=True)]

        def stored(state: PrecisionState, write: Write, x: Array) -> Output:
            return Output(state.rounded(write, contiguous(x, compute_dtype(write.dtype)), [x]))

        return [
            [stored(state, write, x) for state, x in zip(self.states, values, strict=True)]
            for write, values in zip(step.writes, outputs, strict=False)
            if write
        ]

    def _run_bodies(self, step: Step, observer: _Observer[R]) -> list[Values]:
        outside = {name: self.held[name] for name in step.captured()}

        def run_body(number: int, arguments: Sequence[Values]) -> list[Values]:
            body, held = step.bodies[number], dict(outside)
            for at, values in enumerate(arguments):
                held[body_argument(at)] = [BlockValues(Block.whole(values[0].shape), values)]
            _Frame(self.arguments, self.weights, held, observer).run(body)
            return [held[name][0].values for name in body.exports]

        def values_of(read: Read | Array) -> Values:
            return tuple(
                x.read(step.layer, read) if isinstance(read, Read) else read for x in self.states
            )

        arguments = (None if read is None else values_of(read) for read in step.reads)
        try:
            return list(step.function(run_body, len(self.states), *arguments))
        except KERNEL_ERRORS as error:
            raise layer_failed(step.layer, error) from error

    def _alone(self, state: PrecisionState) -> "_Frame[R]":
        """This frame in one precision. A local precision follows float32, from which it reads."""
        at = 0 if state.numerics.local else state.number
        held: Tensors = {
            name: [BlockValues(part.block, (part.values[at],)) for part in parts]
            for name, parts in self.held.items()
        }
        arguments = replace(self.arguments, precisions=[self.states[at].numerics])
        return _Frame(arguments, self.weights, held, self.observer)
