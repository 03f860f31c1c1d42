"""The TransData summary of a device's profile, a stored run or a model."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensortap.ops.tensors import Array, Shape
from tensortap.pipeline.analysis.transdata.classifier import Reason
from tensortap.pipeline.analysis.transdata.profiled import Predictions, summarise_profile
from tensortap.pipeline.analysis.transdata.summary import (
    ConversionCollector,
    TransDataSummary,
    added,
)
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.load import names_a_model
from tensortap.pipeline.frontends.paddle.files import find_program, is_optimised
from tensortap.pipeline.store.locations import is_url, located
from tensortap.pipeline.store.reader import (
    FORMAT_VERSION,
    is_store,
    read_kind,
    read_summary,
    refusing_damage,
)
from tensortap.pipeline.store.strict_json import fields_of, from_json, to_json
from tensortap.pipeline.store.writer import check_writable, write_summary
from tensortap.pipeline.targets.ascend.aipp import aipp_config
from tensortap.workflows.formats.msprof.folder import find_exports
from tensortap.workflows.formats.msprof.load import read_profile
from tensortap.workflows.inputs.destination import check_model_destination
from tensortap.workflows.inputs.given import given_arrays
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.declaration import takes
from tensortap.workflows.options.groups import (
    Emulation,
    Inputs,
    Output,
    Placement,
    Preprocessing,
    Rewriting,
    Splitting,
)
from tensortap.workflows.options.paths import Place
from tensortap.workflows.profile.profiler import Profiler
from tensortap.workflows.transdata.fix import WHOLE, Rewriter

_log = logging.getLogger(__name__)
_DEFAULT_TARGET = "ascend310"


class TransData:
    """What layout conversions cost, and what forces them. Get one from `transdata`."""

    def __init__(self, summary: TransDataSummary) -> None:
        self._summary = summary

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap transdata --json` prints."""
        return dict(to_json(self._fields()))

    def _fields(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **fields_of(self._summary)}

    def __repr__(self) -> str:
        summary = self._summary
        return f"<TransData: {summary.count} conversions, {summary.percent:.2f}% of the time>"


# Without --blocks, as a block of channels would be padded on its own.
@takes(Inputs, Emulation, Rewriting, Splitting, Placement, Output, without=["blocks"], target=None)
def transdata(
    source: Place, *, model: Place | None = None, fix: Place | None = None, **keywords: Any
) -> TransData:
    """Summarise an msprof export, a stored run or a model.

    `model` joins an export's times to the causes in that model's graph. The options for inputs
    and emulation describe the model, whichever way it is given; the default target is ascend310.
    `fix` is where to write the model with fewer conversions.
    """
    inputs, placement, out = Inputs.of(keywords), Placement.of(keywords), Output.of(keywords)
    max_extra_work = Rewriting.of(keywords).max_extra_work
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
    if (
        model is None
        and not is_model
        and (
            keywords.get("target")
            or emulated
            or inputs.changed().keys() - Preprocessing.options().keys()
        )
    ):
        raise UserError(
            f"--target and the other flags for emulation and inputs describe a model, and {name} "
            "is none. Leave them out, or add --model."
        )
    if fix is not None and model is None and not is_model:
        raise UserError(
            f"--fix rewrites a model, and {name} is none. Give a model, or add --model."
        )
    if running and not (is_model or fix):
        raise UserError(f"Nothing is run for {name}. Leave out the flags that say where it runs.")
    if model is None and not is_model:
        summary = (
            open_transdata(name)._summary if is_run else _of_profile(Path(name).expanduser(), None)
        )
        images = [
            row.shape
            for row in summary.conversions
            if row.reason is Reason.IMAGE and row.input_format == "NCHW"
        ]
        result = TransData(_with_aipp(summary, dict(enumerate(filter(None, images[:1]))), inputs))
    else:
        whole_layers = {"blocks": 1} if placement.changed() else {"threads": 1}
        with Profiler(model or name, **vars(emulation), **running, **whole_layers) as profiler:
            path = None if fix is None else _destination(fix, profiler._model, out.overwrite)
            profile = None if is_model else Path(name).expanduser()
            result = TransData(_with_model(profiler, inputs, profile, path, max_extra_work))
    if location:
        write_summary(location, "transdata", result.to_dict(), out.overwrite)
        _log.info(f"The summary is stored in {location}")
    return result


