"""What every view of a profile says: its setup, its size, its flagged rows and its verdict."""

import math
from typing import Literal, NamedTuple

import numpy as np

from tensortap.ops.formats.floats import BF16, FP16, FloatFormat
from tensortap.ops.tensors import is_float
from tensortap.pipeline.analysis.profile.summary import Row, Summary
from tensortap.workflows.text import counted, short_name, size

Tone = Literal["good", "warn", "bad", "neutral"]


class Headline(NamedTuple):
    tone: Tone
    sentence: str


def setup_line(summary: Summary) -> str:
    parts = [summary.model, f"target {summary.target}", summary.precision]
    if summary.precision != "fp32":
        parts.append(f"overflow {summary.overflow}")
    if summary.keep_fp32:
        parts.append(f"{len(summary.keep_fp32)} kept in fp32")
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
    return Headline("good", f"{finite}.")


def _where(rows: list[Row]) -> str:
    return f"{counted(len(rows), 'tensor')}, first in {rows[0].name}"
