"""What every view of a profile says: its setup, its size, its flagged rows and its verdict."""

import math
import shlex
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from tensortap.ops.formats.floats import BF16, FP16, FloatFormat
from tensortap.ops.tensors import is_float
from tensortap.pipeline.analysis.profile.summary import Row, Summary
from tensortap.pipeline.numerics.policy import INT8
from tensortap.pipeline.targets.table import find_target
from tensortap.workflows.options.groups import Emulation
from tensortap.workflows.text import counted, pasteable, short_name, size

NO_VERDICT = "A profile gives no verdict on the outputs. For one, run this with the same inputs:"
_MAX_FAULTS = 5
Tone = Literal["good", "warn", "bad", "neutral"]


class Headline(NamedTuple):
    tone: Tone
    sentence: str


def setup_line(summary: Summary) -> str:
    parts = [summary.model, f"target {summary.target}", summary.precision]
    if summary.calibration:
        parts.append(f"calibrated on {summary.calibration}")
    elif summary.precision not in ("fp32", INT8):
        parts.append(f"overflow {summary.overflow}")
    if summary.arithmetic != "fp32":
        parts.append("the target's arithmetic")
    if summary.keep_fp32:
        parts.append(f"{len(summary.keep_fp32)} kept in fp32")
    if summary.left_out:
        parts.append(f"{counted(len(summary.left_out), 'layer')} left out")
    return ", ".join(parts)


def size_line(summary: Summary) -> str:
    memory = summary.memory
    return (
        f"{len(summary.tensors)} tensors in {summary.tasks} tasks. "
        f"Memory: {size(memory.planned_bytes)} planned in {memory.buffers} buffers, "
        f"{size(memory.unshared_bytes)} unshared."
    )


def format_of(precision: str) -> FloatFormat:
    """A float32 run is held against fp16, which is where it would fail first."""
    return BF16 if precision == BF16.name else FP16


def peak_of(row: Row) -> float | None:
    if row.min is None or row.max is None or not is_float(np.dtype(row.dtype)):
        return None
    return max(abs(row.min), abs(row.max)) if math.isfinite(row.max) else None


def flag_of(row: Row, precision: str) -> str | None:
    if row.nan or row.inf:
        return "NaN" if row.nan else "Inf"
    peak, form = peak_of(row) or 0, format_of(precision)
    if row.dtype == form.dtype.name:
        return "at limit" if peak >= form.largest else None
    # In a low-precision run, what is still in float32 was kept there on purpose.
    return f"past {form.name}" if precision == "fp32" and peak > form.largest else None


def profile_headline(summary: Summary) -> Headline:
    subject = f"In {summary.precision}, {short_name(summary.model)}"
    if rows := [row for row in summary.tensors if row.nan or row.inf]:
        return Headline("bad", f"{subject} has NaN or infinity in {_where(rows)}.")
    finite, form = f"{subject} has no NaN or infinity", format_of(summary.precision)
    if rows := [row for row in summary.tensors if flag_of(row, summary.precision)]:
        return Headline(
            "warn", f"{finite}, but reaches the limit of {form.name} in {_where(rows)}."
        )
    if faults := summary.weight_faults:
        count = counted(len(faults), "layer")
        return Headline(
            "warn", f"{finite}, but has weights that {form.name} cannot hold in {count}."
        )
    if summary.precision != "fp32":
        return Headline("neutral", f"{finite}. Only diagnose says whether its outputs are right.")
    return Headline("good", f"{finite}.")


def weight_lines(summary: Summary) -> Iterator[str]:
    faults = summary.weight_faults
    for fault in faults[:_MAX_FAULTS]:
        yield f"In {fault.layer} ({fault.op}): {fault.explanation}"
    if len(faults) > _MAX_FAULTS:
        yield f"Weights overflow or vanish in {counted(len(faults) - _MAX_FAULTS, 'more layer')}."


def diagnose_command(summary: Summary) -> str | None:
    """For a profile in low precision, whose finite outputs may still be wrong."""
    if summary.precision == "fp32":
        return None
    has_choice = summary.precision == FP16.name and find_target(summary.target).arithmetic
    emulation = Emulation(
        target=summary.target,
        precision=None
        if summary.precision == INT8 and not summary.calibration
        else summary.precision,
        overflow=summary.overflow,
        calibration=summary.calibration,
        scheme=summary.scheme,
        until=tuple(summary.until),
        arithmetic=summary.arithmetic if has_choice else "target",
        keep_fp32=tuple(summary.keep_fp32),
    )
    return pasteable(shlex.join(["tensortap", "diagnose", summary.model, *emulation.flags()]))


def _where(rows: list[Row]) -> str:
    return f"{counted(len(rows), 'tensor')}, first in {rows[0].name}"
