"""Which layers break a model in low precision, why, and the fix."""

import logging
from contextlib import closing
from dataclasses import replace
from typing import Any

from tensortap.pipeline.analysis.diagnosis.keep_list import Deadline
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.store.locations import located
from tensortap.pipeline.store.strict_json import to_json
from tensortap.pipeline.store.writer import check_writable, write_summary
from tensortap.workflows.diagnose.destination import KEEP, destination
from tensortap.workflows.diagnose.fix import fixed
from tensortap.workflows.diagnose.result import Diagnosis
from tensortap.workflows.diagnose.search import Search
from tensortap.workflows.diagnose.summarising import summarise
from tensortap.workflows.inputs.calibration import with_calibration
from tensortap.workflows.inputs.given import Given
from tensortap.workflows.inputs.judging import Samples
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.declaration import takes
from tensortap.workflows.options.groups import (
    Emulation,
    Judging,
    Output,
    Placement,
    RunOptions,
    SampleOrDataset,
    Searching,
    Splitting,
)
from tensortap.workflows.options.paths import Place
from tensortap.workflows.placement import open_executor

_log = logging.getLogger(__name__)


@takes(SampleOrDataset, Emulation, Judging, Splitting, Searching, Placement, Output)
def diagnose(
    model: Place,
    inputs: Given = None,
    *,
    fix: Place | None = None,
    fix_by: str = KEEP,
    **keywords: Any,
) -> Diagnosis:
    """Run a model in float32 and in low precision, and find the layers that spoil its outputs.

    `inputs` are arrays by name, or files as `-i` takes them. The options are the flags of
    `tensortap diagnose`, and `client` is a Dask client to run on.
    """
    keywords["inputs"] = inputs
    dataset, emulation = SampleOrDataset.of(keywords).dataset, Emulation.of(keywords)
    judging, placement, out = Judging.of(keywords), Placement.of(keywords), Output.of(keywords)
    deadline = Deadline(Searching.of(keywords).time_limit)
    Splitting.of(keywords)  # refuses a wrong value before the model is read
    loaded = Model.load(model, emulation, judging.reference)
    judge = loaded.judge(judging)
    location = None if out.output is None else located(out.output)
    to = destination(fix, fix_by, loaded, out.overwrite)
    if location is not None:
        check_writable(location, out.overwrite)
    if to is not None and emulation.calibration:
        raise UserError("--fix is for half precision. `tensortap quantize` writes a model in int8.")
    loaded = with_calibration(loaded, RunOptions.of(keywords))
    samples = Samples(loaded, dataset, keywords, lambda fed: _low_precision(fed, emulation))
    with closing(open_executor(placement)) as executor:
        search = Search(samples, judge, executor, deadline)
        found = search.run(samples.model, samples.numerics)
        summary = summarise(search, found, dataset)
        if to is not None and (found.after.judgement.ok or to.method != KEEP):
            summary = fixed(search, found, to, summary)
        elif to is not None:
            _log.warning(f"{to.onnx} is not written, since no kept layers restore the outputs.")
    for warning in summary.warnings:
        _log.warning(warning)
    if location is not None:
        write_summary(location, "diagnosis", to_json(summary), out.overwrite)
        _log.info(f"The diagnosis is stored in {location}")
    return Diagnosis(summary)


def _low_precision(model: Model, emulation: Emulation) -> Numerics:
    """By default the model's own types, the target's, or else fp16."""
    numerics = model.judged_numerics(emulation)
    if numerics.rounds or model.converted_to:
        return numerics
    if emulation.precision is None:
        return model.numerics(replace(emulation, precision="fp16"))
    if model.reference is None:
        raise UserError("float32 is the reference. Give --precision fp16 or bf16 to diagnose.")
    return numerics
