"""Runs stages of tasks on threads. No task starts before all those of earlier stages have ended.

A stage's tasks are about equal, but cores are not: a laptop has two kinds, and a virtual machine
shares them. So a thread with no task joins another's call, if that is divided. Not all calls are,
so a thread that is halfway through a long task, and ahead, also trades with the hindmost.
"""

import functools
import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensortap.ops.launches import Divided, Launch
from tensortap.ops.tensors import Array
from tensortap.pipeline.threaded import work_together

Stages = Sequence[Sequence[Sequence[Launch]]]  # a task is calls, to be made in order

_FEWEST_SECONDS = 0.02  # to get halfway; a briefer task gains less than two cold caches cost
_PARTS_FOR_A_HAND = 2


class Lockstep:
    """All that can be is made ready once, since Python between two kernels finds cold caches."""

    def __init__(self, stages: Stages) -> None:
        calls = (call for stage in stages for task in stage for call in task)
        sizes = [call.new_turns().size for call in calls if isinstance(call, Divided)]
        self._counters = np.zeros(sum(sizes), np.int64)
        turns = iter(np.split(self._counters, [*itertools.accumulate(sizes)]))
        earlier = zip(stages, itertools.accumulate(map(len, stages), initial=0), strict=False)
        self._tasks = [
            ([_ready(call, turns) for call in task], after)
            for stage, after in earlier
            for task in stage
        ]

    def run(self, threads: int) -> None:
        """The caller is one of the threads. No call is running when this returns or raises."""
        self._counters.fill(0)
        run = _Run([_Task(*task) for task in self._tasks])
        work_together(run.work, run.stop, threads)


class _Call(NamedTuple):
    """It has `room` for so many threads."""

    make: Launch
    room: int


def _ready(call: Launch, turns: Iterator[Array]) -> _Call:
    if not isinstance(call, Divided):
        return _Call(call, 1)
    return _Call(functools.partial(call.work, next(turns)), call.parts // _PARTS_FOR_A_HAND or 1)


@dataclass(slots=True, eq=False)
class _Task:
    """`after` tasks must end first. `offered` is one whose thread waits to take this instead.

    So many `hands` are in its current call, which has `room` for so many more.
    """

    calls: Sequence[_Call]
    after: int
    made: int = 0
    offered: "_Task | None" = None
    hands: int = 0
    room: int = 0

    @property
    def progress(self) -> float:
        return self.made / max(1, len(self.calls))


class _Run:
    def __init__(self, tasks: list[_Task]) -> None:
        self.left = tasks[::-1]
        self.running, self.untraded = set[_Task](), set[_Task]()
        self.ended, self.idle, self.stopped = 0, 0, False
        self.changed = threading.Condition(threading.Lock())

    @np.errstate(all="ignore")  # overflow and NaN are findings here, not faults
    def work(self) -> None:
        task, began = None, 0.0
        while True:
            with self.changed:
                task = task and self._leave_call(task, time.perf_counter() - began)
                if not task:
                    task, began = self._find_task(), time.perf_counter()
                if self.stopped or not task:
                    return
                task.hands, task.room = task.hands + 1, task.room - 1
            task.calls[task.made].make()

    def stop(self) -> None:
        with self.changed:
            self.stopped = True
            self.changed.notify_all()

    def _find_task(self) -> _Task | None:
        """Whoever ends a stage starts the next at once, and wakes the others if it has more."""
        while not self.stopped and (self.left or self.running):
            if self._may_start():
                task = self.left.pop()
                self.running.add(task)
                self.untraded.add(task)
                if self._may_start():
                    self.changed.notify_all()
                if self._open_call(task):
                    return task
            elif roomy := [task for task in self.running if task.room]:
                return min(roomy, key=lambda task: (task.hands, task.progress))
            else:
                self.idle += 1
                self.changed.wait()
                self.idle -= 1
        self.changed.notify_all()
        return None

    def _open_call(self, task: _Task) -> _Task | None:
        """None if the task has no more."""
        if task.made == len(task.calls):
            self.running.remove(task)
            self.untraded.discard(task)
            self.ended += 1
            return None
        task.room = task.calls[task.made].room
        if self.idle and task.room > 1:
            self.changed.notify(task.room - 1)
        return task

    def _leave_call(self, task: _Task, seconds: float) -> _Task | None:
        """No part is left for a newcomer. The last thread to leave goes on with the task."""
        task.hands, task.room = task.hands - 1, 0
        if task.hands:
            return None
        task.made += 1
        if task.offered:
            task = self._accept(task, task.offered)
        elif task.made == len(task.calls) // 2 and task in self.untraded:
            task = self._offer(task, seconds)
        return None if self.stopped else self._open_call(task)

    def _may_start(self) -> bool:
        return bool(self.left) and self.left[-1].after <= self.ended

    def _offer(self, task: _Task, seconds: float) -> _Task:
        """Tasks that still wait for a thread even things out by themselves."""
        hindmost = min(self.untraded, key=lambda other: other.progress)
        is_ahead = hindmost.progress < task.progress
        if seconds < _FEWEST_SECONDS or not is_ahead or self._may_start():
            return task
        self.untraded -= {task, hindmost}
        hindmost.offered = task
        self.changed.wait_for(lambda: self.stopped or not hindmost.offered)
        return hindmost

    def _accept(self, task: _Task, offered: _Task) -> _Task:
        task.offered = None
        self.changed.notify_all()
        return offered
