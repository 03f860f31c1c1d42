"""Where a task graph runs. Dask's threads are here, and clusters in `cluster`."""

import functools
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import dask.threaded
import threadpoolctl
from dask.system import CPU_COUNT
from dask.task_spec import TaskRef
from dask.typing import Key

from tensortap.pipeline.lowering import TaskGraph
from tensortap.pipeline.sources import Source


class Executor(Protocol):
    def thread_count(self) -> int:
        """How many tasks can run at once."""

    def share(self, sources: Mapping[str, Source]) -> Mapping[str, Source | TaskRef]:
        """The sources, in a form that tasks can hold."""

    def check_reaches(self, store: str) -> None:
        """Refuse a store that tasks could not write to."""

    def compute(self, graph: TaskGraph) -> list[Any]:
        """The values of the graph's results."""

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Threads:
    count: int | None = None

    def thread_count(self) -> int:
        return self.count or int(CPU_COUNT)

    def share(self, sources: Mapping[str, Source]) -> Mapping[str, Source]:
        return sources

    def check_reaches(self, store: str) -> None:
        """Threads see what this process sees."""

    def compute(self, graph: TaskGraph) -> list[Any]:
        tasks = {key: task for group in graph.groups for key, task in group.tasks.items()}
        priorities = {key: group.priority for group in graph.groups for key in group.tasks}

        # Left alone, the threaded scheduler defers the small tasks, and each of them pins a block.
        def follow_priorities(_: object, state: dict[str, Any]) -> None:
            state["ready"].sort(key=priorities.__getitem__)

        def after_task(key: Key, value: object, dsk: object, state: dict[str, Any], _: int) -> None:
            follow_priorities(dsk, state)

        with one_blas_thread():
            values = dask.threaded.get(
                tasks,
                graph.results + graph.held,
                num_workers=self.thread_count(),
                callbacks=[(None, follow_priorities, None, after_task, None)],
            )
        return list(values[: len(graph.results)])

    def close(self) -> None:
        """Dask keeps its own pool of threads."""


def one_blas_thread() -> AbstractContextManager[object]:
    """Blocks give the parallelism; BLAS threads on top of them would fight for the same cores."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


@functools.cache
def _thread_pools() -> Any:
    return threadpoolctl.ThreadpoolController()
