"""Checks all of a batch before any work, then sets up its stores and its workers."""

import functools
import logging
import os
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.engine.progress import job_name
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.ir.fingerprint import fingerprint
from tensortap.pipeline.store.locations import located
from tensortap.pipeline.store.reader import (
    JOBS,
    find_mark,
    holds_results,
    read_mark,
)
from tensortap.pipeline.store.writer import StoreWriter, check_writable
from tensortap.workflows.batch.checkpoint import Checkpoint, can_resume
from tensortap.workflows.batch.driver import Driver, Watcher
from tensortap.workflows.batch.job import Job
from tensortap.workflows.batch.jobs_file import read_jobs
from tensortap.workflows.batch.result import Batch, job_store
from tensortap.workflows.batch.settings import Settings
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.inputs.sampling import check_visible
from tensortap.workflows.options.groups import Emulation, JobOptions, Output
from tensortap.workflows.options.paths import Place

_log = logging.getLogger(__name__)
_NUMERICS: dict[str, Any] = {
    "calibration": None,
    "scheme": None,
    "precision": None,
    "overflow": "inf",
    "arithmetic": "target",
    "keep_fp32": (),
}


class Submission:
    """Making one writes nothing, and refuses whatever can be known to be wrong."""

    def __init__(
        self, model: Place, dataset: Place | None, options: JobOptions, out: Output
    ) -> None:
        output, overwrite = out.output, out.overwrite
        self._overwrite, self._several = overwrite, os.fspath(model).lower().endswith(".toml")
        self._load = functools.cache(Model.load)
        if self._several:
            if given := [*(["dataset"] if dataset else []), *options.changed()]:
                raise UserError(f"The jobs are described by {model}. Set {given[0]} in that file.")
            self._from_file(Path(model), output)
        elif dataset is None or output is None:
            raise UserError(
                "A batch needs a dataset, and a store to resume from: "
                "tensortap batch MODEL DATASET -o RUN.zarr, or tensortap batch JOBS.toml"
            )
        else:
            self._store = located(output)
            settings = Settings(model=os.fspath(model), dataset=os.fspath(dataset), **vars(options))
            job = self._job("", self._store, settings)
            precision = job.heading["declared"] or job.heading["precision"]
            self._jobs = [replace(job, name=job_name(settings.model, precision))]
        if overwrite:
            check_writable(self._store, overwrite)
            return
        if self._several:
            can_resume(self._store, None)
        for job in self._jobs:
            can_resume(job.store, job)

    def run(self, executor: Executor, watcher: Watcher | None = None) -> Batch:
        driver = self._driver(executor)
        _log.info(f"The run is stored in {self._store}; the same command resumes it.")
        stores = [job.store for job in self._jobs]
        return Batch(self._store, dict(zip(stores, driver.run(executor, watcher), strict=True)))

    def detach(self, executor: Executor) -> Batch:
        from tensortap.pipeline.engine.cluster import Cluster

        assert isinstance(executor, Cluster), "BatchPlacement has refused any other"
        driver = self._driver(executor)
        started = Batch(self._store, draft=self._root)
        executor.detach(driver.as_task())
        _log.info(
            f"It runs on the cluster. To follow it: tensortap show {shlex.quote(self._store)}"
        )
        return started

    def _from_file(self, path: Path, output: str | None) -> None:
        file = read_jobs(path)
        self._store, self._jobs = located(output or file.output), []
        for name, settings in file.jobs.items():
            try:
                self._jobs.append(self._job(name, job_store(self._store, name), settings))
            except UserError as error:
                raise UserError(f"{path}: In the job {name!r}: {error}") from None

    def _job(self, name: str, store: str, settings: Settings) -> Job:
        # Jobs that differ only in their numerics share a model.
        loading = replace(settings.only(Emulation), **_NUMERICS)
        model = self._load(settings.model, loading, settings.reference)
        return Job.of(name, store, settings, model)

    def _driver(self, executor: Executor) -> Driver:
        for root in dict.fromkeys(job.dataset.root for job in self._jobs):
            check_visible(root, executor)
        writer = self._claim(executor)
        # A finished run stays until this one is complete, which meanwhile is a store in the draft.
        drafted = self._overwrite and holds_results(find_mark(self._store))
        self._root = root = writer.draft if drafted else self._store
        jobs = [replace(j, store=root + j.store.removeprefix(self._store)) for j in self._jobs]
        writers = {self._store: writer}
        with ExitStack() as on_failure, writer.explaining_errors():
            if self._overwrite and not drafted:
                writer.clear()
            for store in (root, *(job.store for job in jobs)):
                writers[store] = writers.get(store) or StoreWriter.claim(store, "batch")
                on_failure.callback(writers[store].release)
                writer.check_owner()  # or else the stores inside it are another run's
            checkpoints = [Checkpoint.open(job, writers[job.store]) for job in jobs]
            if self._several:
                writers[root].write_group(JOBS, {})
                writers[root].mark({"jobs": [job.name for job in jobs]})
            on_failure.pop_all()
        kept, methods = {}, []
        for job in jobs:
            # A resumed run replaces what a killed one left on the workers, as the name is the same.
            model = [job.setup.get(key) for key in ("model", "target", "reference")]
            name = f"tensortap-{fingerprint(self._store, *model, job.settings.mem_reuse)}"
            if name not in kept:
                kept[name] = executor.keep(name, job.method.sampler.model())
            sampler = replace(job.method.sampler, model=kept[name])
            methods.append(replace(job.method, sampler=sampler))
        finish = functools.partial(_finish, list(writers.values()), drafted)
        return Driver(jobs, checkpoints, methods, list(kept), finish)

    def _claim(self, executor: Executor) -> StoreWriter:
        """The draft is named by the jobs, so that the same command resumes it."""
        draft_name = fingerprint([(job.name, job.setup) for job in self._jobs])
        writer = StoreWriter.claim(self._store, "batch", draft_name)
        try:
            executor.check_reaches(self._store)
        except UserError:
            writer.release()
            raise
        return writer


def _finish(writers: Sequence[StoreWriter], drafted: bool) -> None:
    """The first writer owns the store, and the others the stores inside it."""
    outer, *inner = writers
    with outer.explaining_errors():
        for writer in inner:
            writer.finish()
        if drafted:
            outer.publish(read_mark(outer.draft))
    outer.finish()
