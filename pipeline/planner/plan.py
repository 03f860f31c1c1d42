"""The driver of the passes. A plan depends on the inputs' shapes and types, never their values."""

from collections.abc import Mapping
from dataclasses import dataclass

from tensortap.ops.tensors import TensorType
from tensortap.pipeline.dispatch.binding import Binding
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph, Node
from tensortap.pipeline.planner.budget import programs_within_limit
from tensortap.pipeline.planner.memory import Slot, plan_memory
from tensortap.pipeline.planner.program import Programs
from tensortap.pipeline.planner.shapes import infer_facts
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.pipeline.targets.target import Pooling, one_pool


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Plan:
    """`stages` holds, in order, the programs of each stage's blocks."""

    graph: Graph
    bindings: Mapping[Node, Binding]
    facts: Facts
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
    return Plan(
        graph, bindings, facts, programs, plan_memory(graph, reuse, pooling), reuse, parallelism
    )
