"""Runs task graphs on a `distributed` cluster: one that we start, or the user's."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import dask
import distributed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.system import CPU_COUNT
from dask.task_spec import TaskRef
from dask.typing import Key
from distributed.client import FutureCancelledError
from distributed.comm.core import CommClosedError

from tensortap.ops.blocks import Block
from tensortap.pipeline.errors import RunFailed, UserError
from tensortap.pipeline.executors import one_blas_thread
from tensortap.pipeline.lowering import TaskGraph, TaskGroup
from tensortap.pipeline.sources import SMALL_VALUES, FileSource, FileStamp, MemorySource, Source
from tensortap.pipeline.store import is_store

_log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 10
_LOOPBACK = "127.0.0.1"  # Dask's default address for a dashboard is every interface


class Cluster:
    def __init__(self, client: distributed.Client, owned: ExitStack | None = None) -> None:
        self.client = client
        self._owned = owned or ExitStack()

    @classmethod
    def local(cls, workers: int | None, threads: int | None, dashboard: bool) -> Self:
        workers = workers or max(1, CPU_COUNT // (threads or 1))
        with ExitStack() as owned:
            cluster = distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=threads or max(1, CPU_COUNT // workers),
                host=_LOOPBACK,
                dashboard_address=f"{_LOOPBACK}:0",
                worker_dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": dashboard},
                silence_logs=logging.CRITICAL,  # a task's error is reported once, by the client
            )
            owned.enter_context(cluster)
            client = owned.enter_context(distributed.Client(cluster, set_as_default=False))
            return cls(client, owned.pop_all())

    @classmethod
    def at(cls, address: str) -> Self:
        try:
            client = distributed.Client(
                address, timeout=_PATIENCE_SECONDS / 2, set_as_default=False
            )
        except ValueError as error:
            raise UserError(
                f"{address!r} is not an address like tcp://HOST:8786: {error}"
            ) from None
        except OSError as error:
            raise RunFailed(f"No Dask scheduler answers at {address}.") from error
        owned = ExitStack()
        owned.callback(client.close)
        return cls(client, owned)

    def thread_count(self) -> int:
        with _as_run_failure():
            return sum(self._workers().values())

    def share(self, sources: Mapping[str, Source]) -> Mapping[str, Source | TaskRef]:
        """Workers read the files that they can see. Other large arrays are sent to them."""
        files = {source.file for source in sources.values() if isinstance(source, FileSource)}
        with _as_run_failure():
            unseen = set[FileStamp]().union(*self._on_workers(_prepare_worker, files))
            sent = {
                name: MemorySource(source.read(Block.whole(source.type.shape)))
                if isinstance(source, FileSource)
                else source
                for name, source in sources.items()
                if source.type.size > SMALL_VALUES
                and (not isinstance(source, FileSource) or source.file in unseen)
            }
            futures = (
                self.client.scatter([*sent.values()], broadcast=True, hash=False) if sent else []
            )
        return {**sources, **dict(zip(sent, futures, strict=True))}

    def check_reaches(self, store: str) -> None:
        with _as_run_failure():
            if not all(self._on_workers(is_store, store)):
                raise UserError(
                    f"Not every worker can see {store}. Give -o a place that they share."
                )

    def compute(self, graph: TaskGraph) -> list[Any]:
        with _as_run_failure(), one_blas_thread():
            threads = [worker for worker, count in self._workers().items() for _ in range(count)]
            layers = {group.name: _layer(group, threads) for group in graph.groups}
            annotated = HighLevelGraph(layers, _dependencies(graph))
            # Fusion of tasks would drop their annotations.
            with dask.config.set({"optimization.fuse.active": False}):
                futures = self.client.get(annotated, graph.results + graph.held, sync=False)
            try:
                self._wait(futures[0])
                return list(self.client.gather(futures[: len(graph.results)]))
            finally:
                for future in futures:
                    future.release()

    def close(self) -> None:
        self._owned.close()

    def _workers(self) -> dict[str, int]:
        """Each worker's threads, in a fixed order so that a block finds its cached weights."""
        try:
            self.client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
        except TimeoutError:
            raise RunFailed("The scheduler has no workers. Start one with `dask worker`.") from None
        return dict(sorted(self.client.nthreads().items()))

    def _wait(self, future: distributed.Future[Any]) -> None:
        """Dask itself would wait forever on a cluster that has lost all its workers."""
        while not future.done():
            try:
                future.exception(timeout=1)
            except TimeoutError:
                self._workers()

    def _on_workers(self, function: Any, *arguments: object) -> list[Any]:
        try:
            return list(self.client.run(function, *arguments).values())
        except ImportError as error:
            raise UserError(f"Install tensortap on every worker: {error}.") from None


def _layer(group: TaskGroup, threads: list[str]) -> MaterializedLayer:
    annotations = group.annotations | {"priority": group.priority}
    if group.spread:
        # Left alone, the scheduler queues all of a stage's blocks where their input happens to be.
        count = len(group.tasks)
        places = {key: [threads[k * len(threads) // count]] for k, key in enumerate(group.tasks)}
        annotations |= {"workers": places.get, "allow_other_workers": True}
    return MaterializedLayer(group.tasks, annotations=annotations)


def _dependencies(graph: TaskGraph) -> dict[str, set[str]]:
    groups: dict[Key, str] = {key: group.name for group in graph.groups for key in group.tasks}
    return {
        group.name: {
            groups[k] for task in group.tasks.values() for k in task.dependencies if k in groups
        }
        for group in graph.groups
    }


def _prepare_worker(files: set[FileStamp]) -> set[FileStamp]:
    """Hold BLAS to one thread, as a nanny would have, and return the files that are not here."""
    one_blas_thread()
    return {file for file in files if not file.is_current()}


@contextmanager
def _as_run_failure() -> Iterator[None]:
    try:
        yield
    except (distributed.KilledWorker, FutureCancelledError, CommClosedError) as error:
        raise RunFailed(f"The cluster lost the run: {error}") from error
