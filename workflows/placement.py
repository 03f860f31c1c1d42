"""Turns the options that say where a job runs into an executor."""

import os
from typing import TYPE_CHECKING

from tensortap.pipeline.engine.executors import Executor, Threads
from tensortap.pipeline.errors import UserError
from tensortap.workflows.preload import warm_workers

if TYPE_CHECKING:
    from distributed import Client


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise UserError(f"--{name} must be at least 1, not {count}.")


def open_executor(
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    dashboard: bool | str = False,
    preload: str | os.PathLike[str] | None = None,
) -> Executor:
    """The caller closes it. A `client` of the user's stays open.

    `dashboard` may be the address for a local cluster's dashboard to listen on.
    """
    check_counts(threads=threads, workers=workers)
    existing = scheduler is not None or client is not None
    if existing and (workers or threads or (scheduler is not None and client is not None)):
        raise UserError(
            "An existing cluster has its own workers and threads. "
            "Give --scheduler (or a client) alone, without --workers or --threads."
        )
    if existing and isinstance(dashboard, str):
        raise UserError("An existing cluster has its own dashboard. Leave out --dashboard-address.")
    executor: Executor
    cluster = None
    if existing or workers or dashboard:
        # `distributed` takes most of a second to import.
        from tensortap.pipeline.engine.cluster import Cluster
        from tensortap.pipeline.engine.connections import cluster_at, local_cluster

        if client is not None:
            executor = cluster = Cluster(client)
        elif scheduler is not None:
            executor = cluster = cluster_at(scheduler)
        else:
            executor = cluster = local_cluster(workers, threads, dashboard)
    else:
        executor = Threads(threads)
    try:
        if cluster and existing:
            cluster.check_versions()
        if cluster and dashboard:
            cluster.announce()
        if preload is not None:
            warm_workers(preload, executor)
    except BaseException:
        executor.close()
        raise
    return executor
