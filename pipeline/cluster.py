"""Runs task graphs on a `distributed` cluster: one that we start, or the user's."""

import functools
import importlib.metadata
import logging
import re
import time
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urljoin

import dask
import distributed
from dask.base import annotate, get_annotations
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import TaskRef
from dask.typing import Key
from distributed.client import ClosedClientError, FutureCancelledError
from distributed.comm.core import CommClosedError

from tensortap.pipeline import dashboard
from tensortap.pipeline.errors import RunFailed, UserError
from tensortap.pipeline.executors import Call, ahead, one_blas_thread
from tensortap.pipeline.locations import exists, remove
from tensortap.pipeline.lowering import TaskGraph, TaskGroup
from tensortap.pipeline.progress import Progress
from tensortap.pipeline.shipping import Parcel, unpack
from tensortap.pipeline.sources import (
    SMALL_VALUES,
    FileSource,
    FileStamp,
    MemorySource,
    Source,
    files_of,
    read_whole,
)
from tensortap.pipeline.store_writer import leave_sign

T = TypeVar("T")

_log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 10
_PACKAGE = "tensortap"


class Cluster:
    """`owned` is closed with it."""

    def __init__(self, client: distributed.Client, owned: ExitStack | None = None) -> None:
        self.client = client
        self._owned = owned or ExitStack()

    def check_versions(self) -> None:
        """Tasks name our functions and classes, so another release would misread them."""
        version, mend = importlib.metadata.version, "Install the same version everywhere."
        with self._as_run_failure():
            self._workers()
            try:
                found = self.client.run(version, _PACKAGE)
                found["the scheduler"] = self.client.run_on_scheduler(version, _PACKAGE)
            except ImportError:
                raise UserError(f"A worker or the scheduler lacks tensortap. {mend}") from None
        ours = version(_PACKAGE)
        for place, theirs in found.items():
            if theirs != ours:
                raise UserError(f"This is tensortap {ours}, but {place} has {theirs}. {mend}")

    def announce(self) -> None:
        with self._as_run_failure():
            self.client.run_on_scheduler(dashboard.post, None)
        link = self.client.dashboard_link
        _log.info(f"The dashboard is at {link}, and our page at {urljoin(link, dashboard.PAGE)}")

    def thread_count(self) -> int:
        with self._as_run_failure():
            return sum(self._workers().values())

    def is_remote(self) -> bool:
        return True

    def share(self, sources: Mapping[str, Source]) -> Mapping[str, Source | TaskRef]:
        """Workers read the files that they can see. Other large arrays are sent to them."""
        unseen = self._unseen(set[FileStamp]().union(*map(files_of, sources.values())))
        readable = {
            name: MemorySource(read_whole(source)) if files_of(source) & unseen else source
            for name, source in sources.items()
        }
        sent = {
            name: source
            for name, source in readable.items()
            if source.type.size > SMALL_VALUES and not isinstance(source, FileSource)
        }
        with self._as_run_failure():
            futures = (
                self.client.scatter([*sent.values()], broadcast=True, hash=False) if sent else []
            )
        return {**readable, **dict(zip(sent, futures, strict=True))}

    def check_reaches(self, store: str) -> None:
        signs = self.on_workers(leave_sign, store)
        seen = [sign for sign in signs if sign and exists(sign)]  # a worker may have its own copy
        for sign in seen:
            remove(sign)
        if len(seen) < len(signs):
            raise UserError(
                f"Not every worker can write to {store}. Give -o a folder that they share, "
                "or an s3:// URL for which they have the keys."
            )

    def compute(self, graph: TaskGraph) -> list[Any]:
        with self._as_run_failure(), one_blas_thread():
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

    def stream(self, calls: Iterable[Call]) -> Generator[Any, None, None]:
        with self._as_run_failure():
            for future in ahead(self._submitted(calls), self.thread_count):
                self._wait(future)
                yield future.result()

    def detach(self, function: Callable[[], object]) -> None:
        """Start a task that outlives this client, and is run again if its worker dies."""
        key = f"tensortap_driver-{uuid.uuid4().hex}"
        with self._as_run_failure():
            future = self.client.submit(function, key=key)
            distributed.fire_and_forget(future)
            while not self.client.run_on_scheduler(_is_held, key):
                time.sleep(0.05)

    def keep(self, name: str, value: T) -> Callable[[], T]:
        parcel = Parcel(value)
        if unseen := self._unseen(parcel.files):
            _log.info("Not every worker can see the model's files, so it is sent to them.")
            parcel = Parcel(value, unseen)
        with self._as_run_failure():
            self.client.register_plugin(parcel, name=name)
        return functools.partial(unpack, name)

    def release(self, name: str) -> None:
        # A cluster that is gone keeps nothing, and another driver of the job may have been first.
        with suppress(RunFailed, ValueError), self._as_run_failure():
            self.client.unregister_worker_plugin(name)

    def on_workers(self, function: Callable[..., T], *arguments: object) -> list[T]:
        with self._as_run_failure():
            return list(self.client.run(function, *arguments).values())

    def span(self, job: str) -> AbstractContextManager[object]:
        span: AbstractContextManager[object] = distributed.span(_PACKAGE, job)
        return span

    def report(self, progress: Progress) -> None:
        with self._as_run_failure():
            self.client.run_on_scheduler(dashboard.post, progress)

    def close(self) -> None:
        self._owned.close()

    def _submitted(self, calls: Iterable[Call]) -> Iterator[distributed.Future[Any]]:
        token, spans = uuid.uuid4().hex, dict[str, Mapping[str, Any]]()
        for number, (job, function) in enumerate(calls):
            if job not in spans:  # entering a span anew would make another of the same name
                with self.span(job):
                    spans[job] = get_annotations()
            label = re.sub(r"[^A-Za-z0-9.]+", "_", job)  # the dashboard cuts a name at a hyphen
            with annotate(**spans[job]):
                key = (f"{label}-{token}", number)
                future = self.client.submit(function, key=key, priority=-number)
            yield future

    def _unseen(self, files: set[FileStamp]) -> set[FileStamp]:
        return set[FileStamp]().union(*self.on_workers(_prepare_worker, files))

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

    def _has_scheduler(self) -> bool:
        """A request can fail before the client has noticed a loss, so its status is not enough."""
        with suppress(Exception):
            if self.client.status == "running":
                self.client.nthreads()
                return True
        return False

    @contextmanager
    def _as_run_failure(self) -> Iterator[None]:
        lost = (distributed.KilledWorker, FutureCancelledError, CommClosedError, ClosedClientError)
        try:
            yield
        except Exception as error:
            # A client without its scheduler fails in many ways, which depend on the moment.
            if not self._has_scheduler():
                raise RunFailed("The connection to the Dask scheduler was lost.") from error
            if isinstance(error, lost):
                raise RunFailed(f"The cluster lost the run: {error}") from error
            raise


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


def _is_held(key: str, dask_scheduler: Any) -> bool:
    task = dask_scheduler.tasks.get(key)
    if task is None:
        return False
    wanted_by = {client.client_key for client in task.who_wants or ()}
    return "fire-and-forget" in wanted_by or task.state in ("memory", "erred")
