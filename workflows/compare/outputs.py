"""Gives the outputs of two stored runs to the judge."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.analysis.verdict.metrics import BOXES
from tensortap.pipeline.analysis.verdict.origins import UNKNOWN
from tensortap.pipeline.analysis.verdict.records import OutputVerdict
from tensortap.pipeline.errors import UserError
from tensortap.workflows.compare.limits import Limits
from tensortap.workflows.compare.measuring import Measurement, with_verdict
from tensortap.workflows.compare.verdict import is_output
from tensortap.workflows.formats.side import Entry
from tensortap.workflows.options.groups import Metrics

_log = logging.getLogger(__name__)
# The judge holds a tensor whole. One that is not known to be an output is worth less memory.
_MAX_VALUES, _MAX_IF_UNKNOWN = 1 << 25, 1 << 22


def possible_outputs(measurements: Sequence[Measurement]) -> Sequence[Measurement]:
    """Where neither side says which tensors are outputs, any may be."""
    return [*filter(is_output, measurements)] or measurements


def judge_outputs(
    measurements: Sequence[Measurement], limits: Limits, metrics: Metrics
) -> tuple[list[Measurement], list[OutputVerdict]]:
    outputs = possible_outputs(measurements)
    names = [found.pair.reference.name for found in outputs]
    judge = replace(Judge.of(metrics.metrics, limits.min_snr_db, names), floor=limits.floor)
    verdicts = {}
    for found, name in zip(outputs, names, strict=True):
        chosen = {c.metric.name for c in judge.criteria if c.output in (None, name)}
        limit = _MAX_VALUES if chosen or is_output(found) else _MAX_IF_UNKNOWN
        # Rows of boxes are no batch, of which the other side might hold one sample.
        are_rows = BOXES in chosen and all(len(entry.shape) == 2 for entry in found.pair[:2])
        sides = None if are_rows else _arrays(found, limit)
        if sides := sides or (_in_own_shapes(found) if chosen else None):
            record = judge.output(name, *sides, UNKNOWN)
            verdicts[found.pair] = record.verdict(name)
            for warning in record.warnings(name):
                _log.warning(warning)
        elif chosen:
            raise UserError(
                f"--metric needs the values of {name!r} on both sides, and at most "
                f"{_MAX_VALUES:,} of them. Dump it, or name another output, as in OUTPUT=top1."
            )
        elif found.basis == "values" and is_output(found):
            _log.warning(f"{name!r} has over {_MAX_VALUES:,} values, so it is not judged by parts.")
    return [with_verdict(x, verdicts.get(x.pair)) for x in measurements], [*verdicts.values()]


def _arrays(found: Measurement, limit: int) -> tuple[Array, Array] | None:
    """Both in the shape of the side that has more axes."""
    if found.compared is None:
        return None
    ours, theirs = found.compared
    shape = max(ours.shape, theirs.shape, key=len)
    if math.prod(shape) > limit:
        return None
    return _whole(ours).reshape(shape), _whole(theirs).reshape(shape)


def _in_own_shapes(found: Measurement) -> tuple[Array, Array] | None:
    """As of a detector that finds more boxes on one side."""
    ours, theirs = sides = found.pair.reference, found.pair.other
    if not all(entry.values and math.prod(entry.shape) <= _MAX_VALUES for entry in sides):
        return None
    return _whole(ours).reshape(ours.shape), _whole(theirs).reshape(theirs.shape)


def _whole(entry: Entry) -> Array:
    runs = [*entry.values()] if entry.values else []
    return np.concatenate(runs) if runs else np.empty(0)
