"""Runs a plan on given inputs. Every job that computes a model goes through here."""

import functools
from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.engine.lowering import lower
from tensortap.pipeline.ir.sources import read_whole
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.runtime.block_values import OutputBuffers, gather
from tensortap.pipeline.runtime.interpreter import RunArguments
from tensortap.pipeline.runtime.records import R, Records, Tap


class Execution(NamedTuple, Generic[R]):
    """`outputs` has the model's outputs in each precision, and `tasks` is the graph's size."""

    records: Records[R]
    outputs: list[dict[str, Array]]
    tasks: int


def execute(
    plan: Plan,
    feeds: Mapping[str, Array],
    precisions: Sequence[Numerics],
    taps: Mapping[str, Tap[R]],
    executor: Executor,
) -> Execution[R]:
    imports = (pair for stage in plan.stages for p in stage for pair in p.imports.items())
    buffers = OutputBuffers({name for name, blocks in imports if len(blocks) > 1})
    arguments = RunArguments(feeds, precisions, taps, buffers)
    graph, [(records, computed)] = executor.compute(functools.partial(lower, plan), plan, arguments)

    def output(name: str, precision: int) -> Array:
        """A copy, since it may be a view of the user's input or of a cached weight."""
        if name in computed:
            return np.array(gather(computed[name], None, precision))
        return np.array(feeds[name] if name in feeds else read_whole(plan.graph.weights[name]))

    outputs = [{n: output(n, at) for n in plan.graph.outputs} for at in range(len(precisions))]
    return Execution(records, outputs, len(graph.tasks))
