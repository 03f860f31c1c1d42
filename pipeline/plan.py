"""The driver of the passes. A plan depends on the inputs' shapes and types, never their values."""

from collections.abc import Mapping
from dataclasses import dataclass

from tensortap.ops.tensors import TensorType
from tensortap.pipeline.binding import Binding
from tensortap.pipeline.graph import Graph, Node
from tensortap.pipeline.passes.budget import programs_within_limit
from tensortap.pipeline.passes.memory import Pooling, Slot, one_pool, plan_memory
from tensortap.pipeline.passes.shapes import infer_facts
from tensortap.pipeline.passes.stages import Parallelism
from tensortap.pipeline.program import Programs


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Plan:
    """`stages` holds, in order, the programs of each stage's blocks."""

    graph: Graph
    bindings: Mapping[Node, Binding]
    stages: list[Programs]
    slots: dict[str, Slot]
    reuse: bool
    parallelism: Parallelism


def make_plan(
    graph: Graph,
    bindings: Mapping[Node, Binding],
    inputs: Mapping[str, TensorType],
    parallelism: Parallelism,
    reuse: bool = True,
    pooling: Pooling = one_pool,
) -> Plan:
    facts = infer_facts(graph, bindings, inputs)
    programs = programs_within_limit(graph, bindings, facts, parallelism, reuse)
    return Plan(graph, bindings, programs, plan_memory(graph, reuse, pooling), reuse, parallelism)