def open_transdata(store: str | os.PathLike[str]) -> TransData:
    """The summary that `transdata -o` stored, or the one inside a stored profile or batch."""
    location = located(store)
    with refusing_damage(location):
        if (kind := read_kind(location)) == "transdata":
            return TransData(from_json(TransDataSummary, read_summary(location, "transdata")))
        run = read_summary(location, "batch" if kind == "batch" else "profile")
        if run.get("transdata") is None:
            raise UserError(
                f"{location} has no conversions: its target {run['target']!r} needed none. "
                f"Profile the model with --target {_DEFAULT_TARGET}, ascend910b or opencl."
            )
        return TransData(from_json(TransDataSummary, run["transdata"]))


def _default_target(model: Place | None) -> str:
    """A `.nb` file brings its own, which `host` leaves in place."""
    path = Path(model or "").expanduser()
    return "host" if model and is_optimised(find_program(path) or path) else _DEFAULT_TARGET


def _names_a_model(name: str) -> bool:
    """No profile is JSON, and a model's folder may hold its profile."""
    path = Path(name).expanduser()
    is_model = names_a_model(name) or path.suffix.lower() == ".json"
    return is_model and not (path.is_dir() and find_exports(path))


def _destination(fix: Place, model: Model, overwrite: bool) -> Path:
    if not model.block:
        raise UserError(f"--fix is for Ascend's conversions, and not for those of {model.target}.")
    return check_model_destination(fix, [model], overwrite, "--fix")


def _with_model(
    profiler: Profiler,
    inputs: Inputs,
    profile: Path | None,
    fix: Path | None,
    max_extra_work: float,
) -> TransDataSummary:
    """With a device's `profile`, the model is not run for its times."""
    feeds = profiler._model.feeds(
        given_arrays(profiler._model.graph, inputs, shares_flags=True), inputs
    )
    model = profiler._model.overridden_by(feeds)
    numerics, device_us = model.numerics(profiler._emulation), defaultdict[str, float](float)
    if profile is None:
        summary = _of_model(profiler, feeds)
    else:
        summary = _of_profile(profile, Predictions(model.plan(feeds, WHOLE, numerics), numerics))
        for row in summary.conversions:
            device_us[row.predicted or ""] += row.duration_us
    if not model.block:
        return summary
    rewriter = Rewriter(model, feeds, numerics, max_extra_work, device_us)
    written = rewriter.write(fix, profiler._executor) if fix else None
    summary = replace(summary, conversions=rewriter.explained(summary.conversions), fix=written)
    shapes = {at: x.shape for at, x in enumerate(feeds.values()) if x.ndim == 4}
    has_image = profiler._emulation.aipp or any(
        x.reason is Reason.IMAGE for x in summary.conversions
    )
    return _with_aipp(summary, shapes if has_image else {}, inputs)


def _with_aipp(
    summary: TransDataSummary, shapes: Mapping[int, Shape], images: Preprocessing
) -> TransDataSummary:
    """`shapes` are those of the inputs that may be images, by their places."""
    terms = images.scale, images.mean, images.std, images.channel_order == "bgr"
    configs = filter(None, (aipp_config(shape, at, *terms) for at, shape in shapes.items()))
    is_chosen = bool(images.only(Preprocessing).changed())
    return (
        replace(summary, aipp_config="\n".join(configs) or None)
        if is_chosen or not summary.aipp_config
        else summary
    )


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
