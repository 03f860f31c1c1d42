"""Runs a plan on given inputs. Every job that computes a model goes through here."""

from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.executors import Executor
from tensortap.pipeline.findings import Findings, R, Tap
from tensortap.pipeline.lowering import lower
from tensortap.pipeline.pieces import gather
from tensortap.pipeline.plan import Plan
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.sources import MemorySource, Source, is_small, read_whole


class Execution(NamedTuple, Generic[R]):
    """`outputs` has the model's outputs in each precision."""

    findings: Findings[R]
    outputs: list[dict[str, Array]]
    tasks: int


def execute(
    plan: Plan,
    feeds: Mapping[str, Array],
    precisions: Sequence[Precision],
    taps: Mapping[str, Tap[R]],
    executor: Executor,
) -> Execution[R]:
    sources: dict[str, Source] = {name: MemorySource(value) for name, value in feeds.items()}
    sources |= plan.graph.weights
    computed = [name for name in plan.graph.outputs if name not in sources]
    shared = executor.share({n: s for n, s in sources.items() if n in feeds or not is_small(s)})
    graph = lower(plan, shared, precisions, taps, computed, remote=executor.is_remote())
    (findings,), *results = executor.compute(graph)
    pieces = dict(zip(computed, results, strict=True))

    def output(name: str, lane: int) -> Array:
        """A copy, since an output may be a view of the user's input or of a cached weight."""
        if name in pieces:
            return np.array(gather(pieces[name], None, lane))
        return np.array(read_whole(sources[name]))

    lanes = range(len(precisions))
    outputs = [{name: output(name, lane) for name in plan.graph.outputs} for lane in lanes]
    return Execution(findings, outputs, graph.size)
