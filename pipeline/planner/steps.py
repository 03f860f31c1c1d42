"""Writes a program for each block of each stage."""

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tensortap.ops.blocks import Block, Split, cut
from tensortap.ops.kernels.shape import identity
from tensortap.ops.tensors import Array, compute_dtype
from tensortap.pipeline.dispatch.binding import Argument, Binding
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.flow import FLOW, bodies_of, pass_on
from tensortap.pipeline.ir.graph import Graph, Node
from tensortap.pipeline.planner.chains import chained, traced
from tensortap.pipeline.planner.program import Program, Programs, Read, Step, Write, body_argument
from tensortap.pipeline.planner.rounding import RoundingSites
from tensortap.pipeline.planner.shapes import is_random
from tensortap.pipeline.planner.stages import SplitNode, Stage


def write_programs(
    graph: Graph,
    bindings: Mapping[Node, Binding],
    facts: Facts,
    stages: Sequence[Stage],
    reuse: bool,
) -> list[Programs]:
    """Without `reuse`, every tensor is exported and none is freed."""
    writer = _Writer(graph, bindings, facts, stages)
    read_later = set(graph.outputs)
    programs = []
    for stage in reversed(stages):
        written = [name for member in stage.nodes for name in member.node.outputs if name]
        exports = tuple(name for name in written if name in read_later or not reuse)
        programs.append(tuple(writer.program(stage, k, exports) for k in range(stage.count)))
        read_later.update(*(program.imports for program in programs[-1]))
    return programs[::-1]


