"""Runs stages of tasks on threads. No task starts before all those of earlier stages have ended.

A stage's tasks are about equal, but cores are not: a laptop has two kinds, and a virtual machine
shares them. So a thread that is halfway through a task, and ahead, trades with the hindmost.
"""

import itertools
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensortap.ops.launches import Launch
from tensortap.pipeline.threaded import work_together

Stages = Sequence[Sequence[Sequence[Launch]]]  # a task is calls, to be made in order

_FEWEST_SECONDS = 0.02  # to get halfway; a briefer task gains less than two cold caches cost


def run_in_lockstep(stages: Stages, threads: int) -> None:
    """The caller is one of the threads. No call is still running when this returns or raises."""
    run = _Run(stages)
    work_together(run.work, run.stop, threads)


@dataclass(slots=True, eq=False)
class _Task:
    """`after` tasks must end first. `offered` is one whose thread waits to take this instead."""

    calls: Sequence[Launch]
    after: int
    made: int = 0
    offered: "_Task | None" = None

    @property
    def progress(self) -> float:
        return self.made / max(1, len(self.calls))


class _Run:
    def __init__(self, stages: Stages) -> None:
        earlier = zip(stages, itertools.accumulate(map(len, stages), initial=0), strict=False)
        self.left = [_Task(calls, after) for stage, after in earlier for calls in stage][::-1]
        self.untraded, self.ended, self.stopped = set[_Task](), 0, False
        self.changed = threading.Condition(threading.Lock())

    @np.errstate(all="ignore")  # overflow and NaN are findings here, not faults
    def work(self) -> None:
        while task := self._take():
            began = time.perf_counter()
            while task.made < len(task.calls) and not self.stopped:
                task.calls[task.made]()
                with self.changed:
                    task.made += 1
                    if task.offered:
                        task = self._accept(task, task.offered)
                    elif task.made == len(task.calls) // 2 and task in self.untraded:
                        task = self._offer(task, time.perf_counter() - began)
            with self.changed:
                self.untraded.discard(task)
                self.ended += 1

    def stop(self) -> None:
        with self.changed:
            self.stopped = True
            self.left.clear()
            self.changed.notify_all()

    def _take(self) -> _Task | None:
        """Whoever ends a stage starts the next at once, and wakes the others if it has more."""
        with self.changed:
            self.changed.wait_for(self._may_go_on)
            task = self.left.pop() if self.left else None
            if task:
                self.untraded.add(task)
            if self._may_go_on():
                self.changed.notify_all()
            return task

    def _may_go_on(self) -> bool:
        return not self.left or self.left[-1].after <= self.ended

    def _offer(self, task: _Task, seconds: float) -> _Task:
        """Tasks that still wait for a thread even things out by themselves."""
        hindmost = min(self.untraded, key=lambda other: other.progress)
        is_ahead = hindmost.progress < task.progress
        if seconds < _FEWEST_SECONDS or not is_ahead or (self.left and self._may_go_on()):
            return task
        self.untraded -= {task, hindmost}
        hindmost.offered = task
        self.changed.wait_for(lambda: self.stopped or not hindmost.offered)
        return hindmost

    def _accept(self, task: _Task, offered: _Task) -> _Task:
        task.offered = None
        self.changed.notify_all()
        return offered
