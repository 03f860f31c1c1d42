"""Runs stages of tasks on threads. No task starts before all those of earlier stages have ended.

A stage's tasks are about equal, but cores are not: a laptop has two kinds, and a virtual machine
shares them. So a thread with no task joins another's call, if that is divided. Not all calls are,
so a thread that is halfway through a long task, and ahead, also trades with the hindmost.
"""

import functools
import itertools
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tensortap.ops.launches import Divided, Launch
from tensortap.pipeline.threaded import work_together

Stages = Sequence[Sequence[Sequence[Launch]]]  # a task is calls, to be made in order

_FEWEST_SECONDS = 0.02  # to get halfway; a briefer task gains less than two cold caches cost
_PARTS_FOR_A_HAND = 2


def run_in_lockstep(stages: Stages, threads: int) -> None:
    """The caller is one of the threads. No call is still running when this returns or raises."""
    run = _Run(stages)
    work_together(run.work, run.stop, threads)


@dataclass(slots=True, eq=False)
class _Task:
    """`after` tasks must end first. `offered` is one whose thread waits to take this instead.

    So many `hands` are in its current call, which has `room` for so many more.
    """

    calls: Sequence[Launch]
    after: int
    made: int = 0
    offered: "_Task | None" = None
    call: Launch = field(init=False)
    hands: int = 0
    room: int = 0

    @property
    def progress(self) -> float:
        return self.made / max(1, len(self.calls))


class _Run:
    def __init__(self, stages: Stages) -> None:
        earlier = zip(stages, itertools.accumulate(map(len, stages), initial=0), strict=False)
        self.left = [_Task(calls, after) for stage, after in earlier for calls in stage][::-1]
        self.running, self.untraded = set[_Task](), set[_Task]()
        self.ended, self.stopped = 0, False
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
            task.call()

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
                self.changed.wait()
        self.changed.notify_all()
        return None

    def _open_call(self, task: _Task) -> _Task | None:
        """None if the task has no more."""
        if task.made == len(task.calls):
            self.running.remove(task)
            self.untraded.discard(task)
            self.ended += 1
            return None
        task.call, task.room = task.calls[task.made], 1
        if isinstance(call := task.call, Divided):
            task.call = functools.partial(call.work, call.new_turns())
            task.room = max(1, call.parts // _PARTS_FOR_A_HAND)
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
