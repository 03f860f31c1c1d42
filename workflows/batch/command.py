"""Profiles a model over a dataset, or runs a file of such jobs."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from tensortap.workflows.batch.driver import Watcher
from tensortap.workflows.batch.result import Batch
from tensortap.workflows.batch.submission import Submission
from tensortap.workflows.options.declaration import takes
from tensortap.workflows.options.groups import BatchPlacement, JobOptions, Output
from tensortap.workflows.options.paths import Place
from tensortap.workflows.placement import open_executor


@takes(JobOptions, BatchPlacement, Output)
def batch(model: Place, dataset: Place | None = None, **keywords: Any) -> Batch:
    """Merge every tensor's statistics over a dataset, into the store `output`.

    `model` may instead be a .toml file of jobs. The options are the flags of `tensortap batch`,
    and `client` is a Dask client to run on. The same call resumes a run that was stopped.
    With `detach` it returns at once, and `open_batch` tells the progress.
    """
    return run_batch(model, dataset, keywords, None)


def run_batch(
    model: Place, dataset: Place | None, keywords: Mapping[str, Any], watcher: Watcher | None
) -> Batch:
    placement = BatchPlacement.of(keywords)
    submission = Submission(model, dataset, JobOptions.of(keywords), Output.of(keywords))
    with closing(open_executor(placement)) as executor:
        if placement.detach:
            return submission.detach(executor)
        return submission.run(executor, watcher)
