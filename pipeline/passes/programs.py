"""Writes a program for each block of each stage."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tensortap.ops.blocks import Block, Split, cut
from tensortap.ops.kernels.shape import identity
from tensortap.ops.tensors import Array, compute_dtype
from tensortap.pipeline.binding import Argument, Binding
from tensortap.pipeline.flow import FLOW, bodies_of, pass_on
from tensortap.pipeline.graph import Graph, Node
from tensortap.pipeline.passes.exact import exact_tensors
from tensortap.pipeline.passes.shapes import Facts
from tensortap.pipeline.passes.stages import SplitNode, Stage
from tensortap.pipeline.program import Program, Programs, Read, Step, Write, body_argument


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
        self.exact = exact_tensors(graph, bindings, facts)
        self.rounded_by = {
            name: layer.follows or layer.name
            for layer in graph.layers
            for name in layer.outputs
            if layer.rounds and name not in self.exact
        }
        self.owners = {name: layer for layer in graph.layers for name in layer.written}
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
        imports = defaultdict[str, set[int]](set)
        for index, step in enumerate(steps):
            for access in (*step.reads, *map(self._whole, step.captured()), *step.writes):
                if isinstance(access, Read | Write):
                    last_use[access.name] = index
                    if access.name in self.blocks and access.name not in local:
                        imports[access.name].update(self._touched(access.name, access.block))
        frees = defaultdict[int, list[str]](list)
        for name in sorted(local.difference(exports)):
            frees[last_use[name]].append(name)
        return Program(
            steps=tuple(step._replace(frees=tuple(frees[i])) for i, step in enumerate(steps)),
            weights=tuple(name for name in last_use if name in self.weights),
            inputs=tuple(name for name in last_use if name in self.inputs),
            imports={name: tuple(sorted(numbers)) for name, numbers in imports.items()},
            exports=exports,
        )

    def _step(self, member: SplitNode, number: int) -> Step:
        node, layer, binding = member.node, member.layer.name, self.bindings[member.node]
        writes = tuple(
            self._write(name, number, member.layer.follows) if name else None
            for name in node.outputs
        )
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
        unsettled = any(isinstance(r, Read) for at, r in enumerate(reads) if at in binding.settings)
        step = Step(layer, binding.function, reads, writes, pointwise=binding.pointwise)
        return step._replace(deferrable=True) if binding.deferrable and not unsettled else step

    def _control(self, member: SplitNode, writes: tuple[Write | None, ...]) -> Step:
        node, layer, programs = member.node, member.layer.name, []
        for body, stage in zip(bodies_of(node), member.bodies, strict=True):
            results = tuple(self._whole(node.inputs[at]) for at in body.results)
            leaving = tuple(
                Write(f"\0result {at}", None, r.dtype, False) for at, r in enumerate(results)
            )
            steps = [
                *(self._step(inner, 0) for inner in stage.nodes),
                Step(layer, pass_on, results, leaving),
            ]
            programs.append(self._link(steps, tuple(write.name for write in leaving)))
        arguments = node.inputs[: bodies_of(node)[0].results.start]
        reads = tuple(self._whole(name) if name else None for name in arguments)
        return Step(layer, self.bindings[node].function, reads, writes, bodies=tuple(programs))

    def _write(self, name: str, number: int, follows: str | None) -> Write:
        block, dtype = self.blocks[name][number], self.facts.dtypes[name]
        return Write(name, block, dtype, name in self.rounded_by, follows)

    def _whole(self, name: str) -> Read:
        return Read(name, self._cut(name, ())[0], self.facts.dtypes[name], rounds=False)

    def _needs_no_kernel(self, node: Node) -> bool:
        """True of a Shape, whose input would otherwise be gathered only to be measured."""
        return not all(name in self.facts.values for name in node.inputs if name)

    def _read(
        self, member: SplitNode, position: int, name: Argument, need: Block | Array | None
    ) -> Read | Array | None:
        facts, node = self.facts, member.node
        if isinstance(need, np.ndarray):
            return need
        if not isinstance(name, str):
            return name
        feeds_exact = all(n in self.exact and n in facts.static for n in node.outputs if n)
        unrounded = name in self.exact or feeds_exact or position in self.bindings[node].settings
        if unrounded and name in facts.values:
            value = self._literal(name)
            return value if need is None else np.asarray(value[need.index])
        own = self.owners.get(name) is member.layer
        block = need or self._cut(name, ())[0]
        rounds = member.layer.rounds and not (unrounded or own or member.layer.follows)
        return Read(name, block, facts.dtypes[name], rounds, self.rounded_by.get(name), own)

    def _literal(self, name: str) -> Array:
        return np.asarray(self.facts.values[name], compute_dtype(self.facts.dtypes[name]))

    def _cut(self, name: str, split: Split) -> Sequence[Block | None]:
        return cut(self.facts.shapes[name], split) if name in self.facts.shapes else [None]

    def _touched(self, name: str, need: Block | None) -> list[int]:
        """An empty read touches no block, but still takes one, for the tensor's type."""
        blocks = enumerate(self.blocks[name])
        return [k for k, block in blocks if need and block and need.overlap(block)] or [0]
