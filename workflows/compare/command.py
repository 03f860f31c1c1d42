"""Finds the first tensor that differs between two runs of a model."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace

from tensortap.pipeline.errors import UserError, listing
from tensortap.workflows.compare.limits import limits_for
from tensortap.workflows.compare.matching import Pair, match
from tensortap.workflows.compare.measuring import Measurement, measure_all
from tensortap.workflows.compare.result import Comparison, entries_of, summarise
from tensortap.workflows.compare.sides import read_sides
from tensortap.workflows.compare.verdict import judge
from tensortap.workflows.formats.side import Side

_log = logging.getLogger(__name__)

# A match needs these shares of the smaller side and, unless its end was reached, of the larger.
_OF_THE_SMALLER, _OF_THE_LARGER = 1 / 4, 1 / 10
# Statistics this much inside the limit are evidence that two rows are the same tensor.
_EVIDENT_DB = 10


def compare(
    reference: str | os.PathLike[str],
    other: str | os.PathLike[str],
    *,
    min_snr: float | None = None,
) -> Comparison:
    """Compare two run stores, device logs or dumps, in any mixture.

    `min_snr` is in dB, and by default suits the coarser side's precision. Raises `UserError` where
    nothing diverges but too little could be compared to call that a match.
    """
    sides = read_sides(os.fspath(reference), os.fspath(other))
    ours, theirs = (replace(s, entries=tuple(e for e in s.entries if not e.unused)) for s in sides)
    limits = limits_for(ours, theirs, min_snr)
    pairs = match(ours, theirs, near=10 ** (-(limits.usual_snr_db + _EVIDENT_DB) / 20))
    measurements, sample = measure_all(pairs, limits)
    verdict = judge(measurements, limits, (ours, theirs))
    if verdict.first is None:
        _check_coverage(ours, theirs, pairs, measurements)
    elif not (ours.ordered or theirs.ordered):
        _log.warning(
            "Neither side says in which order its tensors ran, so this is the first by name."
        )
    return Comparison(summarise(sides, pairs, verdict, limits, sample), sides, verdict, limits)


def _check_coverage(
    ours: Side, theirs: Side, pairs: Sequence[Pair], measurements: Sequence[Measurement]
) -> None:
    smaller, larger = sorted((ours, theirs), key=lambda side: len(side.entries))
    measured = entries_of([found.pair for found in measurements])
    ended = [
        side
        for side in (ours, theirs)
        if any(e in measured for e in side.entries if e.output or e is side.entries[-1])
    ]
    needed = max(
        _OF_THE_SMALLER * len(smaller.entries),
        0 if larger in ended else _OF_THE_LARGER * len(larger.entries),
    )
    if not measurements or len(measurements) < needed:
        raise UserError(_too_little(ours, theirs, pairs, len(measurements)))
    if ours.ordered and ours not in ended:
        _log.warning(
            f"The match stops before the end of {ours.label}: its last tensor, "
            f"{ours.entries[-1].name!r}, was not compared. Is {theirs.label} cut short?"
        )


def _too_little(ours: Side, theirs: Side, pairs: Sequence[Pair], compared: int) -> str:
    paired = entries_of(pairs)
    lines = [f"Only {compared} of the tensors could be compared, too few to call a match."]
    for side in (ours, theirs):
        left = [entry.name for entry in side.entries if entry not in paired]
        lines.append(f"{side.label} has {len(side.entries)}; unmatched: {listing(left)}.")
    if len(pairs) > 2 * compared:
        lines.append(
            "Most pairs have placeholders, or a batch's statistics alone. Dump their values."
        )
    else:
        lines.append(
            "Give whole runs of one model, with the same input shapes. A dump has no ops to align "
            "by, so it needs the reference's names, or its precision_summary.log beside it."
        )
    return "\n".join(lines)
