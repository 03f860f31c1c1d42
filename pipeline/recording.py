"""Records a plan's programs as tapes, with a fixed place in memory for every tensor.

A tape gives the bits that `interpreter.run_program` gives, but has made every decision beforehand.
The blocks of a stage run at the same time, so memory passes between tasks only when a stage ends.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.compiled import readonly
from tensortap.ops.launches import deferred
from tensortap.ops.loops.scan import SUMS, scan
from tensortap.ops.tensors import FLOAT32, Array, DType, Shape, TensorType, compute_dtype
from tensortap.pipeline.chains import Chain
from tensortap.pipeline.findings import Findings, R, StatisticsTap
from tensortap.pipeline.lanes import call
from tensortap.pipeline.pieces import Piece
from tensortap.pipeline.plan import Plan
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.program import Read, Step, Write, last_readers
from tensortap.pipeline.sources import Source, read_weight
from tensortap.pipeline.tapes import Scan, Tape, with_first_calls_pooled
from tensortap.pipeline.variants import variant_of
from tensortap.pipeline.workspace import Workspace


class Unrecordable(Exception):
    """The plan's course depends on data, or it needs too much memory."""


class Recording(NamedTuple, Generic[R]):
    """`constant` has the findings of the programs that need not run again."""

    inputs: dict[str, Array]
    stages: list[list[Tape[R]]]
    constant: Findings[R]
    outputs: dict[str, Array]


class _Shared(NamedTuple, Generic[R]):
    """`wholes` has the inputs, and the tensors that outlast their stage."""

    weights: Mapping[str, Source]
    precision: Precision
    taps: Mapping[str, StatisticsTap[R]]
    workspace: Workspace
    wholes: dict[str, Array]


def record(
    plan: Plan,
    feeds: Mapping[str, Array],
    precision: Precision,
    taps: Mapping[str, StatisticsTap[R]],
    most_bytes: int,
) -> Recording[R]:
    """Only the shapes and types of the `feeds` matter."""
    workspace = Workspace(_supply(most_bytes))
    inputs = {n: workspace.take(n, x.shape, compute_dtype(x.dtype)) for n, x in feeds.items()}
    shared = _Shared(plan.graph.weights, precision, taps, workspace, dict(inputs))
    stages, constant, last_read = [], [], defaultdict[int, list[str]](list)
    for name, number in last_readers(plan.stages, plan.graph.outputs).items():
        last_read[number].append(name)
    for number, stage in enumerate(plan.stages):
        recorders = []
        for program in stage:
            variant = variant_of(program, precision, taps, plan.graph.weights)
            if variant.findings is None:
                recorders.append(_Recorder(shared, program.exports, variant.steps))
            else:
                constant.append(variant.findings)
        stages += with_first_calls_pooled([recorder.tape for recorder in recorders])
        for recorder in recorders:
            workspace.take_back(recorder.scratch)
        for name in last_read[number]:
            workspace.release(name)
    outputs = {n: x for n, x in shared.wholes.items() if n in plan.graph.outputs and n not in feeds}
    return Recording(inputs, stages, Findings.merged(constant), outputs)


