"""Runs a task graph on Dask's threaded scheduler, in the plan's order."""

import functools
import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import dask.local
from dask.typing import Key

from tensortap.pipeline.lowering import TaskGraph


def compute_on_threads(graph: TaskGraph, threads: int) -> list[Any]:
    tasks = {key: task for group in graph.groups for key, task in group.tasks.items()}
    groups = {key: group for group in graph.groups for key in group.tasks}
    pool, started = _pool(threads, os.getpid()), list[Future[Any]]()

    # Left alone, the scheduler defers the small tasks, and each of them pins a block.
    def follow_priorities(_: object, state: dict[str, Any]) -> None:
        state["ready"].sort(key=lambda key: groups[key].priority)

    def after_task(key: Key, value: object, dsk: object, state: dict[str, Any], _: int) -> None:
        follow_priorities(dsk, state)
        started[:] = [future for future in started if not future.done()]

    def submit(function: Any, calls: list[tuple[Any, ...]]) -> Future[Any]:
        """Waking a thread takes longer than a quick task does, so those run here."""
        # One thread is the caller's own: a batch's threads would queue for a shared pool of one.
        if threads > 1 and not groups[calls[0][0]].quick:
            started.append(pool.submit(function, calls))
            return started[-1]
        done = Future[Any]()
        done.set_result(function(calls))
        return done

    try:
        values = dask.local.get_async(
            submit,
            threads,
            tasks,
            graph.results + graph.held,
            callbacks=[(None, follow_priorities, None, after_task, None)],
            chunksize=1,
        )
    except Exception:
        wait(started)  # a block that is still running may be writing to the store
        raise
    return list(values[: len(graph.results)])


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, so it needs a pool of its own."""
    return ThreadPoolExecutor(threads, "tensortap")
