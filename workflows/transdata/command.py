"""The TransData summary of a device's profile, a stored run or a model."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.transdata.profiled import Predictions, summarise_profile
from tensortap.pipeline.analysis.transdata.summary import (
    ConversionCollector,
    TransDataSummary,
    added,
)
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.load import names_a_model
from tensortap.pipeline.frontends.paddle.files import find_program, is_optimised
from tensortap.pipeline.planner.stages import Parallelism
from tensortap.pipeline.store.locations import is_url, located
from tensortap.pipeline.store.reader import (
    FORMAT_VERSION,
    is_store,
    read_kind,
    read_summary,
)
from tensortap.pipeline.store.strict_json import from_json, to_json
from tensortap.pipeline.store.writer import check_writable, write_summary
from tensortap.workflows.formats.msprof.folder import find_exports
from tensortap.workflows.formats.msprof.load import read_profile
from tensortap.workflows.inputs.given import given_arrays
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.declaration import takes
from tensortap.workflows.options.groups import Emulation, Inputs, Output, Placement, Splitting
from tensortap.workflows.options.paths import Place
from tensortap.workflows.profile.profiler import Profiler

_log = logging.getLogger(__name__)
_DEFAULT_TARGET = "ascend310"


class TransData:
    """What layout conversions cost, and what forces them. Get one from `transdata`."""

    def __init__(self, summary: TransDataSummary) -> None:
        self._summary = summary

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap transdata --json` prints."""
        return {"format_version": FORMAT_VERSION, **to_json(self._summary)}

    def __repr__(self) -> str:
        summary = self._summary
        return f"<TransData: {summary.count} conversions, {summary.percent:.2f}% of the time>"


# Without --blocks, as a block of channels would be padded on its own.
@takes(Inputs, Emulation, Splitting, Placement, Output, without=["blocks"], target=None)
def transdata(source: Place, *, model: Place | None = None, **keywords: Any) -> TransData:
    """Summarise an msprof export, a stored run or a model.

    `model` joins an export's times to the causes in that model's graph. The options for inputs
    and emulation describe the model, whichever way it is given; the default target is ascend310.
    """
    inputs, placement, out = Inputs.of(keywords), Placement.of(keywords), Output.of(keywords)
    running = placement.changed() | Splitting.of(keywords).changed()
    name = os.fspath(source)
    location = None if out.output is None else located(out.output)
    if location:
        check_writable(location, out.overwrite)
    is_model = _names_a_model(name)
    is_run = not is_model and (is_url(name) or is_store(located(name)))
    if model is not None and (is_model or is_run):
        raise UserError(f"--model goes with a device's profile, and {name} is none. Leave it out.")
    target = keywords.get("target") or _default_target(name if is_model else model)
    emulation = Emulation.of(keywords | {"target": target})
    if emulation.calibration:
        raise UserError("No target has its conversions in int8 listed. Leave out --precision int8.")
    emulated = emulation.changed().keys() - {"target", "plugins"}
    if model is None and not is_model and (keywords.get("target") or emulated or inputs.changed()):
        raise UserError(
            f"--target and the other flags for emulation and inputs describe a model, and {name} "
            "is none. Leave them out, or add --model."
        )
    if running and not is_model:
        raise UserError(f"Nothing is run for {name}. Leave out the flags that say where it runs.")
    if is_run:
        result = open_transdata(name)
    elif is_model:
        whole_layers = {"blocks": 1} if placement.changed() else {"threads": 1}
        with Profiler(name, **vars(emulation), **running, **whole_layers) as profiler:
            result = TransData(_of_model(profiler, _feeds(profiler._model, inputs)))
    else:
        predictions = None
        if model is not None:
            loaded = Model.load(model, emulation)
            stored = loaded.numerics(emulation)
            plan = loaded.plan(_feeds(loaded, inputs), Parallelism(1, None), stored)
            predictions = Predictions(plan, stored)
        result = TransData(_of_profile(Path(name).expanduser(), predictions))
    if location:
        write_summary(location, "transdata", result.to_dict(), out.overwrite)
        _log.info(f"The summary is stored in {location}")
    return result


def open_transdata(store: str | os.PathLike[str]) -> TransData:
    """The summary that `transdata -o` stored, or the one inside a stored profile or batch."""
    location = located(store)
    try:
        if (kind := read_kind(location)) == "transdata":
            return TransData(from_json(TransDataSummary, read_summary(location, "transdata")))
        run = read_summary(location, "batch" if kind == "batch" else "profile")
        if run.get("transdata") is None:
            raise UserError(
                f"{location} has no conversions: its target {run['target']!r} needed none. "
                f"Profile the model with --target {_DEFAULT_TARGET}, ascend910b or opencl."
            )
        return TransData(from_json(TransDataSummary, run["transdata"]))
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{location} has a damaged summary. Make it again.") from error


def _default_target(model: Place | None) -> str:
    """A `.nb` file brings its own, which `host` leaves in place."""
    path = Path(model or "").expanduser()
    return "host" if model and is_optimised(find_program(path) or path) else _DEFAULT_TARGET


def _names_a_model(name: str) -> bool:
    """No profile is JSON, and a model's folder may hold its profile."""
    path = Path(name).expanduser()
    is_model = names_a_model(name) or path.suffix.lower() == ".json"
    return is_model and not (path.is_dir() and find_exports(path))


def _feeds(model: Model, inputs: Inputs) -> dict[str, Array]:
    return model.feeds(given_arrays(model.graph, inputs), inputs)


def _of_model(profiler: Profiler, feeds: Mapping[str, Array]) -> TransDataSummary:
    profiler.run(feeds, dump=False)  # the first run's times include compiling the kernels
    summary = profiler.run(feeds, dump=False)._summary
    times = {row.layer: row.time_us for row in summary.tensors}
    return summary.transdata or ConversionCollector().summary("host", added(times.values()))


def _of_profile(path: Path, predictions: Predictions | None) -> TransDataSummary:
    summary = summarise_profile(read_profile(path), predictions)
    joined = sum(row.guessed is False for row in summary.conversions)
    if predictions and joined < summary.count:
        _log.warning(
            f"{joined} of the {summary.count} conversions match one in the model's graph. Check "
            "that the profile has shapes, and that the model, --shape and --target are its own."
        )
    return summary
