"""Holds a plan to a memory limit: by more blocks where that helps, and otherwise by refusing it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import psutil
from dask.utils import format_bytes

from tensortap.ops.tensors import compute_dtype
from tensortap.pipeline.dispatch.binding import Binding
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph, Node
from tensortap.pipeline.planner.program import Program, Programs, Read, Write, last_readers
from tensortap.pipeline.planner.stages import MAX_BLOCKS, Parallelism, form_stages
from tensortap.pipeline.planner.steps import write_programs


class Peak(NamedTuple):
    bytes: int
    layer: str


def programs_within_limit(
    graph: Graph,
    bindings: Mapping[Node, Binding],
    facts: Facts,
    parallelism: Parallelism,
    reuse: bool,
) -> list[Programs]:
    limit = parallelism.memory_limit or psutil.virtual_memory().total
    count, best = parallelism.threads, None
    while True:
        stages = form_stages(graph, bindings, facts, parallelism._replace(threads=count))
        programs = write_programs(graph, bindings, facts, stages, reuse)
        peak = peak_memory(programs, graph.outputs, parallelism.threads, reuse)
        if peak.bytes <= limit:
            return programs
        count *= 4
        if parallelism.blocks or count > MAX_BLOCKS or (best and peak.bytes >= best.bytes):
            raise UserError(_too_large(min(peak, best or peak), limit, parallelism))
        best = peak


def peak_memory(
    stages: Sequence[Programs], outputs: Sequence[str], threads: int, reuse: bool
) -> Peak:
    """The most bytes of tensors held at once. Weights and data-dependent shapes are left out."""
    last_reader = last_readers(stages, outputs) if reuse else {}
    peak, held, released = Peak(0, ""), 0, defaultdict[int, int](int)
    for at, programs in enumerate(stages):
        exported = set(programs[0].exports)
        for program in programs:
            for write in program.writes():
                if write.name in exported:
                    held += _bytes(write)
                    released[last_reader.get(write.name, -1)] += _bytes(write)
        working = _working_set(programs[0])
        peak = max(peak, Peak(held + working.bytes * min(threads, len(programs)), working.layer))
        held -= released[at]
    return peak


def _working_set(program: Program) -> Peak:
    """What one task holds beside its exports, and its layer with the largest output."""
    exported, sizes, alive = set(program.exports), dict[str, int](), 0
    peak, busiest = 0, Peak(0, "")
    for step in program.steps:
        written = {write.name: _bytes(write) for write in step.writes if write}
        sizes |= {name: size for name, size in written.items() if name not in exported}
        alive += sum(sizes.get(name, 0) for name in written)
        reads = [read for read in step.reads if isinstance(read, Read)]
        gathered = sum(_bytes(r) for r in reads if len(program.imports.get(r.name, ())) > 1)
        peak = max(peak, alive + gathered)
        busiest = max(busiest, Peak(sum(written.values()), step.layer))
        alive -= sum(sizes[name] for name in step.frees)
    return Peak(peak, busiest.layer)


def _bytes(access: Read | Write) -> int:
    return access.block.size * compute_dtype(access.dtype).itemsize if access.block else 0


def _too_large(peak: Peak, limit: int, parallelism: Parallelism) -> str:
    bound = "--memory-limit is" if parallelism.memory_limit else "this machine has"
    return (
        f"The plan needs {format_bytes(peak.bytes)} of memory ({peak.bytes:,} bytes) around layer "
        f"{peak.layer!r}, and {bound} {format_bytes(limit)}.\n"
        f"Use smaller inputs, {'more --blocks' if parallelism.blocks else 'fewer --threads'}, "
        "or a higher --memory-limit."
    )
