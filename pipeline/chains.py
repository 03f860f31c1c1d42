"""Joins consecutive pointwise steps into chains, each one routine of the strip machine.

A chain gives the bits and the statistics that its steps would. It holds only the tensors that later
steps read, so a step whose values a tap must see stays out of it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tensortap.ops.assembly import Result, assemble
from tensortap.ops.blocks import Block
from tensortap.ops.formulas import Formula, Term
from tensortap.ops.strips import MOST_INPUTS, MOST_OUTPUTS, Opcode, Routine
from tensortap.ops.tensors import FLOAT32, Array, TensorType, compute_dtype
from tensortap.pipeline.findings import Legend, StatisticsTap, Tap
from tensortap.pipeline.lanes import REFUSALS
from tensortap.pipeline.precision import Precision, Rounding
from tensortap.pipeline.program import Read, Step, Write
from tensortap.pipeline.sources import Source, read_weight

_MOST_STEPS = 64
_CONSTANT_VALUES = 4096  # a weight up to this size is held by the steps that read it


class Chain(NamedTuple):
    """A `head` is the step before it, whose result is its first input, to be rounded and scanned.

    `reads` has each other input, with the layer that reads it.
    """

    head: Step | None
    routine: Routine
    legend: Legend
    reads: tuple[tuple[str, Read], ...]
    stored: tuple[tuple[Write, Block], ...]
    frees: tuple[str, ...]


_Taps = Mapping[str, Tap[Any]]


def chained(
    steps: Sequence[Step], precision: Precision, taps: _Taps, weights: Mapping[str, Source]
) -> Iterator[Step | Chain]:
    at = 0
    while at < len(steps):
        links, first = _Links(precision, taps, weights), steps[at]
        started = links.extend(first) or links.lead(first)
        at += 1
        while started and at < len(steps) and links.extend(steps[at]):
            at += 1
        yield links.chain() if len(links.steps) > bool(links.head) else links.with_constants(first)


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
        self.head: Step | None = None

    def lead(self, step: Step) -> bool:
        """Start from the result of a step that the machine cannot run."""
        if step.bodies or not (written := self._written(step)):
            return False
        self.head = self.with_constants(step)._replace(
            frees=tuple(name for name in step.frees if name != written[0].name)
        )
        self._link(step, *written, Term.fetched(written[1].shape, 0))
        return True

    def extend(self, step: Step) -> bool:
        """Add the step, if the machine can run it with the others."""
        if not (step.pointwise and (written := self._written(step))):
            return False
        inputs = dict(self.inputs)
        try:
            term = step.function(*(self._argument(step.layer, read, inputs) for read in step.reads))
        except (AttributeError, *REFUSALS):  # run on arrays, it will compute or say what is wrong
            return False
        if not isinstance(term, Term) or term.shape != written[1].shape:
            return False
        is_view = term.formula.opcode == Opcode.FETCH  # which costs nothing outside a chain
        if is_view or bool(self.head) + len(inputs) > MOST_INPUTS:
            return False
        self.inputs = inputs
        self._link(step, *written, term)
        return True

    def _written(self, step: Step) -> tuple[Write, Block] | None:
        """The step's output, if the chain has room for it."""
        write = step.writes[0] if len(step.writes) == 1 else None
        if not (write and write.block and compute_dtype(write.dtype) == FLOAT32):
            return None
        fits = write.block.size == (self.size or write.block.size) > 0
        alive = {*self.alive, write.name}.difference(step.frees)
        room = len(self.steps) < _MOST_STEPS and len(alive) <= MOST_OUTPUTS
        unseen = isinstance(self.taps.get(write.name), StatisticsTap | None)
        return (write, write.block) if fits and room and unseen else None

    def _link(self, step: Step, write: Write, block: Block, term: Term) -> None:
        formula = _rounded(term, write.rounding(step.layer, self.precision)).formula
        self.steps[write.name] = _Link(step, write, block, formula)
        self.alive, self.size = {*self.alive, write.name}.difference(step.frees), block.size

    def with_constants(self, step: Step) -> Step:
        return step._replace(reads=tuple(self._constant(step.layer, read) for read in step.reads))

    def _constant(self, layer: str, read: Read | Array | None) -> Read | Array | None:
        """A small weight's values. Anything else stays as it is."""
        if not (isinstance(read, Read) and read.block and read.name in self.weights):
            return read
        if read.block.size > _CONSTANT_VALUES:
            return read
        rounding = read.rounding(layer, self.precision)
        return read_weight(self.weights[read.name], read.block, rounding)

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
        fetched = Term.fetched(block.shape, bool(self.head) + len(inputs)), layer, read
        return inputs.setdefault((name, block, rounding), fetched)[0]

    def chain(self) -> Chain:
        links = self.steps.items()
        results = [Result(link.formula, n in self.taps, n in self.alive) for n, link in links]
        routine, rows = assemble(results, self.size)
        tensors = tuple(
            (name, self._stored_type(link), tap, rows[link.formula])
            for name, link in links
            if isinstance(tap := self.taps.get(name), StatisticsTap)
        )
        gone = {*self.steps, *(self.head.frees if self.head else ())}
        return Chain(
            self.head,
            routine,
            Legend(tensors, tuple(link.step.layer for _, link in links)),
            reads=tuple((layer, read) for _, layer, read in self.inputs.values()),
            stored=tuple((link.write, link.block) for name, link in links if name in self.alive),
            frees=tuple(n for _, link in links for n in link.step.frees if n not in gone),
        )

    def _stored_type(self, link: _Link) -> TensorType:
        dtype = link.write.stored_type(link.step.layer, self.precision)
        return TensorType(link.block.extent, dtype)


def _rounded(term: Term, rounding: Rounding | None) -> Term:
    return term if rounding is None else rounding.format.round_term(term, rounding.saturate)
