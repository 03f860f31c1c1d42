"""The mean error that rounding leaves in each channel of a product, which its bias can take."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensortap.ops.tensors import Array, DType
from tensortap.pipeline.analysis.quantization.products import Product
from tensortap.pipeline.analysis.quantization.usage import rounded_when_read
from tensortap.pipeline.analysis.verdict.cases import EXACT, Case
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.runtime.block_values import BlockValues


class MeanError(NamedTuple):
    """By channel: the sum of what is missing, and the count of the values."""

    sums: Array
    counts: Array

    def merge(self, following: "MeanError") -> "MeanError":
        return MeanError(self.sums + following.sums, self.counts + following.counts)

    @property
    def offsets(self) -> Array:
        return np.asarray(np.nan_to_num(self.sums / np.maximum(self.counts, 1), True, 0, 0, 0))


def measured_at(product: Product) -> tuple[str, int]:
    """Its own output: an Add of the bias after it would be given exact inputs."""
    return product.node.outputs[0], product.result_axis


def mean_errors(
    axes: Mapping[str, int], numerics: Numerics, case: Case, executor: Executor
) -> dict[str, MeanError]:
    """Each layer is given exact inputs, so that no error is corrected twice. Its result is taken
    before it is rounded, since a grid may clip what the activation ignores.
    """
    taps = {name: functools.partial(_mean_error, axis) for name, axis in axes.items()}
    precisions = [EXACT, replace(rounded_when_read(case.plan.graph, numerics), local=True)]
    return execute(case.plan, case.feeds, precisions, taps, executor).records.tensors


def _mean_error(axis: int, seen: BlockValues, _: tuple[DType, ...]) -> MeanError:
    missing = np.moveaxis(seen.values[0] - seen.values[1], axis, 0)
    sums, counts = np.zeros((2, seen.block.extent[axis]))
    channels = slice(*seen.block.spans[axis])
    sums[channels] = missing.sum(tuple(range(1, missing.ndim)), np.float64)
    counts[channels] = missing.size // max(len(missing), 1)
    return MeanError(sums, counts)
