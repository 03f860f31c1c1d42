"""Chooses each node's split, and groups consecutive nodes that share one into stages."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tensortap.ops.blocks import Block, Split, cut, splits
from tensortap.ops.kernels.rules import Needs, Rule
from tensortap.pipeline.dispatch.binding import Binding
from tensortap.pipeline.errors import KERNEL_ERRORS
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.flow import Body, bodies_of, scopes
from tensortap.pipeline.ir.graph import Graph, Layer, Node

MAX_BLOCKS = 1024
_SMALL_BYTES = 1_000_000  # a node that touches less is quicker than the tasks that would split it
_LARGE_BLOCK_BYTES = 32 << 20


class Parallelism(NamedTuple):
    """`blocks` is the user's own count, which holds for tensors of any size."""

    threads: int
    blocks: int | None = None
    memory_limit: int | None = None


@dataclass(frozen=True, slots=True)
class SplitNode:
    """A node, and for each of its blocks what the block needs of each argument."""

    layer: Layer
    node: Node
    split: Split
    needs: tuple[Needs, ...]
    bodies: tuple["Stage", ...] = ()


@dataclass(slots=True)
class Stage:
    """Block k of every node here needs, from inside the stage, only block k of earlier nodes."""

    count: int
    nodes: list[SplitNode] = field(default_factory=list)
    blocks: dict[str, list[Block]] = field(default_factory=dict)

    def members(self) -> Iterator[SplitNode]:
        """Its nodes, and those of their bodies."""
        for member in self.nodes:
            for body in member.bodies:
                yield from body.members()
            yield member


def form_stages(
    graph: Graph, bindings: Mapping[Node, Binding], facts: Facts, parallelism: Parallelism
) -> list[Stage]:
    """Folded nodes run first, in a stage of their own, so that they never break a run of layers."""
    folded = Stage(1)
    stages: list[Stage] = []
    body_of, bodies = scopes(graph), defaultdict[Body, Stage](lambda: Stage(1))
    for layer, node in graph.nodes():
        own_bodies = tuple(bodies[body] for body in bodies_of(node))
        options = _Options(SplitNode(layer, node, (), ((),), own_bodies), bindings[node], facts)
        if layer in body_of:  # control flow runs whole
            bodies[body_of[layer]].nodes.append(options.whole)
            continue
        if facts.is_folded(node):
            folded.nodes.append(options.whole)
            continue
        own = next(options.up_to(options.wanted_count(parallelism)), options.whole)
        joining = options.joining(stages[-1], own) if stages else None
        if joining is None:
            stages.append(Stage(len(own.needs)))
        chosen = joining or own
        stages[-1].nodes.append(chosen)
        stages[-1].blocks |= {
            name: cut(facts.shapes[name], chosen.split)
            for name in node.outputs
            if chosen.split and name
        }
    return [folded, *stages] if folded.nodes else stages


@dataclass(slots=True)
class _Options:
    """The ways in which one node can run."""

    whole: SplitNode
    binding: Binding
    facts: Facts

    @property
    def node(self) -> Node:
        return self.whole.node

    def wanted_count(self, parallelism: Parallelism) -> int:
        """About a block for each thread, and more only to bound memory."""
        if parallelism.blocks is not None:
            return parallelism.blocks
        read, written = (
            sum(self.facts.type_of(name).nbytes for name in names if name in self.facts.shapes)
            for names in (self.node.inputs, self.node.outputs)
        )
        if read + written < _SMALL_BYTES:
            return 1
        rounds = math.ceil(written / parallelism.threads / _LARGE_BLOCK_BYTES)
        return min(parallelism.threads * rounds, MAX_BLOCKS)

    def up_to(self, count: int) -> Iterator[SplitNode]:
        """The splits that the node's rule allows, finest first."""
        rule, operands = self.binding.rule, self._operands()
        if rule is None or operands is None:
            return
        shape, *others = (self.facts.shapes[name] for name in self.node.outputs if name)
        for split in splits(shape, count):
            if all(other[: len(split)] == shape[: len(split)] for other in others):
                needs = [_needs(rule, block, operands) for block in cut(shape, split)]
                allowed = tuple(need for need in needs if need is not None)
                if len(allowed) == len(needs):
                    yield replace(self.whole, split=split, needs=allowed)

    def joining(self, stage: Stage, own: SplitNode) -> SplitNode | None:
        """The split with which the node can run in the stage's tasks, and lose no parallelism."""
        if len(own.needs) > stage.count:
            return None
        candidates = [own] if len(own.needs) == stage.count else self.up_to(stage.count)
        return next((option for option in candidates if self._fits(option, stage)), None)

    def _fits(self, option: SplitNode, stage: Stage) -> bool:
        if len(option.needs) != stage.count:
            return False
        for position, name in self.binding.tensors():
            for held, needs in zip(stage.blocks.get(name, ()), option.needs, strict=False):
                need = needs[position] if position < len(needs) else None
                if not (isinstance(need, Block) and held.contains(need)):
                    return False
        return True

    def _operands(self) -> Sequence[object] | None:
        """The rule's arguments, unless a shape or a setting depends on data."""
        facts, settings = self.facts, self.binding.settings
        if not all(name in facts.shapes for name in self.node.inputs + self.node.outputs if name):
            return None
        if any(at in settings and name not in facts.values for at, name in self.binding.tensors()):
            return None
        return facts.operands(self.binding.arguments, settings)


def _needs(rule: Rule, block: Block, operands: Sequence[object]) -> Needs | None:
    """ONNX's inference lets some malformed nodes by. They run whole, for the kernel to refuse."""
    try:
        needs = rule(block, *operands)
        for need, operand in zip(needs or (), operands, strict=False):
            if isinstance(need, Block):
                ends = zip(need.spans, getattr(operand, "shape", ()), strict=True)
                if any(stop > length for (_, stop), length in ends):
                    return None
    except KERNEL_ERRORS:
        return None
    return needs
