"""What is measured of one sample for calibration. The records of samples merge."""

import functools
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import DType
from tensortap.pipeline.analysis.verdict.cases import EXACT, Case
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.runtime.block_values import BlockValues
from tensortap.pipeline.runtime.records import Record
from tensortap.pipeline.stats.ranges import Ranges

R = TypeVar("R", bound=Record)


def ranges_of(axes: Mapping[str, int | None], case: Case, executor: Executor) -> dict[str, Ranges]:
    """`axes` has the tensors to measure, each with the axis of its channels."""
    taps = {name: functools.partial(_ranges, axis) for name, axis in axes.items()}
    found = execute(case.plan, case.feeds, [EXACT], taps, executor).records.tensors
    fed = ((name, x) for name, x in case.feeds.items() if name in axes)
    return found | {name: Ranges.of(x, Block.whole(x.shape), axes[name]) for name, x in fed}


def non_finite_in(case: Case, executor: Executor) -> str | None:
    """An input with NaN, or an output that is not finite. An input may be an infinite mask."""
    for name, values in case.feeds.items():
        if (values != values).any():
            return f"its input {name!r} has NaN"
    for name, values in execute(case.plan, case.feeds, [EXACT], {}, executor).outputs[0].items():
        if not np.isfinite(values).all():
            return f"the output {name!r} has NaN or infinity, in float32"
    return None


def merged(earlier: Mapping[str, R], later: Mapping[str, R]) -> dict[str, R]:
    both = {name: earlier[name].merge(record) for name, record in later.items() if name in earlier}
    return {**earlier, **later, **both}


def _ranges(axis: int | None, seen: BlockValues, _: tuple[DType, ...]) -> Ranges:
    return Ranges.of(seen.values[0], seen.block, axis)
