"""Turns the options that say where a job runs into an executor, which the caller closes."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from tensortap.pipeline.engine.executors import Executor, Threads
from tensortap.workflows.options.groups import Placement
from tensortap.workflows.preload import trials_to_warm

if TYPE_CHECKING:
    from tensortap.pipeline.engine.cluster import Cluster


def open_executor(placement: Placement) -> Executor:
    if placement.existing or placement.workers or placement.shows_dashboard:
        return open_cluster(placement)
    for trial in trials_to_warm(placement.preload):
        trial.run()
    return Threads(placement.threads)


def open_cluster(placement: Placement) -> "Cluster":
    """A client of the user's stays open when this is closed."""
    # `distributed` takes most of a second to import.
    from tensortap.pipeline.engine.cluster import Cluster
    from tensortap.pipeline.engine.connections import cluster_at, local_cluster

    trials = trials_to_warm(placement.preload)
    if placement.client is not None:
        cluster = Cluster(placement.client)
    elif placement.scheduler is not None:
        cluster = cluster_at(placement.scheduler)
    else:
        dashboard = placement.dashboard_address or placement.dashboard
        cluster = local_cluster(placement.workers, placement.threads, dashboard)
    with ExitStack() as on_failure:
        on_failure.callback(cluster.close)
        if placement.existing:
            cluster.check_versions()
        if placement.shows_dashboard:
            cluster.announce()
        if trials:
            cluster.warm([trial.run for trial in trials])
        on_failure.pop_all()
    return cluster
