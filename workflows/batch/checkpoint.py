"""A job's store: what it was made from, a record for each shard, and at last the summary."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from tensortap.pipeline.analysis.profile.batch_statistics import BatchStatistics
from tensortap.pipeline.errors import RunFailed, UserError
from tensortap.pipeline.ir.fingerprint import fingerprint
from tensortap.pipeline.store.locations import names_in, remove
from tensortap.pipeline.store.reader import SHARDS, find_mark, read_attributes, read_mark
from tensortap.pipeline.store.strict_json import to_json
from tensortap.pipeline.store.writer import StoreWriter, check_writable
from tensortap.workflows.batch.job import Job
from tensortap.workflows.batch.summary import JobSummary

_RECORD_KEYS = {"samples", "non_finite", "failed", "outputs", "tensors", "worst", "seconds"}


@dataclass(frozen=True, slots=True)
class Checkpoint:
    writer: StoreWriter
    shard_size: int

    @property
    def store(self) -> str:
        return self.writer.location

    @classmethod
    def open(cls, job: Job, writer: StoreWriter) -> Self:
        """On a store that is empty or the job's own. Records of changed samples are dropped."""
        mark = read_mark(job.store)
        size = mark.get("shard_size")
        if not (isinstance(size, int) and size > 0):
            # Never from the number of workers, or the merged statistics would depend on it.
            size = math.ceil(math.sqrt(len(job.dataset)) / 3)
        keys = [key for key, _ in job.shards(size)]
        token, settings = fingerprint(keys), job.settings
        profile = {"command": job.arguments, "images": settings.images.flags()}
        content = {"setup": job.setup, "shard_size": size, "token": token}
        if mark.get("token") == token and "summary" in mark:
            content["summary"] = mark["summary"]
        stale = set(shard_keys(job.store)).difference(keys)
        writer.mark(content | {"heading": job.heading, "profile": profile})
        writer.write_group(SHARDS, {})
        for key in stale:
            remove(f"{job.store}/{SHARDS}/{key}")
        return cls(writer, size)

    def mark(self) -> dict[str, Any]:
        self.writer.check_owner()
        return read_mark(self.store)

    def write(self, key: str, statistics: BatchStatistics) -> None:
        self.writer.write_group(f"{SHARDS}/{key}", to_json(statistics))

    def finish(self, summary: JobSummary) -> None:
        self.writer.mark(self.mark() | {"summary": to_json(summary)})

    def note_failure(self, reason: str) -> None:
        """For `show`, since a detached driver has no terminal. The store may be what failed."""
        with suppress(OSError, RunFailed, UserError):
            self.writer.mark(self.mark() | {"error": reason})


def can_resume(store: str, job: Job | None) -> bool:
    """False for a free place. Refuses any store but the job's own or, for None, one of jobs."""
    mark = find_mark(store)
    if mark.get("kind") != "batch" or ("setup" if job is None else "jobs") in mark:
        check_writable(store, overwrite=False)
        return False
    if job is None or not isinstance(stored := mark.get("setup"), dict):
        return True
    setup = json.loads(json.dumps(job.setup))
    for key in setup | stored:
        unset = "fp32" if key == "arithmetic" else "as by default"
        if (was := stored.get(key, unset)) != (now := setup.get(key, unset)):
            other = "another model" if key == "model" else f"{key} {was}, not {now}"
            raise UserError(
                f"{store} was made with {other}. "
                "Pass --overwrite to replace it, or store this run elsewhere."
            )
    return True


def shard_keys(store: str) -> list[str]:
    return sorted(name for name in names_in(f"{store}/{SHARDS}") if name[:1].isdecimal())


def read_shard(store: str, key: str, judged: bool = False) -> BatchStatistics | None:
    """None where the record is missing or damaged, or predates the judge and must be `judged`."""
    needed = _RECORD_KEYS | {"judgement"} if judged else _RECORD_KEYS
    try:
        record = read_attributes(f"{store}/{SHARDS}/{key}")
        return BatchStatistics.restored(record) if record.keys() >= needed else None
    except ValueError:
        return None


def stored_shards(store: str) -> Iterator[BatchStatistics]:
    return filter(None, (read_shard(store, key) for key in shard_keys(store)))
