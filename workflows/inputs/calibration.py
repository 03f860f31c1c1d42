"""The ranges of a model's tensors, for `--precision int8`: from a dataset, or from a store."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from tensortap.ops.tensors import FLOAT32
from tensortap.pipeline.analysis.quantization.calibration import merged, non_finite_in, ranges_of
from tensortap.pipeline.analysis.quantization.placement import Candidates
from tensortap.pipeline.analysis.verdict.cases import Case
from tensortap.pipeline.analysis.verdict.records import Failure
from tensortap.pipeline.engine.executors import Executor, Threads
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.ir.fingerprint import fingerprint
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.stats.ranges import Ranges
from tensortap.pipeline.store.locations import located
from tensortap.pipeline.store.ranges import read_ranges, write_ranges
from tensortap.pipeline.store.reader import is_store, read_mark, read_summary
from tensortap.pipeline.store.writer import StoreWriter
from tensortap.pipeline.targets.schemes import TFLITE
from tensortap.workflows.inputs.judging import Samples
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.groups import RunOptions
from tensortap.workflows.text import counted

_log = logging.getLogger(__name__)


def with_calibration(model: Model, options: RunOptions, executor: Executor | None = None) -> Model:
    """The model itself, unless `options` name a calibration. By default it runs on threads."""
    if options.calibration is None:
        return model
    model.refuse_quantized()
    if is_store(location := located(options.calibration)):
        return model.calibrated(_stored(location, model))
    plain = model.judged_against(None).as_written()
    samples = Samples(plain, options.calibration, options.changed(), lambda _: Numerics())
    numbers = range(len(samples.dataset or ()))
    return model.calibrated(calibrate(samples, executor or Threads(), numbers))


def calibrate(samples: Samples, executor: Executor, numbers: Sequence[int]) -> dict[str, Ranges]:
    """Of every tensor in float32, so that it serves any target and any scheme."""
    _log.info(f"Calibrating on {counted(len(numbers), 'sample')}.")
    ranges, failed = dict[str, Ranges](), list[str]()
    for number, found in samples.stream(samples.model, _every_range, executor, numbers):
        if isinstance(found, dict):
            ranges = merged(ranges, found)
        else:
            reason = found.error if isinstance(found, Failure) else found
            failed.append(f"{samples.name_of(number)}: {reason}")
    if not ranges:
        raise UserError(f"No sample can be used for calibration.\n{''.join(failed[:1])}")
    if failed:
        _log.warning(f"The calibration leaves out {counted(len(failed), 'sample')}. {failed[0]}")
    return ranges


def store_calibration(
    location: str,
    model: Model,
    ranges: Mapping[str, Ranges],
    summary: dict[str, Any],
    overwrite: bool,
) -> None:
    with StoreWriter.replacing(location, "quantization", overwrite) as store:
        index = write_ranges(store, ranges) | {"model": fingerprint(model.loaded)}
        store.publish({"summary": summary | {"run": store.token}, "calibration": index})


def _stored(location: str, model: Model) -> dict[str, Ranges]:
    summary = read_summary(location, "quantization")
    try:
        if (index := read_mark(location)["calibration"])["model"] == fingerprint(model.loaded):
            return read_ranges(location, index)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{location} has a damaged calibration. Quantize again.") from error
    raise UserError(
        f"{location} calibrates {summary.get('model')} as it was then, which is not this model. "
        "Give --calibration a dataset, or a store of this model."
    )


def _every_range(case: Case, executor: Executor) -> dict[str, Ranges] | str:
    graph, facts = case.plan.graph, case.plan.facts
    floats = (n for n, dtype in facts.dtypes.items() if dtype == FLOAT32 and n not in graph.weights)
    axes = dict.fromkeys(floats) | Candidates(graph, facts, TFLITE, ()).observed()
    return non_finite_in(case, executor) or ranges_of(axes, case, executor)
