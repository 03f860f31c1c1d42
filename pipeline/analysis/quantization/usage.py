"""How a run uses its grids, and how far its tensors are from float32."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensortap.ops.formats.grids import Grid
from tensortap.ops.tensors import Array, DType
from tensortap.pipeline.analysis.verdict.cases import EXACT, Case
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.numerics.policy import Format, Numerics
from tensortap.pipeline.runtime.block_values import BlockValues
from tensortap.pipeline.stats.deviation import INCOMPARABLE, Deviation


class GridUse(NamedTuple):
    """`used` has a flag for each code."""

    scale: float
    size: int
    outside: int
    used: Array

    @classmethod
    def of(cls, values: Array, grid: Grid) -> "GridUse":
        low, high = grid.limits
        steps = np.rint(values[~np.isnan(values)] / grid.scale) + grid.zero_point.astype(np.float32)
        codes, used = steps.clip(low, high), np.zeros(high - low + 1, bool)
        used[codes.astype(np.intp) - low] = True
        return cls(float(grid.scale), values.size, int(np.count_nonzero(codes != steps)), used)

    def merge(self, following: "GridUse") -> "GridUse":
        size, outside = self.size + following.size, self.outside + following.outside
        return GridUse(self.scale, size, outside, self.used | following.used)

    @property
    def clipped(self) -> float:
        return self.outside / max(self.size, 1)

    @property
    def levels(self) -> int:
        return int(self.used.sum())


def grid_uses(numerics: Numerics, case: Case, executor: Executor) -> dict[str, GridUse]:
    """Of each input and result that is rounded to a grid, by its writer or by any reader."""
    graph = case.plan.graph
    accesses = (pair for layer in numerics.layers.values() for pair in layer.tensors)
    whole = ((n, x) for n, x in accesses if isinstance(x, Grid) and not x.scale.ndim)
    grids = {name: grid for name, grid in whole if name not in graph.weights}
    taps = {name: functools.partial(_use, grid) for name, grid in grids.items()}
    run = execute(case.plan, case.feeds, [rounded_when_read(graph, numerics)], taps, executor)
    fed = {name: GridUse.of(x, grids[name]) for name, x in case.feeds.items() if name in grids}
    return run.records.tensors | fed


def deviations(
    tensors: Iterable[str], numerics: Numerics, case: Case, executor: Executor
) -> dict[str, Deviation]:
    taps = dict.fromkeys(tensors, _deviation)
    return execute(case.plan, case.feeds, [EXACT, numerics], taps, executor).records.tensors


def rounded_when_read(graph: Graph, numerics: Numerics) -> Numerics:
    """A tap then sees the values before they are clipped."""
    layers, written = {}, dict[str, Format]()
    for layer in graph.layers:
        own = dict(numerics.of(layer.name).tensors)
        written |= {name: own.pop(name) for name in layer.outputs if name in own}
        read = {name: written[name] for name in layer.inputs if name in written} | own
        layers[layer.name] = numerics.of(layer.name)._replace(tensors=tuple(read.items()))
    return replace(numerics, layers=layers)


def _use(grid: Grid, seen: BlockValues, _: tuple[DType, ...]) -> GridUse:
    return GridUse.of(seen.values[0], grid)


def _deviation(seen: BlockValues, _: tuple[DType, ...]) -> Deviation:
    exact, other = seen.values
    return Deviation.of(exact, other) if exact.shape == other.shape else INCOMPARABLE
