"""Turns the options that say where a job runs into an executor."""

import logging
from typing import TYPE_CHECKING

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.executors import Executor, Threads

if TYPE_CHECKING:
    from distributed import Client

_log = logging.getLogger(__name__)


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise UserError(f"--{name} must be at least 1, not {count}.")


def open_executor(
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    dashboard: bool = False,
) -> Executor:
    """The caller closes it. A `client` of the user's stays open."""
    check_counts(threads=threads, workers=workers)
    existing = scheduler is not None or client is not None
    if existing and (workers or threads or (scheduler is not None and client is not None)):
        raise UserError(
            "An existing cluster has its own workers and threads. "
            "Give --scheduler (or a client) alone, without --workers or --threads."
        )
    if not (existing or workers or dashboard):
        return Threads(threads)

    from tensortap.pipeline.cluster import Cluster  # `distributed` takes most of a second to import

    if client is not None:
        cluster = Cluster(client)
    elif scheduler is not None:
        cluster = Cluster.at(scheduler)
    else:
        cluster = Cluster.local(workers, threads, dashboard)
    if dashboard:
        _log.info(f"The dashboard is at {cluster.client.dashboard_link}")
    return cluster
