"""Runs task graphs on a `distributed` cluster: one that we start, or the user's."""

import asyncio
import functools
import importlib.metadata
import logging
import re
import time
import uuid
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, MutableSet, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urljoin

import cachetools.func
import dask
import distributed
from dask.base import annotate, get_annotations
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.typing import Key
from dask.utils import parse_timedelta
from distributed.client import ClosedClientError, FutureCancelledError
from distributed.comm.core import CommClosedError

from tensortap.pipeline.engine import dashboard
from tensortap.pipeline.engine.executors import Call, Executor, Lower, ahead, one_blas_thread
from tensortap.pipeline.engine.lowering import TaskGraph, TaskGroup
from tensortap.pipeline.engine.progress import Progress
from tensortap.pipeline.engine.shipping import Parcel, unpack
from tensortap.pipeline.errors import RunFailed, UserError
from tensortap.pipeline.ir.sources import FileStamp
from tensortap.pipeline.store.locations import exists, remove
from tensortap.pipeline.store.writer import leave_sign

T = TypeVar("T")

_log = logging.getLogger(__name__)
_WAIT_SETTING, _WAIT_SECONDS = "distributed.scheduler.no-workers-timeout", 30
_MAX_ATTEMPTS = 3
_PACKAGE = "tensortap"


class Cluster(Executor):
    """`owned` is closed with it."""

    def __init__(self, client: distributed.Client, owned: ExitStack | None = None) -> None:
        self.client = client
        self._owned = owned or ExitStack()
        self._sent: dict[int, tuple[object, distributed.Future[Parcel]]] = {}
        self._demand: distributed.Future[int] | None = None

    def check_versions(self) -> None:
        """Tasks name our functions and classes, so another release would misread them."""
        version, fix = importlib.metadata.version, "Install the same version everywhere."
        with self._as_run_failure():
            self._workers()
            try:
                found = self.client.run(version, _PACKAGE)
                found["the scheduler"] = self.client.run_on_scheduler(version, _PACKAGE)
            except ImportError:
                raise UserError(f"A worker or the scheduler lacks tensortap. {fix}") from None
        ours = version(_PACKAGE)
        for place, theirs in found.items():
            if theirs != ours:
                raise UserError(f"This is tensortap {ours}, but {place} has {theirs}. {fix}")

    def announce(self) -> None:
        with self._as_run_failure():
            self.client.run_on_scheduler(dashboard.post, None)
        link = self.client.dashboard_link
        _log.info(f"The dashboard is at {link}, and our page at {urljoin(link, dashboard.PAGE)}")

    def thread_count(self) -> int:
        with self._as_run_failure():
            return sum(self._workers().values())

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

    def compute(self, lower: Lower, *values: object) -> tuple[TaskGraph, list[Any]]:
        """Dask runs a lost task again. What only this client has, it sends again."""
        with self._as_run_failure(), one_blas_thread():
            for _ in range(_MAX_ATTEMPTS - 1):
                try:
                    return self._compute(lower(*self._send(values)))
                except (FutureCancelledError, CommClosedError):
                    if not self._has_scheduler():
                        raise
                    self._sent = {}
            return self._compute(lower(*self._send(values)))

    def stream(self, calls: Iterable[Call]) -> Generator[Any, None, None]:
        token, submitted = uuid.uuid4().hex, weakref.WeakSet[distributed.Future[Any]]()
        with self._as_run_failure(), self._settling(token, submitted):
            # Asking lists every worker, which is too much to do for each call.
            thread_count = cachetools.func.ttl_cache(ttl=1)(self.thread_count)
            for future in ahead(self._submitted(calls, token, submitted), thread_count):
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

    def warm(self, calls: Sequence[Callable[[], object]]) -> None:
        """Make each call once on every worker, those that join later included."""
        self.client.register_plugin(_Warming(calls))

    def keep(self, name: str, value: T) -> Callable[[], T]:
        parcel = self._packed(value)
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
        self._sent, self._demand = {}, None
        self._owned.close()

    def _packed(self, value: object) -> Parcel:
        """Workers read weights from the files that they can see."""
        parcel = Parcel(value)
        if unseen := set[FileStamp]().union(*self.on_workers(_prepare_worker, parcel.files)):
            _log.info("Not every worker can see the model's files, so it is sent to them.")
            return Parcel(value, unseen)
        return parcel

    def _send(self, values: Sequence[object]) -> list[distributed.Future[Parcel]]:
        """The last run's values stay on the workers, so a plan is sent once for a whole search."""
        self._workers()
        sent = {key: pair for key, pair in self._sent.items() if pair[1].status == "finished"}
        for value in values:
            if id(value) not in sent:
                parcel = self._packed(value)
                sent[id(value)] = value, self.client.scatter(parcel, broadcast=True, hash=False)
        self._sent = {id(value): sent[id(value)] for value in values}
        return [future for _, future in self._sent.values()]

    def _compute(self, graph: TaskGraph) -> tuple[TaskGraph, list[Any]]:
        self.client.run_on_scheduler(dashboard.post, None)  # its page reads the annotations
        threads = [worker for worker, count in self._workers().items() for _ in range(count)]
        layers = {group.name: _layer(group, threads) for group in graph.groups}
        annotated = HighLevelGraph(layers, _dependencies(graph))
        # Fusion of tasks would drop their annotations.
        with dask.config.set({"optimization.fuse.active": False}):
            futures = self.client.get(annotated, graph.results + graph.held, sync=False)
        with self._settling(graph.token, futures):
            for future in futures[: len(graph.results)]:
                self._wait(future)
            return graph, self.client.gather(futures[: len(graph.results)])

    @contextmanager
    def _settling(self, token: str, futures: Iterable[distributed.Future[Any]]) -> Iterator[None]:
        """A task cannot be stopped, and may still write. So an early end waits for those begun."""
        with ExitStack() as early_end:
            early_end.callback(self._wait_until_idle, token)
            try:
                yield
                early_end.pop_all()
            finally:
                for future in list(futures):
                    future.release()

    def _wait_until_idle(self, token: str) -> None:
        with suppress(Exception):  # such as a lost scheduler, which the caller reports
            while self._has_scheduler() and any(self.client.run(_has_tasks, token).values()):
                time.sleep(0.02)

    def _submitted(
        self, calls: Iterable[Call], token: str, submitted: MutableSet[distributed.Future[Any]]
    ) -> Iterator[distributed.Future[Any]]:
        spans = dict[str, Mapping[str, Any]]()
        for number, (job, function) in enumerate(calls):
            if job not in spans:  # entering a span anew would make another of the same name
                with self.span(job):
                    spans[job] = get_annotations()
            label = re.sub(r"[^A-Za-z0-9.]+", "_", job)  # the dashboard cuts a name at a hyphen
            with annotate(**spans[job]):
                key = (f"{label}-{token}", number)
                future = self.client.submit(function, key=key, priority=-number)
            submitted.add(future)
            yield future

    def _workers(self) -> dict[str, int]:
        """Each worker's threads, in a fixed order so that a block finds its cached weights."""
        while not (workers := self.client.nthreads()):
            _log.info("The cluster has no workers. Waiting for one.")
            # An adaptive cluster starts a worker only for a task, and keeps one for its result.
            self._demand = self.client.submit(int, key=f"tensortap_start-{uuid.uuid4().hex}")
            seconds = parse_timedelta(dask.config.get(_WAIT_SETTING, None) or _WAIT_SECONDS)
            try:
                self.client.wait_for_workers(1, timeout=seconds)
            except TimeoutError:
                raise RunFailed(
                    f"The scheduler has no workers after {seconds:g} s. Start one with "
                    f"`dask worker`, or wait longer through Dask's setting {_WAIT_SETTING}."
                ) from None
        return dict(sorted(workers.items()))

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


@dataclass
class _Warming(distributed.WorkerPlugin):
    """Has one name, so a second preload file takes the place of the first."""

    calls: Sequence[Callable[[], object]]
    name = "tensortap-preload"

    async def setup(self, worker: distributed.Worker) -> None:
        # Compiling on the event loop would silence the worker's heartbeat.
        for call in self.calls:
            await asyncio.to_thread(call)


def _layer(group: TaskGroup, threads: list[str]) -> MaterializedLayer:
    annotations = {"priority": 1} | group.annotations  # all but a stage's tasks let memory go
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


def _has_tasks(token: str, dask_worker: Any) -> bool:
    return any(token in str(key) for key in dask_worker.state.tasks)


def _is_held(key: str, dask_scheduler: Any) -> bool:
    task = dask_scheduler.tasks.get(key)
    if task is None:
        return False
    wanted_by = {client.client_key for client in task.who_wants or ()}
    return "fire-and-forget" in wanted_by or task.state in ("memory", "erred")
