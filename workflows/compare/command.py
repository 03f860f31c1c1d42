"""Finds where two runs of a model part."""

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.store.strict_json import encode_number
from tensortap.workflows.compare.limits import Limits, limits_for
from tensortap.workflows.compare.matching import Pair, match
from tensortap.workflows.compare.measuring import Measurement, measure_all
from tensortap.workflows.compare.sides import read_sides
from tensortap.workflows.compare.verdict import Verdict, judge
from tensortap.workflows.formats.side import Entry, Side

_log = logging.getLogger(__name__)

# A match needs these shares of the smaller side and, unless its end was reached, of the larger.
_OF_THE_SMALLER, _OF_THE_LARGER = 1 / 4, 1 / 10
# Statistics this much inside the limit are evidence that two rows are the same tensor.
_EVIDENT_DB = 10


@dataclass(frozen=True, slots=True, repr=False)
class Comparison:
    """The result of `compare`."""

    _sides: tuple[Side, Side]
    _pairs: Sequence[Pair]
    _verdict: Verdict
    _limits: Limits
    _sample: int | None

    @property
    def verdict(self) -> str:
        """Either "match" or "diverged"."""
        return "diverged" if self._verdict.first else "match"

    @property
    def first_divergence(self) -> str | None:
        """The reference's name for the tensor where the lasting divergence begins."""
        return self._verdict.first.pair.reference.name if self._verdict.first else None

    def to_dict(self) -> dict[str, Any]:
        """What `tensortap compare --json` prints."""
        paired = _entries(self._pairs)
        measured = _entries([found.pair for found in self._verdict.measurements])
        unmatched, skipped = {}, {}
        for key, side in zip(("reference", "other"), self._sides, strict=True):
            left = [entry for entry in side.entries if entry not in measured]
            unmatched[key] = [e.name for e in left if not (e.unused or e in paired)]
            skipped[key] = [e.name for e in left if e.unused or e in paired]
        return {
            "verdict": self.verdict,
            "first_divergence": self.first_divergence,
            "passing": [found.pair.reference.name for found in self._verdict.passing],
            "precision": self._limits.precision,
            "min_snr_db": self._limits.min_snr_db,
            "sample": self._sample,
            "tensors": list(map(_tensor, self._verdict.measurements)),
            "unmatched": unmatched,
            "skipped": skipped,
        }

    def __repr__(self) -> str:
        place = f" at {self.first_divergence!r}" if self._verdict.first else ""
        return f"<Comparison of {len(self._verdict.measurements)} tensors: {self.verdict}{place}>"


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
    return Comparison(sides, pairs, verdict, limits, sample)


def _check_coverage(
    ours: Side, theirs: Side, pairs: Sequence[Pair], measurements: Sequence[Measurement]
) -> None:
    smaller, larger = sorted((ours, theirs), key=lambda side: len(side.entries))
    measured = _entries([found.pair for found in measurements])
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
    paired = _entries(pairs)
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


def _entries(pairs: Sequence[Pair]) -> Collection[Entry]:
    return {entry for pair in pairs for entry in (pair.reference, pair.other)}


def _tensor(found: Measurement) -> dict[str, Any]:
    ours, theirs, matched_by = found.pair
    first, second = found.statistics or ((None, None), (None, None))
    metrics = {
        "snr_db": found.snr_db,
        "cosine": found.cosine,
        "max_abs_error": found.max_abs_error,
        **dict(zip(("mean", "std", "other_mean", "other_std"), (*first, *second), strict=True)),
    }
    return {
        "name": ours.name,
        "other": theirs.name,
        "ok": found.ok,
        "layer": ours.layer or theirs.layer,
        "op": theirs.op or ours.op,
        "matched_by": matched_by,
        "basis": found.basis,
        "layout": found.layout,
        **{key: None if x is None else encode_number(x) for key, x in metrics.items()},
    }
