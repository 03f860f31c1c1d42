"""Joins consecutive pointwise steps into chains, each one routine of the strip machine.

A chain gives the bits and the statistics that its steps would. It holds only the tensors that later
steps read, so a step whose values a tap must see stays out of it.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tensortap.ops.blocks import Block
from tensortap.ops.formulas import Formula, Result, Term, assemble
from tensortap.ops.kernels.shape import identity
from tensortap.ops.strips import MOST_INPUTS, MOST_OUTPUTS, Opcode, Routine
from tensortap.ops.tensors import FLOAT32, Array, TensorType, compute_dtype
from tensortap.pipeline.findings import Legend, StatisticsTap, Tap
from tensortap.pipeline.lanes import REFUSALS
from tensortap.pipeline.precision import Precision, Rounding
from tensortap.pipeline.program import Program, Read, Step, Write
from tensortap.pipeline.sources import Source, read_weight

_MOST_STEPS = 64
_CONSTANT_VALUES = 4096  # a weight up to this size is held by the steps that read it
_VARIANTS_KEPT = 4  # of each program
_BARE = "\0bare"


class Chain(NamedTuple):
    """`reads` has each input, with the layer that reads it."""

    routine: Routine
    legend: Legend
    reads: tuple[tuple[str, Read], ...]
    stored: tuple[tuple[Write, Block], ...]
    frees: tuple[str, ...]


_Taps = Mapping[str, Tap[Any]]
# By the precision, and the tap of each tensor. Of one that sees values, only that fact counts.
_Variants = dict[tuple[Precision, tuple[object, ...]], tuple[Step | Chain, ...]]
_chained = weakref.WeakKeyDictionary[Program, _Variants]()


def chained(
    program: Program, precision: Precision, taps: _Taps, sources: Mapping[str, Source]
) -> Sequence[Step | Chain]:
    variants = _chained.get(program) or _chained.setdefault(program, {})
    given = map(taps.get, program.written)
    key = (
        precision,
        tuple([tap.record if isinstance(tap, StatisticsTap) else not tap for tap in given]),
    )
    if (steps := variants.get(key)) is None:
        if len(variants) >= _VARIANTS_KEPT:
            variants.clear()
        weights = {name: sources[name] for name in program.weights}
        steps = variants[key] = tuple(
            _join(program.steps, lambda: _Links(precision, taps, weights))
        )
    return steps


def _join(steps: Sequence[Step], start: Callable[[], "_Links"]) -> Iterator[Step | Chain]:
    at = 0
    while at < len(steps):
        links = start()
        if not links.extend(steps[at]):
            # The chain that follows a step also rounds and scans that step's output.
            bare, finishing = _in_two(steps[at])
            following = steps[at + 1 : at + 2]
            joined = (
                finishing and following and links.extend(finishing) and links.extend(*following)
            )
            yield links.with_constants(bare if joined else steps[at])
            at += 1
            if not joined:
                continue
        at += 1
        while at < len(steps) and links.extend(steps[at]):
            at += 1
        yield links.chain()


def _in_two(step: Step) -> tuple[Step, Step | None]:
    """The kernel alone, and a pointwise step that makes a tensor of its result."""
    write = step.writes[0]
    if step.bodies or write is None or len(step.writes) > 1:
        return step, None
    bare = Write(_BARE, write.block, write.dtype, rounds=False)
    frees = tuple(name for name in step.frees if name != write.name)
    read = Read(_BARE, write.block, write.dtype, rounds=False)
    unread = (write.name,) if write.name in step.frees else ()
    finishing = Step(step.layer, identity, (read,), (write,), (_BARE, *unread), pointwise=True)
    return step._replace(writes=(bare,), frees=frees), finishing


class _Link(NamedTuple):
    step: Step
    write: Write
    block: Block
    formula: Formula


_Inputs = dict[tuple[str, Block, Rounding | None], tuple[Term, str, Read]]


class _Links:
    """A chain while it grows."""

    def __init__(self, precision: Precision, taps: _Taps, weights: Mapping[str, Source]) -> None:
        self.precision, self.taps, self.weights = precision, taps, weights
        self.steps: dict[str, _Link] = {}  # by the tensor that each writes
        self.inputs: _Inputs = {}
        self.alive, self.size = set[str](), 0

    def extend(self, step: Step) -> bool:
        """Add the step, if the machine can run it with the others."""
        write = step.writes[0] if step.pointwise and len(step.writes) == 1 else None
        if not (write and write.block and compute_dtype(write.dtype) == FLOAT32):
            return False
        alive = {*self.alive, write.name}.difference(step.frees)
        fits = write.block.size == (self.size or write.block.size) > 0
        room = len(self.steps) < _MOST_STEPS and len(alive) <= MOST_OUTPUTS
        if not (fits and room and isinstance(self.taps.get(write.name), StatisticsTap | None)):
            return False
        inputs = dict(self.inputs)
        try:
            term = step.function(*(self._argument(step.layer, read, inputs) for read in step.reads))
        except (AttributeError, *REFUSALS):  # run on arrays, it will compute or say what is wrong
            return False
        if not isinstance(term, Term) or term.shape != write.block.shape:
            return False
        is_view = term.formula.opcode == Opcode.FETCH and _BARE not in step.frees  # and so, free
        if is_view or len(inputs) > MOST_INPUTS:
            return False
        formula = _rounded(term, write.rounding(step.layer, self.precision)).formula
        self.steps[write.name] = _Link(step, write, write.block, formula)
        self.inputs, self.alive, self.size = inputs, alive, write.block.size
        return True

    def with_constants(self, step: Step) -> Step:
        return step._replace(reads=tuple(self._constant(step.layer, read) for read in step.reads))

    def _constant(self, layer: str, read: Read | Array | None) -> Read | Array | None:
        """A small weight's values. Anything else stays as it is."""
        if not (isinstance(read, Read) and read.block and read.name in self.weights):
            return read
        if read.block.size > _CONSTANT_VALUES:
            return read
        return read_weight(
            self.weights[read.name], read.block, read.rounding(layer, self.precision)
        )

    def _argument(
        self, layer: str, read: Read | Array | None, inputs: _Inputs
    ) -> Term | Array | None:
        if not isinstance(read := self._constant(layer, read), Read):
            return read
        name, block, rounding = read.name, read.block, read.rounding(layer, self.precision)
        link = self.steps.get(name)
        if not block or compute_dtype(read.dtype) != FLOAT32 or (link and link.block != block):
            raise TypeError("the machine cannot read this")
        if link:
            return _rounded(Term(block.shape, link.formula), rounding)
        fetched = Term.fetched(block.shape, len(inputs)), layer, read
        return inputs.setdefault((name, block, rounding), fetched)[0]

    def chain(self) -> Chain:
        links, measured = self.steps.items(), self.taps
        results = [
            Result(link.formula, name in measured, name in self.alive) for name, link in links
        ]
        routine, rows = assemble(results, self.size)
        tensors = tuple(
            (name, self._stored_type(link), tap, rows[link.formula])
            for name, link in links
            if isinstance(tap := self.taps.get(name), StatisticsTap)
        )
        return Chain(
            routine,
            Legend(tensors, tuple(link.step.layer for _, link in links)),
            reads=tuple((layer, read) for _, layer, read in self.inputs.values()),
            stored=tuple((link.write, link.block) for name, link in links if name in self.alive),
            frees=tuple(n for _, link in links for n in link.step.frees if n not in self.steps),
        )

    def _stored_type(self, link: _Link) -> TensorType:
        dtype = link.write.stored_type(link.step.layer, self.precision)
        return TensorType(link.block.extent, dtype)


def _rounded(term: Term, rounding: Rounding | None) -> Term:
    return term if rounding is None else rounding.format.round_term(term, rounding.saturate)
