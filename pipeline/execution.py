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
    outputs = [
        model_outputs(plan, feeds, {name: gather(pieces[name], None, lane) for name in pieces})
        for lane in range(len(precisions))
    ]
    return Execution(findings, outputs, graph.size)


def model_outputs(
    plan: Plan, feeds: Mapping[str, Array], computed: Mapping[str, Array]
) -> dict[str, Array]:
    """Copies, since an output may be a view of the user's input or of a cached weight."""
    held, weights = {**feeds, **computed}, plan.graph.weights
    return {
        name: np.array(read_whole(weights[name]) if name in weights else held[name])
        for name in plan.graph.outputs
    }
