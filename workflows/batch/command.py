"""Profiles a model over a dataset, or runs a file of such jobs."""

from contextlib import closing
from typing import TYPE_CHECKING, Unpack

from tensortap.workflows.batch.result import Batch
from tensortap.workflows.batch.settings import Options
from tensortap.workflows.batch.submission import Submission, check_detach
from tensortap.workflows.options import Place
from tensortap.workflows.placement import open_executor

if TYPE_CHECKING:
    from distributed import Client


def batch(
    model: Place,
    dataset: Place | None = None,
    *,
    output: Place | None = None,
    overwrite: bool = False,
    detach: bool = False,
    threads: int | None = None,
    workers: int | None = None,
    dashboard: bool | str = False,
    scheduler: str | None = None,
    client: "Client | None" = None,
    preload: Place | None = None,
    **options: Unpack[Options],
) -> Batch:
    """Merge every tensor's figures over a dataset, into the store `output`.

    `model` may instead be a .toml file of jobs. The options are the flags of `tensortap batch`,
    and `client` is a Dask client to run on. The same call resumes a run that was stopped.
    With `detach` it returns at once, and `open_batch` tells the progress.
    """
    check_detach(detach, scheduler is not None or client is not None)
    submission = Submission(model, dataset, output, overwrite, options)
    executor = open_executor(threads, workers, scheduler, client, dashboard, preload)
    with closing(executor):
        return submission.detach(executor) if detach else submission.run(executor)