class _Writer:
    def __init__(
        self, graph: Graph, bindings: Mapping[Node, Binding], facts: Facts, stages: Sequence[Stage]
    ) -> None:
        self.weights, self.bindings, self.facts = graph.weights, bindings, facts
        self.inputs = {given.name for given in graph.inputs}
        self.sites = RoundingSites(graph, bindings, facts)
        self.blocks = {
            name: self._cut(name, member.split)
            for stage in stages
            for member in stage.members()
            for name in filter(None, member.node.outputs)
        }

    def program(self, stage: Stage, number: int, exports: tuple[str, ...]) -> Program:
        return self._link([self._step(member, number) for member in stage.nodes], exports)

    def _link(self, steps: list[Step], exports: tuple[str, ...]) -> Program:
        """Work out what the steps take from outside, and when each of their tensors is freed."""
        local = {write.name for step in steps for write in step.writes if write}
        last_use: dict[str, int] = {}
        imports: dict[str, range] = {}
        for index, step in enumerate(steps):
            for access in (*step.reads, *map(self._whole, step.captured()), *step.writes):
                if isinstance(access, Read | Write):
                    last_use[name := access.name] = index
                    if name in self.blocks and name not in local:
                        new = self._touched(name, access.block)
                        old = imports.get(name, new)
                        imports[name] = range(min(old.start, new.start), max(old.stop, new.stop))
        frees = defaultdict[int, list[str]](list)
        for name in sorted(local.difference(exports)):
            frees[last_use[name]].append(name)
        steps = [step._replace(frees=tuple(frees[at])) for at, step in enumerate(steps)]
        inputs = tuple(name for name in last_use if name in self.inputs)
        return Program(tuple(steps), tuple(chained(steps)), inputs, imports, exports)

    def _step(self, member: SplitNode, number: int) -> Step:
        node, layer, binding = member.node, member.layer.name, self.bindings[member.node]
        writes = tuple(self._write(name, number) if name else None for name in node.outputs)
        if member.bodies:
            return self._control(member, writes)
        if node.domain == FLOW:
            handed = [
                (body_argument(at), self.facts.dtypes[n]) for at, n in enumerate(node.outputs)
            ]
            entered = tuple(Read(name, None, dtype, True) for name, dtype in handed)
            return Step(layer, binding.function, entered, writes)
        if self.facts.is_folded(node) and self._needs_no_kernel(node):
            return Step(layer, identity, (self._literal(node.outputs[0]),), writes)
        pairs = enumerate(itertools.zip_longest(binding.arguments, member.needs[number]))
        reads = tuple(self._read(member, position, *pair) for position, pair in pairs)
        on_device = binding.on_device if member.layer.rounds else None
        step = Step(layer, binding.function, reads, writes, (), (), on_device, binding.inside)
        return step._replace(formula=traced(step, self.facts.values)) if binding.pointwise else step

    def _control(self, member: SplitNode, writes: tuple[Write | None, ...]) -> Step:
        node, layer, programs = member.node, member.layer.name, []
        for body, stage in zip(bodies_of(node), member.bodies, strict=True):
            results = tuple(self._whole(node.inputs[at]) for at in body.results)
            leaving = tuple(Write(f"\0result {at}", None, r.dtype) for at, r in enumerate(results))
            steps = [
                *(self._step(inner, 0) for inner in stage.nodes),
                Step(layer, pass_on, results, leaving),
            ]
            programs.append(self._link(steps, tuple(write.name for write in leaving)))
        arguments = node.inputs[: bodies_of(node)[0].results.start]
        reads = tuple(self._whole(name) if name else None for name in arguments)
        function = self.bindings[node].function
        if node.op == "Loop" and _has_steady_condition(node, member.bodies[0]):
            function = functools.partial(function, steady=True)
        return Step(layer, function, reads, writes, bodies=tuple(programs))

    def _write(self, name: str, number: int) -> Write:
        block, dtype = self.blocks[name][number], self.facts.dtypes[name]
        return Write(name, block, dtype, self.sites.writers.get(name))

    def _whole(self, name: str) -> Read:
        block, dtype = self._cut(name, ())[0], self.facts.dtypes[name]
        return Read(name, block, dtype, rounds=False, is_weight=name in self.weights)

    def _needs_no_kernel(self, node: Node) -> bool:
        """True of a Shape, whose input would otherwise be gathered only to be measured."""
        return not all(name in self.facts.values for name in node.inputs if name)

    def _read(
        self, member: SplitNode, position: int, name: Argument, need: Block | Array | None
    ) -> Read | Array | None:
        facts, sites, layer, node = self.facts, self.sites, member.layer, member.node
        if isinstance(need, np.ndarray):
            return need
        if not isinstance(name, str):
            return name
        if name in facts.values and sites.is_exact(node, position, name):
            value = self._literal(name)
            return value if need is None else np.asarray(value[need.index])
        return Read(
            name,
            need or self._cut(name, ())[0],
            facts.dtypes[name],
            sites.rounds(layer, node, position, name),
            sites.writers.get(name),
            sites.is_own(layer, name),
            name in self.weights,
        )

    def _literal(self, name: str) -> Array:
        return np.asarray(self.facts.values[name], compute_dtype(self.facts.dtypes[name]))

    def _cut(self, name: str, split: Split) -> Sequence[Block | None]:
        return cut(self.facts.shapes[name], split) if name in self.facts.shapes else [None]

    def _touched(self, name: str, need: Block | None) -> range:
        """An empty read touches no block, but still takes one, for the tensor's type."""
        blocks = self.blocks[name]
        if len(blocks) == 1 or need is None or not need.size:
            return range(1)
        corners = (tuple(span[0] for span in need.spans), tuple(span[1] - 1 for span in need.spans))
        first, last = (bisect.bisect(blocks, corner, key=_corner) for corner in corners)
        return range(first - 1, last)


def _has_steady_condition(loop: Node, body: Stage) -> bool:
    """Whether a loop's condition depends neither on the trip, nor on the state, nor on chance."""
    entry, *nodes = (member.node for member in body.members())
    changing = {entry.outputs[0], *entry.outputs[2:]}
    for node in nodes:
        if is_random(node) or not changing.isdisjoint(node.inputs):
            changing.update(node.outputs)
    return loop.inputs[bodies_of(loop)[0].results.start] not in changing


def _corner(block: Block | None) -> tuple[int, ...]:
    return tuple(start for start, _ in block.spans) if block else ()
