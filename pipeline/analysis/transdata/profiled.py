"""The TransData summary of a device's profile, alone or joined to the model's graph."""

import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tensortap.pipeline.analysis.transdata.classifier import Verdict, classify
from tensortap.pipeline.analysis.transdata.flow import Family, Repacking, Step
from tensortap.pipeline.analysis.transdata.planned import plan_flow
from tensortap.pipeline.analysis.transdata.summary import (
    ConversionCollector,
    ConversionRow,
    Runs,
    TransDataSummary,
    added,
    percent,
)
from tensortap.pipeline.analysis.transdata.tasks import Iteration, Task, guess_flow
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import Plan


class _Prediction(NamedTuple):
    name: str
    repacking: Repacking
    verdict: Verdict
    neighbours: list[str]


class Predictions:
    """A plan's conversions, to be found again in a profile.

    The compiler numbers its conversions anew, so they are matched by direction and size. Among
    equals, the task on the heavy side decides, whose name holds those of its layers.
    """

    def __init__(self, plan: Plan, numerics: Numerics) -> None:
        flow = plan_flow(plan, numerics)
        names = {step: layer.names for step, layer in zip(flow, plan.graph.layers, strict=True)}
        verdicts, self._known = classify(flow), defaultdict[Hashable, list[_Prediction]](list)
        for step, neighbours in _heavy_sides(flow).items():
            if step.repacking and step.repacking.shape is not None:
                layers = [name for neighbour in neighbours for name in names[neighbour]]
                prediction = _Prediction(step.name, step.repacking, verdicts[step], layers)
                self._known[_kind(step.repacking)].append(prediction)

    def match(self, repacking: Repacking, neighbours: Iterable[Step]) -> _Prediction | None:
        alike = self._known.get(_kind(repacking), [])
        tasks = "\n".join(step.name for step in neighbours)
        best = max(alike, key=lambda known: _longest_named(known, tasks), default=None)
        if best and _longest_named(best, tasks):
            return best
        equal = [known for known in alike if known.repacking.shape == repacking.shape]
        return equal[0] if len(equal) == 1 else None


def summarise_profile(
    iterations: Sequence[Iteration], predictions: Predictions | None = None
) -> TransDataSummary:
    total_us = added(itertools.chain.from_iterable(x.durations_us for x in iterations))
    if any(task.count is not None for x in iterations for task in x.tasks if task.is_transdata):
        rows = [row for x in iterations for row in zip(*x, strict=True) if row[0].is_transdata]
        count = sum(1 if task.count is None else task.count for task, _ in rows)
        time = added(duration for _, duration in rows)
        return TransDataSummary("device", total_us, time, percent(time, total_us), count, {})
    collector = ConversionCollector()
    # Most iterations have the same tasks, and so the same conversions.
    conversions = functools.cache(lambda tasks: list(_conversions(tasks, predictions, collector)))
    for tasks, durations_us in iterations:
        for position, conversion in conversions(tasks):
            collector.add(conversion, durations_us[position])
    return collector.summary("device", total_us)


def _conversions(
    tasks: Sequence[Task], predictions: Predictions | None, collector: ConversionCollector
) -> Iterator[tuple[int, Runs]]:
    flow, steps = guess_flow(tasks)
    verdicts = classify(flow)
    neighbours = _heavy_sides(flow) if predictions else {}
    for position, (task, step) in enumerate(zip(tasks, steps, strict=True)):
        if repacking := step.repacking:
            known = predictions.match(repacking, neighbours[step]) if predictions else None
            if known and repacking.bytes is None:
                repacking = repacking._replace(bytes=known.repacking.bytes)
            verdict, name = (known.verdict, known.name) if known else (verdicts[step], None)
            yield position, collector.runs_of(ConversionRow.of(task.name, repacking, verdict, name))
        elif task.is_transdata:
            yield position, collector.runs_of(ConversionRow(task.name, 0.0))


def _heavy_sides(flow: Sequence[Step]) -> Mapping[Step, list[Step]]:
    """For each conversion, the steps that read its heavy side, or the one that writes it."""
    sides = {
        step: [] if step.repacking.enters is Family.PLAIN else step.readers
        for step in flow
        if step.repacking
    }
    for step in flow:
        for reader in step.readers:
            if reader.repacking and reader.repacking.enters is Family.PLAIN:
                sides[reader].append(step)
    return sides


def _kind(repacking: Repacking) -> Hashable:
    size = None if repacking.shape is None else math.prod(repacking.shape)
    return repacking.leaves, repacking.enters, size


def _longest_named(known: _Prediction, tasks: str) -> int:
    """Conv_5 is in the name Conv_5function_graph_0, but not in Conv_55."""
    named = (n for n in known.neighbours if re.search(rf"(?<!\d){re.escape(n)}(?!\d)", tasks))
    return max(map(len, named), default=0)
