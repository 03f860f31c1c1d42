"""Traces pointwise steps, and joins each run of them to the step that feeds it.

A chain gives the bits and the statistics that its steps would. Neither depends on the precision or
on the taps, so this is done once for a plan.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tensortap.ops.pointwise.formulas import Formula, Term, Untraceable
from tensortap.ops.pointwise.instructions import Opcode
from tensortap.ops.tensors import FLOAT32, Array, compute_dtype
from tensortap.pipeline.errors import KERNEL_ERRORS, layer_failed
from tensortap.pipeline.planner.program import Chain, Link, Read, Step, Write

_MAX_STEPS = 64
_MAX_ARRAYS = 8  # that a chain reads or leaves behind, since it holds them all at once
_MAX_CONSTANT_VALUES = 4096


def is_constant(read: Read) -> bool:
    """True of a weight so small that a chain's routine holds its values."""
    return read.is_weight and read.block is not None and read.block.size <= _MAX_CONSTANT_VALUES


def traced(step: Step, values: Mapping[str, Array]) -> Formula | None:
    """Of a pointwise kernel, over its arguments' positions. `values` has the small weights'."""

    def argument(position: int, read: Read | Array | None) -> Term | Array | None:
        if not isinstance(read, Read):
            return read
        if read.block is None:
            raise Untraceable("its shape depends on data")
        known = read.is_weight and read.name in values
        value = np.asarray(values[read.name][read.block.index]) if known else None
        if compute_dtype(read.dtype) == FLOAT32:
            return Term.fetched(read.block.shape, position, is_constant(read), value)
        if value is None:  # a weight of another type is never rounded, so it can be a literal
            raise Untraceable("the machine computes in float32")
        return value

    if (link := _as_link(step)) is None:
        return None
    try:
        term = step.function(*(argument(*pair) for pair in enumerate(step.reads)))
    except Untraceable:
        return None
    except KERNEL_ERRORS as error:
        raise layer_failed(step.layer, error) from error
    return term.formula if isinstance(term, Term) and term.shape == link.block.shape else None


def chained(steps: Sequence[Step]) -> Iterator[Step | Chain]:
    links: list[Link] = []
    arrays = set[str]()
    for step in steps:
        link = _as_link(step)
        reads = [r for r in step.reads if isinstance(r, Read) and not is_constant(r)]
        if not (link and len(arrays) + len(reads) < _MAX_ARRAYS and _can_follow(link, links)):
            yield from _finished(links)
            links, arrays = [], set()
        if link is None:
            yield step
            continue
        links.append(link)
        arrays |= {link.write.name, *(read.name for read in reads)}
        arrays -= {name for name in step.frees if any(x.write.name == name for x in links)}
    yield from _finished(links)


def _as_link(step: Step) -> Link | None:
    write = step.writes[0] if len(step.writes) == 1 and not step.bodies else None
    if write and write.block and write.block.size and compute_dtype(write.dtype) == FLOAT32:
        return Link(step, write, write.block)
    return None


def _can_follow(link: Link, links: Sequence[Link]) -> bool:
    formula = link.step.formula
    if not (formula and 0 < len(links) < _MAX_STEPS and link.block.size == links[0].block.size):
        return False
    blocks = {earlier.write.name: earlier.block for earlier in links}
    inside = [r for r in link.step.reads if isinstance(r, Read) and r.name in blocks]
    is_view = formula.opcode == Opcode.FETCH  # which costs nothing outside a chain
    return all(read.block == blocks[read.name] for read in inside) and bool(inside or not is_view)


def _finished(links: list[Link]) -> Iterator[Step | Chain]:
    if not links:
        return
    first, formula = links[0], links[0].step.formula
    if formula is None or formula.opcode == Opcode.FETCH:
        if len(links) == 1:
            yield first.step
            return
        links[0] = first._replace(step=first.step._replace(formula=None))
    accesses = (access for link in links for access in (*link.step.reads, link.write))
    writers = (access.writer for access in accesses if isinstance(access, Read | Write))
    layers = {*(link.step.layer for link in links), *filter(None, writers)}
    yield Chain(tuple(links), tuple(layers))
