"""Writes a run's report to a file."""

import logging
import os
from pathlib import Path
from typing import Any, TypeAlias

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.store.atomic import replacing
from tensortap.pipeline.store.locations import is_url, located
from tensortap.pipeline.store.reader import read_kind, refusing_damage
from tensortap.workflows.batch.result import Batch, open_batch
from tensortap.workflows.batch.summary import JobSummary
from tensortap.workflows.compare.conversions import TransDataComparison
from tensortap.workflows.compare.result import Comparison
from tensortap.workflows.diagnose.result import Diagnosis, open_diagnosis
from tensortap.workflows.options.paths import check_new_file
from tensortap.workflows.output.html.batch import batch_entries, batch_page
from tensortap.workflows.output.html.comparison import comparison_entries, comparison_page
from tensortap.workflows.output.html.conversions import changes_page, transdata_page
from tensortap.workflows.output.html.diagnosis import diagnosis_entries, diagnosis_page
from tensortap.workflows.output.html.overlay import overlay
from tensortap.workflows.output.html.page import Page, page_html
from tensortap.workflows.output.html.profile import profile_entries, profile_page
from tensortap.workflows.output.html.quantization import quantization_entries, quantization_page
from tensortap.workflows.output.html.table import PEAK, SNR
from tensortap.workflows.profile.run import Run, open_run
from tensortap.workflows.quantize.result import Quantization, open_quantization
from tensortap.workflows.text import as_json
from tensortap.workflows.transdata.command import TransData, open_transdata

Result: TypeAlias = (
    Run | Diagnosis | Batch | TransData | Comparison | TransDataComparison | Quantization
)

_log = logging.getLogger(__name__)
_OVERLAY = ".json"


class Report:
    """The file that `report` wrote."""

    def __init__(self, path: Path, headline: str) -> None:
        self._path, self._headline = path, headline

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap report --json` prints."""
        return {"path": str(self._path), "headline": self._headline}

    def __repr__(self) -> str:
        return f"<Report in {self._path}>"


def report(
    run: str | os.PathLike[str] | Result, output: str | os.PathLike[str], *, overwrite: bool = False
) -> Report:
    """Write one page that works offline or, to a `.json` file, an overlay for Model Explorer.

    `run` is a store, or the result of any job that runs a model or reads a profile.
    """
    path = destination(output, overwrite)
    if not isinstance(run, str | os.PathLike):
        return _write(run, path)
    location = located(run)
    with refusing_damage(location):
        return _write(_opened(location), path)


def destination(output: str | os.PathLike[str], overwrite: bool) -> Path:
    """Refuse, before any work, a file that could not be written or must not be replaced."""
    path = Path(output).expanduser()
    if is_url(os.fspath(output)) or path.suffix.lower() not in (".html", ".htm", _OVERLAY):
        raise UserError(
            f"{output} must be a local file that ends in .html, or in .json for Model Explorer."
        )
    if path.name == "zarr.json":
        raise UserError(f"{path} is part of a store. Give the report another name.")
    check_new_file(path, overwrite)
    return path


def _opened(location: str) -> Result:
    match read_kind(location):
        case "diagnosis":
            return open_diagnosis(location)
        case "quantization":
            return open_quantization(location)
        case "batch":
            return open_batch(location)
        case "transdata":
            return open_transdata(location)
    return open_run(location)


def _write(result: Result, path: Path) -> Report:
    page = _page(result)
    is_overlay = path.suffix.lower() == _OVERLAY
    with replacing(path) as draft:
        draft.write_bytes((as_json(_overlay(result)) if is_overlay else page_html(page)).encode())
    _log.info(f"The {'overlay' if is_overlay else 'report'} is in {path}")
    return Report(path, page.headline.sentence)


def _page(result: Result) -> Page:
    match result:
        case Run():
            return profile_page(result._summary, result.store)
        case Diagnosis():
            return diagnosis_page(result._summary)
        case Batch():
            return batch_page(result._summary)
        case TransData():
            return transdata_page(result._summary)
        case TransDataComparison():
            return changes_page(result._changes)
        case Comparison():
            return comparison_page(result)
        case Quantization():
            return quantization_page(result._summary)
    raise UserError(f"A {type(result).__name__} has no report. Give a store, or a run's result.")


def _overlay(result: Result) -> dict[str, Any]:
    match result:
        case Run():
            entries = profile_entries(result._summary)
            return overlay(entries, PEAK, result._summary.model, higher_is_worse=True)
        case Diagnosis():
            entries = diagnosis_entries(result._summary)
            return overlay(entries, SNR, result._summary.model, higher_is_worse=False)
        case Comparison():
            model = result._sides[0].model or result._sides[1].model
            return overlay(comparison_entries(result), SNR, model, higher_is_worse=False)
        case Quantization():
            entries = quantization_entries(result._summary)
            return overlay(entries, SNR, result.path, higher_is_worse=False)
        case Batch() if isinstance(summary := result._summary, JobSummary):
            return overlay(batch_entries(summary), PEAK, summary.model, higher_is_worse=True)
        case Batch():
            raise UserError(f"An overlay is of one model. Give one job: {result.store}/jobs/NAME.")
    raise UserError("A TransData analysis has no tensors to overlay. Give -o FILE.html.")
