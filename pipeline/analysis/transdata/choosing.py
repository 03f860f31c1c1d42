"""Keeps those layout rewrites for which the target's own layout pass predicts a saving."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensortap.ops.layouts.ascend import NC1HWC0
from tensortap.pipeline.analysis.transdata.planned import plan_flow
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.passes.layout.rewrite import Attempt, Context, Rewrite
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.planner.work import padded_macs


class Cost(NamedTuple):
    """The bytes of each conversion, and the multiply-accumulates as the target pads them.

    `leaving` are the images that are converted out of their blocks.
    """

    conversions: Mapping[str, int]
    work: int
    leaving: frozenset[str]

    @classmethod
    def of(cls, plan: Plan, numerics: Numerics, block: int) -> "Cost":
        steps = plan_flow(plan, numerics)
        return cls(
            {step.name: step.repacking.bytes or 0 for step in steps if step.repacking},
            sum(padded_macs(node, plan.facts, block) for _, node in plan.graph.nodes()),
            frozenset(
                layer.inputs[0]
                for layer in plan.graph.layers
                if layer.conversion and layer.conversion.input_format == NC1HWC0.name
            ),
        )

    @property
    def bytes(self) -> int:
        return sum(self.conversions.values())

    def saves_on(self, before: "Cost") -> bool:
        return self.bytes < before.bytes and len(self.conversions) <= len(before.conversions)


class Change(NamedTuple):
    """A rewrite in one place, with the costs of the whole model on both sides of it."""

    rewrite: Rewrite
    layers: tuple[str, ...]
    graph: Graph
    before: Cost
    after: Cost

    @property
    def gone(self) -> list[str]:
        """Where it adds conversions too, as many of the last are taken to have moved."""
        lost = [name for name in self.before.conversions if name not in self.after.conversions]
        return lost[: max(len(self.before.conversions) - len(self.after.conversions), 0)]


@dataclass(slots=True)
class Chooser:
    """`device_us` has the measured time of those conversions that a device's profile shows.

    `too_costly` gathers the changes that would pay, but for their work.
    """

    rewrites: Sequence[Rewrite]
    context: Callable[[Graph, frozenset[str]], Context]
    cost: Callable[[Graph], Cost]
    max_work: float
    device_us: Mapping[str, float]
    too_costly: list[Change] = field(default_factory=list)

    def changes(self, graph: Graph, cost: Cost) -> Iterator[Change]:
        """Greedy: the work that may be added goes first to whatever saves most for it.

        Each round ranks every attempt once, and then makes them anew in that order.
        """
        context, has_changed = self.context(graph, cost.leaving), True
        while has_changed:
            tried = (
                (rewrite, key, self._change(rewrite, attempt, cost))
                for rewrite in self.rewrites
                for key, attempt in rewrite.attempts(context).items()
            )
            ranked = [
                (self._worth(change), rewrite, key) for rewrite, key, change in tried if change
            ]
            has_changed, self.too_costly = False, []
            for _, rewrite, key in sorted(ranked, key=lambda entry: entry[0], reverse=True):
                attempt = rewrite.attempts(context).get(key)
                if not (change := attempt and self._change(rewrite, attempt, cost)):
                    continue
                if change.after.work > self.max_work:
                    self.too_costly.append(change)
                    continue
                yield change
                cost, has_changed = change.after, True
                context = self.context(change.graph, cost.leaving)

    def _change(self, rewrite: Rewrite, attempt: Attempt, before: Cost) -> Change | None:
        """If it saves."""
        if (proposal := attempt()) is None:
            return None
        layers, graph, is_partial = proposal
        change = Change(rewrite, layers, graph, before, self.cost(graph))
        if change.after.saves_on(before):
            return change
        if not is_partial:
            return None
        following = rewrite.attempts(self.context(graph, change.after.leaving)).values()
        for second in filter(None, (attempt() for attempt in following)):
            if (after := self.cost(second.graph)).saves_on(before):
                return Change(rewrite, layers + second.layers, second.graph, before, after)
        return None

    def _worth(self, change: Change) -> tuple[float, float]:
        added = max(change.after.work - change.before.work, 1)
        saved_us = sum(self.device_us.get(name, 0.0) for name in change.gone)
        return saved_us / added, (change.before.bytes - change.after.bytes) / added
