"""Runs stages of tasks on threads. No task starts before all those of earlier stages have ended."""

import itertools
import threading
from collections.abc import Callable, Sequence

from tensortap.pipeline.threaded import work_together

Stages = Sequence[Sequence[Callable[[], object]]]


def run_in_lockstep(stages: Stages, threads: int) -> None:
    """The caller is one of the threads. No task is still running when this returns or raises."""
    run = _Run(stages)
    work_together(run.work, run.stop, threads)


class _Run:
    def __init__(self, stages: Stages) -> None:
        earlier = zip(stages, itertools.accumulate(map(len, stages), initial=0), strict=False)
        self.left = [(count, task) for stage, count in earlier for task in stage][::-1]
        self.ended, self.changed = 0, threading.Condition(threading.Lock())

    def work(self) -> None:
        while task := self._take():
            task()
            with self.changed:
                self.ended += 1

    def stop(self) -> None:
        with self.changed:
            self.left.clear()
            self.changed.notify_all()

    def _take(self) -> Callable[[], object] | None:
        """Whoever ends a stage starts the next at once, and wakes a thread for the task after."""
        with self.changed:
            while self._must_wait():
                self.changed.wait()
            task = self.left.pop()[1] if self.left else None
            if not self._must_wait():
                self.changed.notify()
            return task

    def _must_wait(self) -> bool:
        return bool(self.left) and self.ended < self.left[-1][0]
