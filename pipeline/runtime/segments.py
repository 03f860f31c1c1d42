"""Assembles a chain's formulas, with the roundings and taps of a run, into the machine's routines.

One routine computes all the precisions. It writes to memory only what a later step reads or a tap
must see, and a chain is cut into segments where what the taps see would take too much.
"""

import functools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

from tensortap.ops.blocks import Block
from tensortap.ops.pointwise.assembly import Result, applied, assemble
from tensortap.ops.pointwise.formulas import Formula, Term, rounded
from tensortap.ops.pointwise.strips import Routine
from tensortap.ops.tensors import FLOAT32, Array, TensorType, compute_dtype
from tensortap.pipeline.numerics.policy import Format
from tensortap.pipeline.planner.chains import is_constant, traced
from tensortap.pipeline.planner.program import Chain, Link, Read, Step
from tensortap.pipeline.runtime.precision_state import PrecisionState
from tensortap.pipeline.runtime.records import DeviationTap, StatisticsTap, Tap

_MAX_SEEN_VALUES = 2 << 20
_MAX_KEPT = 8  # of each chain


class Segment(NamedTuple):
    """Its first inputs are the results of the `head`, if it has one, and the others its `reads`.

    Its outputs are the `stored` links' in each precision, and `scanned` has, for each tensor
    whose statistics it takes, their row of sums and perhaps that of its deviation. `layers` are
    those of the routine's accounts.
    """

    head: Step | None
    routine: Routine
    reads: tuple[tuple[int, str, Read], ...]
    stored: tuple[Link, ...]
    scanned: tuple[tuple[str, TensorType, int, int | None], ...]
    layers: tuple[str, ...]
    frees: tuple[str, ...]


class _Sees(IntEnum):
    NOTHING = auto()
    STATISTICS = auto()
    DEVIATION = auto()
    VALUES = auto()


_SEES: dict[type, _Sees] = {
    type(None): _Sees.NOTHING,
    StatisticsTap: _Sees.STATISTICS,
    DeviationTap: _Sees.DEVIATION,
}
_Tapped = tuple[Link, _Sees]
_assembled = weakref.WeakKeyDictionary[Chain, dict[tuple[object, ...], list[Segment]]]()


def segments(
    chain: Chain, states: Sequence[PrecisionState], taps: Mapping[str, Tap[Any]]
) -> list[Segment]:
    """A run assembles a chain only if no recent one had the same formats in it."""
    scans = tuple([_SEES.get(type(taps.get(x.write.name)), _Sees.VALUES) for x in chain.links])
    policies = (state.numerics for state in states)
    key = scans, *((n.saturate, n.local, n.unbounded, *map(n.of, chain.layers)) for n in policies)
    kept = _assembled.setdefault(chain, {})
    if (found := kept.get(key)) is None:
        if len(kept) >= _MAX_KEPT:
            kept.clear()
        parts = _cut([*zip(chain.links, scans, strict=True)], len(states))
        found = kept[key] = [_Assembly(states).segment(part) for part in parts]
    return found


def _cut(links: Sequence[_Tapped], precisions: int) -> Iterator[Sequence[_Tapped]]:
    start = seen = 0
    for at, (link, scan) in enumerate(links):
        size = link.block.size * precisions * (scan is _Sees.VALUES)
        if seen and seen + size > _MAX_SEEN_VALUES:
            yield links[start:at]
            start, seen = at, 0
        seen += size
    yield links[start:]


def _on_device(step: Step, state: PrecisionState) -> Formula | None:
    if step.on_device and (device := state.device(step, ())):
        return traced(step._replace(function=functools.partial(step.on_device, device)), {})
    return None


class _Assembly:
    def __init__(self, states: Sequence[PrecisionState]) -> None:
        self.states, self.inputs = states, 0
        self.reads: list[tuple[int, str, Read]] = []
        self.fetches: dict[tuple[object, ...], Formula] = {}
        self.written: dict[tuple[str, int], Formula] = {}
        self.formats: dict[Formula, Format] = {}

    def segment(self, links: Sequence[_Tapped]) -> Segment:
        frees = [name for link, _ in links for name in link.step.frees]
        results, stored = list[Result](), list[Link]()
        scanned = list[tuple[str, TensorType, Formula, Formula | None]]()
        for link, scan in links:
            write, compares = link.write, scan is _Sees.DEVIATION
            if is_stored := scan is _Sees.VALUES or write.name not in frees:
                stored.append(link)
            measured = self.states[-compares] if compares or scan is _Sees.STATISTICS else None
            for state in self.states:
                formula = self.written[write.name, state.number] = self._output(link, state)
                reference = self.written[write.name, 0] if compares and state is measured else None
                results.append(Result(formula, state is measured, is_stored, reference))
                if state is measured:
                    kind = TensorType(link.block.extent, write.stored_type(state.numerics))
                    scanned.append((write.name, kind, formula, reference))
        first = links[0][0]
        routine, rows = assemble(results, first.block.size)
        return Segment(
            None if first.step.formula else first.step,
            routine,
            tuple(self.reads),
            tuple(stored),
            tuple(
                (name, kind, rows[x,], rows[y, x] if y else None) for name, kind, x, y in scanned
            ),
            tuple(link.step.layer for link, _ in links for _ in self.states),
            tuple(frees),
        )

    def _output(self, link: Link, state: PrecisionState) -> Formula:
        step, write, block = link
        if step.formula is None:
            formula = self._input(block)
        else:
            formula = applied(
                _on_device(step, state) or step.formula,
                [self._argument(step, r, state) for r in step.reads],
            )
        return self._rounded(formula, block, write.format(state.numerics))

    def _argument(
        self, step: Step, read: Read | Array | None, state: PrecisionState
    ) -> Formula | None:
        if not (isinstance(read, Read) and read.block and compute_dtype(read.dtype) == FLOAT32):
            return None  # it is part of the formula
        if is_constant(read):
            return Term.fetched(read.block.shape, state.read(step.layer, read)).formula
        form, origin = read.format(step.layer, state.numerics), state.origin(read)
        if formula := self.written.get((read.name, origin)):
            return self._rounded(formula, read.block, form)
        if (key := (read.name, read.block, origin, form)) not in self.fetches:
            self.fetches[key] = self._input(read.block)
            self.reads.append((state.number, step.layer, read))
        return self.fetches[key]

    def _input(self, block: Block) -> Formula:
        self.inputs += 1
        return Term.fetched(block.shape, self.inputs - 1).formula

    def _rounded(self, formula: Formula, block: Block, form: Format | None) -> Formula:
        """A reshape of what is rounded stays the same formula, and so shares its statistics."""
        if form is None or self.formats.get(formula) == form:
            return formula
        self.formats[formula := rounded(formula, block, form)] = form
        return formula
