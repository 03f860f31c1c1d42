"""Submits the jobs' shards, and merges their records in order. It runs here or on a worker."""

import functools
import itertools
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from tensortap.pipeline.analysis.profile.batch_statistics import BatchStatistics
from tensortap.pipeline.engine.executors import Call, Executor
from tensortap.pipeline.engine.progress import Progress
from tensortap.pipeline.errors import RunFailed
from tensortap.pipeline.store.locations import exists
from tensortap.workflows.batch.checkpoint import Checkpoint, read_shard, shard_keys
from tensortap.workflows.batch.job import Job, Method
from tensortap.workflows.batch.summary import summarise
from tensortap.workflows.inputs.datasets import Sample

_log = logging.getLogger(__name__)

Watcher = Callable[[Progress], None]

# On a cluster, each report is a call to the scheduler. The share keeps a burst of shards from
# staying unseen behind a slow one.
_REPORT_SECONDS, _REPORT_SHARE = 0.1, 0.05


@dataclass(frozen=True, slots=True)
class Driver:
    """`methods` are the jobs', with the models that the workers keep under the names `kept`.

    `finish` ends the run's hold on its store, once every job has its summary.
    """

    jobs: Sequence[Job]
    checkpoints: Sequence[Checkpoint]
    methods: Sequence[Method]
    kept: Sequence[str]
    finish: Callable[[], None]

    def run(self, executor: Executor, watcher: Watcher | None = None) -> list[int]:
        """How many samples were computed for each job, and not found in its store."""
        computed: list[int] = []
        try:
            stored = [set(shard_keys(job.store)) for job in self.jobs]
            # One stream for all jobs, so that no worker idles while a job's last shards end.
            with closing(executor.stream(self._calls())) as results:
                for job, checkpoint, keys in zip(self.jobs, self.checkpoints, stored, strict=True):
                    meter = _Meter(
                        job, checkpoint, keys, [executor.report, *filter(None, [watcher])]
                    )
                    computed.append(_merge(job, checkpoint, results, meter))
        except Exception as error:
            for checkpoint in self.checkpoints[len(computed) :]:
                checkpoint.note_failure(str(error) or type(error).__name__)
            raise
        finally:
            for name in self.kept:
                executor.release(name)
        self.finish()
        return computed

    def as_task(self) -> Callable[[], None]:
        """It holds no model. If its worker dies, Dask runs it again, and it resumes."""
        pairs = zip(self.jobs, self.methods, strict=True)
        return replace(self, jobs=[replace(job, method=m) for job, m in pairs])._run_on_worker

    def _run_on_worker(self) -> None:
        import distributed

        from tensortap.pipeline.engine.cluster import Cluster

        with distributed.worker_client() as client:
            self.run(Cluster(client))

    def _calls(self) -> Iterator[Call]:
        for job, checkpoint, method in zip(self.jobs, self.checkpoints, self.methods, strict=True):
            shard = functools.partial(_run_shard, method, checkpoint, job.dataset.root)
            for key, samples in job.shards(checkpoint.shard_size):
                yield Call(job.name, functools.partial(shard, key, samples))


@dataclass(frozen=True, slots=True)
class _Shard:
    key: str
    statistics: BatchStatistics
    fresh: bool


def _run_shard(
    method: Method, checkpoint: Checkpoint, root: str, key: str, samples: list[Sample]
) -> _Shard:
    """A shard is computed whole or found whole, so a task that runs twice counts nothing twice."""
    if stored := read_shard(checkpoint.store, key, judged=method.judge is not None):
        return _Shard(key, stored, fresh=False)
    statistics = BatchStatistics()
    for sampled in method.statistics(samples):
        statistics.add(sampled)
    if statistics.failed and not exists(root):  # then the samples are not to blame
        raise RunFailed(f"{root} was removed, or a worker cannot see it.")
    checkpoint.write(key, statistics)
    return _Shard(key, statistics, fresh=True)


class _Meter:
    """Samples from an earlier run count as done from the start, and not towards the rate."""

    def __init__(
        self, job: Job, checkpoint: Checkpoint, stored: set[str], watchers: Iterable[Watcher]
    ) -> None:
        self.stored, self._job, self._watchers = stored, job, watchers
        shards = job.shards(checkpoint.shard_size) if stored else ()
        self._earlier = sum(len(samples) for key, samples in shards if key in stored)
        self._new, self._started = 0, time.monotonic()
        self._report(BatchStatistics())

    def count(self, shard: _Shard, total: BatchStatistics) -> None:
        size = shard.statistics.samples + len(shard.statistics.failed)
        self._new += 0 if shard.key in self.stored else size
        samples = len(self._job.dataset)
        is_due = self._new >= min(samples - self._earlier, self._reported + _REPORT_SHARE * samples)
        if is_due or time.monotonic() >= self._next_report:
            self._report(total)

    def _report(self, total: BatchStatistics) -> None:
        job, self._next_report = self._job, time.monotonic() + _REPORT_SECONDS
        self._reported = self._new
        rate = self._new / (time.monotonic() - self._started) if self._new else 0.0
        counts = self._earlier + self._new, len(job.dataset), len(total.failed)
        for watcher in self._watchers:
            watcher(Progress(job.store, job.name, *counts, rate, total.flags))


def _merge(job: Job, checkpoint: Checkpoint, results: Iterator[_Shard], meter: _Meter) -> int:
    total, computed = BatchStatistics(), 0
    for shard in itertools.islice(results, -(-len(job.dataset) // checkpoint.shard_size)):
        total.add(shard.statistics)
        # A worker may store a shard and die, and the task's second run then finds the record.
        if shard.fresh or shard.key not in meter.stored:
            computed += shard.statistics.samples
        meter.count(shard, total)
    for warning in total.judgement.warnings():
        _log.warning(warning)
    checkpoint.finish(summarise(checkpoint.mark(), total, job.transdata(total)))
    return computed
