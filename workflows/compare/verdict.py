"""Tells the divergence that lasts from those that pass."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tensortap.workflows.compare.drops import with_drops
from tensortap.workflows.compare.limits import Limits
from tensortap.workflows.compare.measuring import Measurement
from tensortap.workflows.compare.op_families import ARITHMETIC, family
from tensortap.workflows.formats.side import Side

_MIN_RECOVERY = 2
_JOINS_OPEN = 8


class Verdict(NamedTuple):
    """`first` is the measurement where the lasting divergence begins."""

    measurements: list[Measurement]
    first: Measurement | None
    passing: list[Measurement]

    def flags(self) -> list[str | None]:
        """A word for each measurement that differs."""
        known = {id(found): "passing" for found in self.passing} | {id(self.first): "first"}
        return [known.get(id(m), None if m.ok else "differs") for m in self.measurements]


def locate(
    measurements: Sequence[Measurement], limits: Limits, sides: Sequence[Side], ok: bool | None
) -> Verdict:
    """`ok` is the judge's word on the outputs, where they are known and have values."""
    ordered = any(side.ordered for side in sides)
    judged = list(measurements) if limits.given else with_drops(measurements, limits.min_snr_db)
    informative = [found for found in judged if not found.silent]
    stretches = _stretches([not found.ok for found in informative])
    if ok or not stretches:
        start = None
    else:
        start = _lasting(informative, stretches) if ordered else stretches[0].start
    if start is None and ok is False:
        start = max(at for at, found in enumerate(informative) if not found.ok)
    passing = [found for found in informative[:start] if not found.ok]
    return Verdict(judged, None if start is None else informative[start], passing)


def _stretches(marks: Sequence[bool]) -> list[range]:
    runs = (
        list(run) for mark, run in itertools.groupby(range(len(marks)), marks.__getitem__) if mark
    )
    return [range(run[0], run[-1] + 1) for run in runs]


def is_output(found: Measurement) -> bool:
    return found.pair.reference.output or found.pair.other.output


def has_all_outputs(measurements: Sequence[Measurement], side: Side) -> bool:
    """By their values. Only a side with lifetimes knows all its outputs."""
    outputs = {entry for entry in side.entries if entry.output and entry.live}
    found = [m for m in measurements if m.pair.reference in outputs or m.pair.other in outputs]
    unseen = outputs.difference(*((m.pair.reference, m.pair.other) for m in found))
    return bool(outputs) and not unseen and all(m.basis == "values" for m in found)


def _lasting(informative: Sequence[Measurement], stretches: Sequence[range]) -> int | None:
    """Work back from the end. A stretch has passed once as many rows agree as it is long."""
    start = None
    onsets: list[Measurement] = []
    for stretch in reversed(stretches):
        rows = informative[stretch.start : stretch.stop]
        recovery = (len(informative) if start is None else start) - stretch.stop
        needed = max(len(rows), _MIN_RECOVERY if start is None else 1)
        # A branch lies idle while others run, and then disturbs the layer that joins them.
        joins = any(_feeds(found, onset) for onset in onsets[-_JOINS_OPEN:] for found in rows)
        if recovery < needed or joins or any(map(is_output, rows)):
            start = stretch.start
            onsets.append(rows[0])
    return start


def _feeds(source: Measurement, reader: Measurement) -> bool:
    """A store knows each tensor's last reader. Any other is a join that the tensor would fit."""
    sides = zip(source.pair[:2], reader.pair[:2], strict=True)
    steps = [
        (first.live[1], second.live[0]) for first, second in sides if first.live and second.live
    ]
    if any(last <= step for last, step in steps):
        return any(last == step for last, step in steps)
    operand, result = source.pair.reference, reader.pair.reference
    kind = family(result.op or reader.pair.other.op or "")
    lengths = [
        (a, b) for a, b in zip(operand.shape[::-1], result.shape[::-1], strict=False) if a != b
    ]
    if kind == "concat":
        return len(lengths) == 1
    return kind in ARITHMETIC and all(length == 1 for length, _ in lengths)
