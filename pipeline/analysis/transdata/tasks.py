"""A device's tasks, and the flow that their shapes suggest.

A profile does not say which task reads which. An operand is taken to be the latest result that
nothing has read yet: one of the same shape or, failing that, of as many elements. The second kind
reveals a reshape, which runs no task.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensortap.ops.tensors import Shape
from tensortap.pipeline.analysis.transdata.flow import (
    Family,
    Repacking,
    Role,
    Step,
    family_of,
    role_of,
)


class Operand(NamedTuple):
    """What a profile's row says of one tensor. An `itemsize` of 0 is an unknown type's."""

    format: str
    shape: Shape | None
    dtype: str
    itemsize: int

    @property
    def is_plain(self) -> bool:
        return family_of(self.format) is Family.PLAIN


@dataclass(frozen=True, slots=True, eq=False)
class Task:
    """What a profile's row says, but for its times. The rows of every iteration share one."""

    name: str
    op: str
    is_transdata: bool
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    count: int | None = None  # in a table of totals, of the operator's runs


class Iteration(NamedTuple):
    """One pass of one model on one device, in order."""

    tasks: tuple[Task, ...]
    durations_us: Sequence[float]


def guess_flow(tasks: Sequence[Task]) -> tuple[list[Step], list[Step]]:
    """The flow of one iteration on one device, and the step of each task."""
    flow, steps, results = [], [], _Results()
    for task in tasks:
        step = Step(task.name, task.op, _repacking(task))
        for operand in task.inputs:
            if result := results.take(operand):
                reader = step
                if result.shape != operand.shape:
                    reader = Step(f"reshape before {task.name}", "Reshape", readers=[step])
                    flow.append(reader)
                result.writer.readers.append(reader)
        for operand in task.outputs:
            results.add(operand, step, len(flow))
        flow.append(step)
        steps.append(step)
    return flow, steps


@functools.lru_cache(1 << 14)
def _repacking(task: Task) -> Repacking | None:
    if not (task.is_transdata and task.inputs and task.outputs):
        return None
    source, result = task.inputs[0], task.outputs[0]
    sizes = [0 if x.shape is None else math.prod(x.shape) * x.itemsize for x in (source, result)]
    shape = (result if result.is_plain and not source.is_plain else source).shape
    return Repacking(source.format, result.format, shape, sum(sizes) if all(sizes) else None)


@dataclass(slots=True)
class _Result:
    writer: Step
    shape: Shape
    position: int
    is_read: bool = False


class _Results:
    def __init__(self) -> None:
        self._latest: dict[Hashable, _Result] = {}
        self._unread = defaultdict[Hashable, list[_Result]](list)

    def add(self, operand: Operand, writer: Step, position: int) -> None:
        if not operand.shape:
            return
        result = _Result(writer, operand.shape, position)
        same_shape, same_size = _keys(operand, operand.shape)
        self._newest_unread(same_size)  # which lets go of those that were read
        self._unread[same_size].append(result)
        # Where types are unknown, a cast's result would pass for any later tensor of its shape.
        if operand.dtype or role_of(writer.op) is not Role.COPY:
            self._newest_unread(same_shape)
            self._unread[same_shape].append(result)
            self._latest[same_shape] = result

    def take(self, operand: Operand) -> _Result | None:
        if not operand.shape:
            return None
        same_shape, same_size = _keys(operand, operand.shape)
        result = self._newest_unread(same_shape)
        if result is None:
            reshaped, again = self._newest_unread(same_size), self._latest.get(same_shape)
            newer = reshaped and (again is None or reshaped.position > again.position)
            result = reshaped if newer else again
        if result:
            result.is_read = True
        return result

    def _newest_unread(self, key: Hashable) -> _Result | None:
        results = self._unread.get(key)
        while results and results[-1].is_read:
            results.pop()
        return results[-1] if results else None


@functools.lru_cache(1 << 14)
def _keys(operand: Operand, shape: Shape) -> tuple[Hashable, Hashable]:
    """Plain formats are labelled loosely, and only they can be reshaped."""
    if operand.is_plain:
        return (operand.dtype, shape), (operand.dtype, math.prod(shape))
    return (operand.dtype, shape, operand.format), operand
