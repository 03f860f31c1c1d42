"""Tells the divergence that lasts from those that pass."""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tensortap.workflows.comparison.limits import Limits
from tensortap.workflows.comparison.measuring import Measurement
from tensortap.workflows.comparison.op_families import ARITHMETIC, family
from tensortap.workflows.readers.side import Side

# Rounding averages out of figures, and so does most of a fault. So they are also held to the
# agreement of the rows before them: a drop of this many dB is suspect.
_DROP_DB = 15
_ROWS_REMEMBERED = 8
# How far above the limit such a drop can be a divergence, and how far it can belong to one.
_FAILING_DB, _SUSPECT_DB = 10, 25
_ENOUGH_TO_AVERAGE = 64
_LEAST_RECOVERY = 2
_JOINS_OPEN = 8


class Verdict(NamedTuple):
    """`first` is the measurement where the lasting divergence begins."""

    measurements: list[Measurement]
    first: Measurement | None
    passing: list[Measurement]


def judge(measurements: Sequence[Measurement], limits: Limits, sides: Sequence[Side]) -> Verdict:
    ordered = any(side.ordered for side in sides)
    judged = list(measurements) if limits.given else _with_drops(measurements, limits)
    telling = [found for found in judged if not found.silent]
    stretches = _stretches([not found.ok for found in telling])
    if not stretches or any(_outputs_agree(judged, side) for side in sides):
        start = None
    else:
        start = _lasting(telling, stretches) if ordered else stretches[0].start
    passing = [found for found in telling[:start] if not found.ok]
    return Verdict(judged, None if start is None else telling[start], passing)


def _with_drops(measurements: Sequence[Measurement], limits: Limits) -> list[Measurement]:
    """Fail each run of suspect rows in which one is bad enough."""
    judged = list(measurements)
    telling = [at for at, found in enumerate(judged) if not found.silent]
    recent = deque([math.inf], _ROWS_REMEMBERED)
    suspect, failing = [], []
    for found in (judged[at] for at in telling):
        size = math.prod(found.pair.reference.shape)
        averaged = found.basis == "figures" and size >= _ENOUGH_TO_AVERAGE
        expected = min(recent) - _DROP_DB if averaged else -math.inf
        suspect.append(
            not found.ok or found.snr_db < min(expected, limits.min_snr_db + _SUSPECT_DB)
        )
        failing.append(
            not found.ok or found.snr_db < min(expected, limits.min_snr_db + _FAILING_DB)
        )
        if averaged and not suspect[-1]:
            recent.append(found.snr_db)
    for stretch in _stretches(suspect):
        for at in telling[stretch.start : stretch.stop] * any(failing[i] for i in stretch):
            judged[at] = replace(judged[at], ok=False)
    return judged


def _stretches(marks: Sequence[bool]) -> list[range]:
    runs = (
        list(run) for mark, run in itertools.groupby(range(len(marks)), marks.__getitem__) if mark
    )
    return [range(run[0], run[-1] + 1) for run in runs]


def _is_output(found: Measurement) -> bool:
    return found.pair.reference.output or found.pair.other.output


def _outputs_agree(measurements: Sequence[Measurement], side: Side) -> bool:
    """Only values can show that, and only a side with lifetimes knows all its outputs."""
    outputs = {entry for entry in side.entries if entry.output and entry.live}
    found = [m for m in measurements if m.pair.reference in outputs or m.pair.other in outputs]
    unseen = outputs.difference(*((m.pair.reference, m.pair.other) for m in found))
    return bool(outputs) and not unseen and all(m.ok and m.basis == "values" for m in found)


def _lasting(telling: Sequence[Measurement], stretches: Sequence[range]) -> int | None:
    """Work back from the end. A stretch has passed once as many rows agree as it is long."""
    start = None
    onsets: list[Measurement] = []
    for stretch in reversed(stretches):
        rows = telling[stretch.start : stretch.stop]
        recovery = (len(telling) if start is None else start) - stretch.stop
        needed = max(len(rows), _LEAST_RECOVERY if start is None else 1)
        # A branch lies idle while others run, and then spoils the layer that joins them.
        joins = any(_feeds(found, onset) for onset in onsets[-_JOINS_OPEN:] for found in rows)
        if recovery < needed or joins or any(map(_is_output, rows)):
            start = stretch.start
            onsets.append(rows[0])
    return start


def _feeds(source: Measurement, reader: Measurement) -> bool:
    """A store knows each tensor's last reader. A log shows only a join that the shape would fit."""
    sides = zip(source.pair[:2], reader.pair[:2], strict=True)
    lives = [(first.live, second.live) for first, second in sides if first.live and second.live]
    if lives:
        return any(last == step for (_, last), (step, _) in lives)
    operand, result = source.pair.reference, reader.pair.reference
    if result.op is None or len(operand.shape) != len(result.shape):
        return False
    axes = sum(a != b for a, b in zip(operand.shape, result.shape, strict=True))
    return (
        axes == 1 if family(result.op) == "concat" else not axes and family(result.op) in ARITHMETIC
    )
