"""Runs a task graph on threads, in the order of its priorities.

A thread that finishes a task takes the next one itself. Dask's own local scheduler hands every task
to a pool and back, and those hand-overs take as long as a typical stage does.
"""

import functools
import heapq
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from dask.task_spec import Task
from dask.typing import Key

from tensortap.pipeline.lowering import TaskGraph


def compute_on_threads(graph: TaskGraph, threads: int) -> list[Any]:
    """The caller is one of the threads. No task is still running when this returns or raises."""
    run = _Run(graph)
    work_together(run.work, run.stop, threads)
    return [run.values[key] for key in graph.results]


def work_together(work: Callable[[], None], stop: Callable[[], None], threads: int) -> None:
    """Call `work` on each thread. When one fails, `stop` must make the others return."""

    def guarded() -> None:
        try:
            work()
        except BaseException as error:
            failures.append(error)
            stop()

    failures: list[BaseException] = []
    helpers = [_pool(threads, os.getpid()).submit(guarded) for _ in range(threads - 1)]
    guarded()
    try:
        wait([helper for helper in helpers if not helper.cancel()])
    except BaseException:
        stop()
        wait(helpers)
        raise
    if failures:
        raise failures[0]


class _Run:
    def __init__(self, graph: TaskGraph) -> None:
        by_priority = sorted(graph.groups, key=lambda group: -group.priority)
        self.tasks = [task for group in by_priority for task in group.tasks.values()]
        self.missing = [len(task.dependencies) for task in self.tasks]
        self.ready = [number for number, count in enumerate(self.missing) if not count]  # a heap
        self.dependents = defaultdict[Key, list[int]](list)
        self.readers = Counter(graph.results + graph.held)
        for number, task in enumerate(self.tasks):
            for key in task.dependencies:
                self.dependents[key].append(number)
                self.readers[key] += 1
        self.values: dict[Key, Any] = {}
        self.left, self.changed = len(self.tasks), threading.Condition(threading.Lock())

    def work(self) -> None:
        while (number := self._take()) is not None:
            task = self.tasks[number]
            self._finish(task, task({key: self.values[key] for key in task.dependencies}))

    def stop(self) -> None:
        with self.changed:
            self.left = 0
            self.changed.notify_all()

    def _take(self) -> int | None:
        with self.changed:
            while self.left > 0 and not self.ready:
                self.changed.wait()
            if self.left <= 0:
                return None
            number = heapq.heappop(self.ready)
            if self.ready:
                self.changed.notify()
            return number

    def _finish(self, task: Task, value: object) -> None:
        with self.changed:
            self.values[task.key] = value
            for key in task.dependencies:
                self.readers[key] -= 1
                if not self.readers[key]:
                    del self.values[key]
            for dependent in self.dependents[task.key]:
                self.missing[dependent] -= 1
                if not self.missing[dependent]:
                    heapq.heappush(self.ready, dependent)
            self.left -= 1
            if not self.left:
                self.changed.notify_all()


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, so it needs a pool of its own."""
    return ThreadPoolExecutor(threads - 1, "tensortap")
