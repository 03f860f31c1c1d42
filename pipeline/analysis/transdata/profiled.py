"""The TransData summary of a device's profile, alone or joined to the model's graph."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tensortap.pipeline.analysis.transdata.classifier import Verdict, classify
from tensortap.pipeline.analysis.transdata.flow import Family, Repacking, Step
from tensortap.pipeline.analysis.transdata.planned import plan_flow
from tensortap.pipeline.analysis.transdata.summary import (
    ConversionCollector,
    TransDataSummary,
    added,
    percent,
)
from tensortap.pipeline.analysis.transdata.tasks import Task, guess_flow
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
    iterations: Sequence[Sequence[Task]], predictions: Predictions | None = None
) -> TransDataSummary:
    """Each of `iterations` has the tasks of one pass of one model on one device, in order."""
    total_us = added(task.duration_us for tasks in iterations for task in tasks)
    transdata = [task for tasks in iterations for task in tasks if task.is_transdata]
    if any(task.count is not None for task in transdata):
        count = sum(1 if task.count is None else task.count for task in transdata)
        time = added(task.duration_us for task in transdata)
        return TransDataSummary("device", total_us, time, percent(time, total_us), count, {})
    collector = ConversionCollector()
    for tasks in iterations:
        _collect_iteration(tasks, predictions, collector)
    return collector.summary("device", total_us)


def _collect_iteration(
    tasks: Sequence[Task], predictions: Predictions | None, collector: ConversionCollector
) -> None:
    flow, steps = guess_flow(tasks)
    verdicts = classify(flow)
    neighbours = _heavy_sides(flow) if predictions else {}
    for task, step in zip(tasks, steps, strict=True):
        if repacking := step.repacking:
            known = predictions.match(repacking, neighbours[step]) if predictions else None
            if known and repacking.bytes is None:
                repacking = repacking._replace(bytes=known.repacking.bytes)
            verdict = known.verdict if known else verdicts[step]
            collector.add(
                task.name, task.duration_us, repacking, verdict, known.name if known else None
            )
        elif task.is_transdata:
            collector.add_unknown(task.name, task.duration_us)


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
