"""The result of a batch, as its store holds it."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tensortap.pipeline.analysis.profile.batch_statistics import BatchStatistics
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.store.locations import located
from tensortap.pipeline.store.reader import (
    JOBS,
    read_mark,
    read_summary,
)
from tensortap.pipeline.store.strict_json import fields_of, from_json, to_json
from tensortap.pipeline.store.writer import drafts_of
from tensortap.workflows.batch.checkpoint import stored_shards
from tensortap.workflows.batch.summary import (
    JobsSummary,
    JobSummary,
    NamedJob,
    summarise,
    summarise_jobs,
)

_log = logging.getLogger(__name__)


class Batch:
    """One job or several, finished or as far as they have come."""

    def __init__(
        self, store: str, computed: Mapping[str, int] | None = None, draft: str | None = None
    ) -> None:
        """With `draft`, it is the batch there, which is to replace the store's."""
        self._store = store
        try:
            self._summary = _read(draft or store, computed or {})
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{store} is damaged. Run the batch again.") from error

    @property
    def store(self) -> str:
        return self._store

    @property
    def verdict(self) -> str | None:
        """`ok` or `degraded`, or None in float32, where there is nothing to judge."""
        return self._summary.verdict

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap batch --json` prints."""
        return to_json(self._summary)

    def __repr__(self) -> str:
        summary = self._summary
        return f"<Batch in {self._store}: {summary.samples} of {summary.total} samples>"


def open_batch(store: str | os.PathLike[str]) -> Batch:
    """Open a batch's store, also while it runs or after it was stopped."""
    batch = Batch(located(store))
    for draft in drafts_of(batch.store):
        _log.warning(f"This is the earlier run. The one that is to replace it is in {draft}")
    return batch


def job_store(store: str, name: str) -> str:
    return f"{store}/{JOBS}/{name}"


def _read(store: str, computed: Mapping[str, int]) -> JobSummary | JobsSummary:
    mark = read_mark(store)
    if mark.get("kind") == "batch" and "jobs" in mark:
        root = f"{store}/{mark['draft']}" if "draft" in mark else store
        stores = {name: job_store(root, name) for name in mark["jobs"]}
        return summarise_jobs(
            [NamedJob(name, at, **fields_of(_job(at, computed))) for name, at in stores.items()]
        )
    return _job(store, computed)


def _job(store: str, computed: Mapping[str, int]) -> JobSummary:
    mark = read_mark(store)
    if "summary" in mark or "heading" not in mark:
        summary = from_json(JobSummary, read_summary(store, "batch"))
        return replace(summary, computed=computed.get(store, 0))
    statistics = BatchStatistics()
    for shard in stored_shards(store):
        statistics.add(shard)
    return summarise(mark, statistics, None, complete=False)
