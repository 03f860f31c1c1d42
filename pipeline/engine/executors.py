"""Where a task graph runs. Threads are here, and clusters in `cluster`."""

import functools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import dask.threaded
import threadpoolctl
from dask.system import CPU_COUNT

from tensortap.pipeline.engine.lowering import Shared, TaskGraph
from tensortap.pipeline.engine.progress import Progress

T = TypeVar("T")
F = TypeVar("F")
Lower = Callable[..., TaskGraph]

_CALLS_IN_FLIGHT = 4  # for each thread, so that one slow call does not leave the others idle


class Call(NamedTuple):
    """A task that depends on no other. The dashboard shows it under its job's name."""

    job: str
    function: Callable[[], Any]


class Executor:
    """The defaults suit tasks that run in this process, which keeps nothing between runs."""

    def thread_count(self) -> int:
        """How many tasks can run at once."""
        raise NotImplementedError

    def compute(self, lower: Lower, *values: object) -> tuple[TaskGraph, list[Any]]:
        """The graph that `lower` makes, and its results. No task outlives the call.

        `lower` is given a stand-in for each of the `values`, which tasks receive as `Shared`.
        """
        raise NotImplementedError

    def stream(self, calls: Iterable[Call]) -> Generator[Any, None, None]:
        """The calls' results, in order. Only a few calls for each thread are in flight."""
        raise NotImplementedError

    def check_reaches(self, store: str) -> None:
        """Refuse a store that tasks could not write to."""

    def keep(self, name: str, value: T) -> Callable[[], T]:
        """Give `value` to each worker once. Tasks hold the small function that returns it."""
        return lambda: value

    def release(self, name: str) -> None:
        """Let the workers drop what they keep under `name`."""

    def on_workers(self, function: Callable[..., T], *arguments: object) -> list[T]:
        return [function(*arguments)]

    def span(self, job: str) -> AbstractContextManager[object]:
        """Files the tasks that are submitted inside it under `job` on the dashboard."""
        return nullcontext()

    def report(self, progress: Progress) -> None:
        """Show a job's progress on the dashboard."""

    def close(self) -> None:
        """Stop any workers that were started for it."""


@dataclass(frozen=True, slots=True)
class Threads(Executor):
    count: int | None = None

    def thread_count(self) -> int:
        return self.count or int(CPU_COUNT)

    def compute(self, lower: Lower, *values: object) -> tuple[TaskGraph, list[Any]]:
        graph = lower(*map(Shared, values))
        # The pool is this call's own, so that leaving it waits for the tasks that still run.
        with one_blas_thread(), ThreadPoolExecutor(self.thread_count()) as pool:
            results = dask.threaded.get(graph.tasks, graph.results + graph.held, pool=pool)
        return graph, list(results[: len(graph.results)])

    def stream(self, calls: Iterable[Call]) -> Generator[Any, None, None]:
        pool = ThreadPoolExecutor(self.thread_count())
        with one_blas_thread():
            try:
                futures = (pool.submit(call.function) for call in calls)
                yield from (future.result() for future in ahead(futures, self.thread_count))
            finally:
                pool.shutdown(cancel_futures=True)


def ahead(futures: Iterable[F], thread_count: Callable[[], int]) -> Iterator[F]:
    """Draws futures, and so submits them, a few for each thread before they are asked for."""
    window = deque[F]()
    for future in futures:
        window.append(future)
        room = _CALLS_IN_FLIGHT * thread_count()  # workers come and go
        while len(window) >= room:
            yield window.popleft()
    while window:
        yield window.popleft()


def one_blas_thread() -> AbstractContextManager[object]:
    """Blocks give the parallelism; BLAS threads on top of them would fight for the same cores."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


@functools.cache
def _thread_pools() -> Any:
    return threadpoolctl.ThreadpoolController()
