"""Keeps those layout rewrites for which the target's own layout pass predicts a saving."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensortap.pipeline.analysis.transdata.planned import plan_flow
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.passes.layout.rewrite import Context, Rewrite
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.planner.work import padded_macs


class Cost(NamedTuple):
    """The bytes of each conversion, and the multiply-accumulates as the target pads them."""

    conversions: Mapping[str, int]
    work: int

    @classmethod
    def of(cls, plan: Plan, numerics: Numerics, block: int) -> "Cost":
        steps = plan_flow(plan, numerics)
        return cls(
            {step.name: step.repacking.bytes or 0 for step in steps if step.repacking},
            sum(padded_macs(node, plan.facts, block) for _, node in plan.graph.nodes()),
        )

    @property
    def bytes(self) -> int:
        return sum(self.conversions.values())


class Version(NamedTuple):
    """A graph, with the rewrites that made it and the layers that each one changed."""

    graph: Graph
    cost: Cost
    applied: tuple[tuple[Rewrite, tuple[str, ...], Cost], ...] = ()


@dataclass(frozen=True, slots=True)
class Chooser:
    """`device_us` has the measured time of those conversions that a device's profile shows."""

    rewrites: Sequence[Rewrite]
    context: Callable[[Graph], Context]
    cost: Callable[[Graph], Cost]
    max_work: float
    device_us: Mapping[str, float]

    def best(self, start: Version) -> Version:
        """Greedy: the work that may be added goes to whatever saves most for it."""
        current = start
        while gains := [x for x in self._successors(current) if self._pays(current.cost, x.cost)]:
            before = current.cost
            current = max(gains, key=lambda version: self._worth(before, version.cost))
        return current

    def _successors(self, version: Version) -> Iterator[Version]:
        context = self.context(version.graph)
        for rewrite in self.rewrites:
            for layers, graph in rewrite.proposals(context):
                cost = self.cost(graph)
                yield Version(graph, cost, (*version.applied, (rewrite, layers, cost)))

    def _pays(self, before: Cost, after: Cost) -> bool:
        no_more = len(after.conversions) <= len(before.conversions)
        return no_more and after.bytes < before.bytes and after.work <= self.max_work

    def _worth(self, before: Cost, after: Cost) -> tuple[float, float]:
        gone = before.conversions.keys() - after.conversions.keys()
        added = max(after.work - before.work, 1)
        saved_us = sum(self.device_us.get(name, 0.0) for name in gone)
        return saved_us / added, (before.bytes - after.bytes) / added
