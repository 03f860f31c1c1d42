"""The one function that runs layers over a block: kernel, then rounding, then the tap."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, Self

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import contiguous, empty
from tensortap.ops.compiled import kernel_clock
from tensortap.ops.tensors import FLOAT32, Array, DType, compute_dtype
from tensortap.pipeline.chains import Chain
from tensortap.pipeline.findings import Findings, R, Table, Tap
from tensortap.pipeline.flow import Lanes, LanesDiverged
from tensortap.pipeline.homes import NO_HOMES, Homes
from tensortap.pipeline.lanes import REFUSALS, Lane, Output, call, layer_failed
from tensortap.pipeline.pieces import Piece
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.program import Program, Read, Step, Write, body_argument
from tensortap.pipeline.sources import Source
from tensortap.pipeline.variants import Variant, variant_of


class Outcome(NamedTuple, Generic[R]):
    findings: Findings[R]
    exports: dict[str, Sequence[Piece]]


def run_program(
    program: Program,
    precisions: Sequence[Precision],
    taps: Mapping[str, Tap[R]],
    sources: Mapping[str, Source],
    imports: Mapping[str, Sequence[Piece]],
    homes: Homes = NO_HOMES,
) -> Outcome[R]:
    """Run every step in each precision. Nothing that this is given is ever written to."""
    held = dict(imports)
    for name in program.inputs:
        whole = Block.whole(sources[name].type.shape)
        values = contiguous(sources[name].read(whole), compute_dtype(sources[name].type.dtype))
        held[name] = [Piece(whole, (values,) * len(precisions))]
    observer = _Observer(taps)
    with np.errstate(all="ignore"):  # overflow and NaN are findings here, not faults
        if len(precisions) == 1:
            variant = variant_of(program, precisions[0], taps, sources)
        else:
            variant = Variant(program.steps, is_constant=False)
        if variant.findings is not None:
            return Outcome(variant.findings, {})
        _Frame(precisions, sources, held, observer).run(variant.steps, homes)
    if variant.is_constant:
        variant.findings = observer.findings
    return Outcome(observer.findings, {name: held[name] for name in program.exports})


class _Observer(Generic[R]):
    """Inside a loop it taps a tensor one trip late, since only then is the last trip known."""

    def __init__(self, taps: Mapping[str, Tap[R]], looping: bool = False) -> None:
        self.taps, self.looping = taps, looping
        self.findings: Findings[R] = Findings()
        self._latest: dict[str, tuple[Piece, tuple[DType, ...]]] = {}

    def see(self, name: str, piece: Piece, stored: tuple[DType, ...]) -> None:
        if name in self._latest:
            earlier, stored = self._latest[name]
            self.findings.add(name, self.taps[name](earlier._replace(final=False), stored))
        if self.looping:
            self._latest[name] = piece, stored
        else:
            self.findings.add(name, self.taps[name](piece, stored))

    def absorb(self, inner: Self) -> None:
        """Take over what was seen inside a control layer, once that has run to its end."""
        for name in inner._latest.keys() & self._latest.keys():
            earlier, stored = self._latest.pop(name)
            self.findings.add(name, self.taps[name](earlier._replace(final=False), stored))
        self.findings.update(inner.findings)
        for name, latest in inner._latest.items():
            self.see(name, *latest)


class _Frame(Generic[R]):
    """The tensors of one program, or of one trip through a body."""

    def __init__(
        self,
        precisions: Sequence[Precision],
        sources: Mapping[str, Source],
        held: dict[str, Sequence[Piece]],
        observer: _Observer[R],
    ) -> None:
        self.precisions, self.sources = precisions, sources
        self.held, self.observer = held, observer
        self.lanes = [Lane(at, precision, held, sources) for at, precision in enumerate(precisions)]

    def run(self, steps: Sequence[Step | Chain], homes: Homes = NO_HOMES) -> None:
        for step in steps:
            if isinstance(step, Chain):
                self._run_chain(step, homes)
            else:
                self._hold(step, self._control(step) if step.bodies else self._compute(step, homes))
            for name in step.frees:
                del self.held[name]

    def _run_chain(self, chain: Chain, homes: Homes) -> None:
        lane, held, head, outputs = self.lanes[0], self.held, chain.head, []
        arguments = lane.arguments(head) if head else []
        for write, block in chain.stored:
            values, home = lane.place(write, homes) or (empty(block.shape, FLOAT32), None)
            held[write.name] = [Piece(block, (values,), True, () if home is None else (home,))]
            outputs.append(values)
        start = middle = kernel_clock()
        inputs = []
        if head:  # a strip is fetched before it is stored, so the chain can work in place
            inputs = call(head, arguments, outputs[0] if outputs else None)
            arguments.clear()
            for name in head.frees:
                del held[name]
            middle = kernel_clock()
        inputs += [lane.read(layer, read) for layer, read in chain.reads]
        try:
            sums, seconds = chain.routine.run(inputs, outputs)
        except ValueError as error:
            raise layer_failed(chain.legend.layers[0], error) from error
        seconds *= kernel_clock() - middle
        seconds[0] += middle - start
        self.observer.findings.tables.append(Table(chain.legend, sums, seconds))

    def _compute(self, step: Step, homes: Homes) -> Iterable[Sequence[Output]]:
        results, seconds = zip(*[lane.compute(step, homes) for lane in self.lanes], strict=True)
        self.observer.findings.add_seconds(step.layer, sum(seconds))
        return zip(*results, strict=True)

    def _hold(self, step: Step, outputs: Iterable[Sequence[Output]]) -> None:
        for write, lanes in zip(filter(None, step.writes), outputs, strict=True):
            values, homes = zip(*lanes, strict=True)
            block = write.block or Block.whole(values[0].shape)
            piece = Piece(block, values, True, () if homes[0] is None else homes)
            self.held[write.name] = [piece]
            if write.name in self.observer.taps:
                stored = tuple([write.stored_type(step.layer, p) for p in self.precisions])
                self.observer.see(write.name, piece, stored)

    def _control(self, step: Step) -> list[list[Output]]:
        repeats = len(step.bodies) == 1  # an If has two bodies, and runs one of them once
        inner = _Observer(self.observer.taps, self.observer.looping or repeats)
        try:
            outputs = self._run_bodies(step, inner)
            self.observer.absorb(inner)
        except LanesDiverged:
            alone = [self._alone(lane)._run_bodies(step, _Observer({})) for lane in self.lanes]
            outputs = [tuple(value for (value,) in values) for values in zip(*alone, strict=True)]

        def stored(lane: Lane, write: Write, x: Array) -> Output:
            values = contiguous(x, compute_dtype(write.dtype))
            return Output(lane.store(step.layer, write, values, [x]))

        return [
            [stored(lane, write, x) for lane, x in zip(self.lanes, values, strict=True)]
            for write, values in zip(step.writes, outputs, strict=False)
            if write
        ]

    def _run_bodies(self, step: Step, observer: _Observer[R]) -> list[Lanes]:
        outside = {name: self.held[name] for name in step.captured() if name in self.held}

        def run_body(number: int, arguments: Sequence[Lanes]) -> list[Lanes]:
            body, held = step.bodies[number], dict(outside)
            for at, values in enumerate(arguments):
                held[body_argument(at)] = [Piece(Block.whole(values[0].shape), values)]
            _Frame(self.precisions, self.sources, held, observer).run(body.steps)
            return [held[name][0].lanes for name in body.exports]

        def lanes_of(read: Read | Array) -> Lanes:
            return tuple(
                x.read(step.layer, read) if isinstance(read, Read) else read for x in self.lanes
            )

        arguments = (None if read is None else lanes_of(read) for read in step.reads)
        try:
            return list(step.function(run_body, len(self.lanes), *arguments))
        except REFUSALS as error:
            raise layer_failed(step.layer, error) from error

    def _alone(self, lane: Lane) -> "_Frame[R]":
        """This frame in one precision. A local precision follows float32, from which it reads."""
        at = 0 if lane.precision.local else lane.number
        held: dict[str, Sequence[Piece]] = {
            name: [Piece(piece.block, (piece.lanes[at],)) for piece in pieces]
            for name, pieces in self.held.items()
        }
        return _Frame([self.precisions[at]], self.sources, held, self.observer)