class _Recorder(Generic[R]):
    """Makes the tape of one program."""

    def __init__(
        self, shared: _Shared[R], exports: Sequence[str], steps: Sequence[Step | Chain]
    ) -> None:
        self.shared, self.exports = shared, set(exports)
        self.tape, self.scratch = Tape[R](), shared.workspace.part()
        self.blocks: dict[str, tuple[Block, Array]] = {}
        self.ending: list[object] = []  # the owners of what this step is the last to use
        for step in steps:
            if isinstance(step, Chain):
                self._add_chain(step)
            else:
                self._add_step(step)
            for owner in (*self.ending, *step.frees):
                self.scratch.release(owner)
            self.ending.clear()

    def _add_chain(self, chain: Chain) -> None:
        outputs, inputs = [self._place(write) for write, _ in chain.stored], []
        if (head := chain.head) and (write := head.writes[0]):
            shape = _known(write).shape
            inputs.append(outputs[0].reshape(shape) if outputs else self._passing(shape, FLOAT32))
            self._add_kernel(head, inputs[:])
            self.ending += head.frees
        inputs += [self._read(layer, read, dense=True) for layer, read in chain.reads]
        (sums, shares), (launch,) = deferred(lambda: chain.routine.run(inputs, outputs))
        self.tape.add(launch, *chain.legend.layers, shares=shares)
        self.tape.scans += [Scan(n, kind, sums[row]) for n, kind, _, row in chain.legend.tensors]

    def _add_step(self, step: Step) -> None:
        if step.bodies:
            raise Unrecordable
        places = [self._place(write) if write else None for write in step.writes]
        self._add_kernel(step, places)
        for write, values in zip(step.writes, places, strict=True):
            if write and values is not None:
                self._add_store(step.layer, write, values)

    def _add_kernel(self, step: Step, places: Sequence[Array | None]) -> None:
        arguments = [self._read(step.layer, r) if isinstance(r, Read) else r for r in step.reads]
        room = places[0] if len(places) == 1 else None
        compute = functools.partial(call, step, arguments, room)
        dense = all(x is None or x.flags.c_contiguous for x in arguments)
        if step.deferrable and dense and room is not None:
            (result,), launches = deferred(compute)
            for launch in launches or [_nothing]:  # a view has a time too
                self.tape.add(launch, step.layer)
            if not np.may_share_memory(result, room):
                self.tape.add(functools.partial(np.copyto, room, result))
        else:
            results = list[Array]()
            self.tape.add(lambda: results.extend(compute()), step.layer)
            self.tape.add(functools.partial(_move, results, places))

    def _add_store(self, layer: str, write: Write, values: Array) -> None:
        block, stored = _known(write), write.stored_type(layer, self.shared.precision)
        if rounding := write.rounding(layer, self.shared.precision):
            self.tape.add(functools.partial(rounding.in_place, values))
        if not (tap := self.shared.taps.get(write.name)):
            return
        if values.dtype == FLOAT32 and values.size:
            sums = np.empty(SUMS)
            _, (launch,) = deferred(lambda: scan(readonly(values).ravel(), sums))
            self.tape.add(launch)
            self.tape.scans.append(Scan(write.name, TensorType(block.extent, stored), sums))
        else:
            records, piece = self.tape.records, Piece(block, (values,))
            self.tape.add(lambda: records.update({write.name: tap(piece, (stored,))}))

    def _read(self, layer: str, read: Read, dense: bool = False) -> Array:
        wanted, rounding = _known(read), read.rounding(layer, self.shared.precision)
        if read.name in self.shared.weights:
            return read_weight(self.shared.weights[read.name], wanted, rounding)
        if not wanted.size:  # it may lie outside the block that is held
            return np.empty(wanted.shape, compute_dtype(read.dtype))
        if read.name in self.blocks:
            block, held = self.blocks[read.name]
            values = _view(held, wanted.index_in(block))
        else:
            values = _view(self.shared.wholes[read.name], wanted.index)
        if rounding is None and (values.flags.c_contiguous or not dense):
            return values
        copy = self._passing(values.shape, values.dtype)
        self.tape.add(functools.partial(np.copyto, copy, values))
        if rounding:
            self.tape.add(functools.partial(rounding.in_place, copy))
        return copy

    def _place(self, write: Write) -> Array:
        name, block, dtype = write.name, _known(write), compute_dtype(write.dtype)
        if name not in self.exports:
            self.blocks[name] = block, self.scratch.take(name, block.shape, dtype)
            return self.blocks[name][1]
        if name not in self.shared.wholes:
            self.shared.wholes[name] = self.shared.workspace.take(name, block.extent, dtype)
        return _view(self.shared.wholes[name], block.index)

    def _passing(self, shape: Shape, dtype: DType) -> Array:
        """An array that lasts for this step."""
        self.ending.append(object())
        return self.scratch.take(self.ending[-1], shape, dtype)


def _nothing() -> None:
    pass


def _move(results: list[Array], places: Sequence[Array | None]) -> None:
    for values, place in zip(results, places, strict=False):
        if place is not None:
            np.copyto(place, values)  # nothing moves if the kernel took the offer
    results.clear()


def _view(x: Array, index: tuple[slice, ...]) -> Array:
    return x[index] if index else x  # NumPy would copy the value out of an array with no axes


def _known(access: Read | Write) -> Block:
    if access.block is None:
        raise Unrecordable
    return access.block


def _supply(most_bytes: int) -> Callable[[int], Array]:
    def supply(size: int) -> Array:
        nonlocal most_bytes
        if (most_bytes := most_bytes - size) < 0:
            raise Unrecordable
        return empty((size,), np.uint8)

    return supply
