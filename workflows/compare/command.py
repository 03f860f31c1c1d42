"""Finds the first tensor that differs between two runs of a model, or between two models."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tensortap.pipeline.dispatch.plugins import load_plugin
from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.frontends.load import names_a_model
from tensortap.workflows.compare.conversions import (
    TransDataComparison,
    compare_conversions,
    holds_conversions,
)
from tensortap.workflows.compare.limits import limits_for
from tensortap.workflows.compare.matching import Pair, match
from tensortap.workflows.compare.measuring import Measurement, measure_all
from tensortap.workflows.compare.models import compare_models
from tensortap.workflows.compare.outputs import judge_outputs, possible_outputs
from tensortap.workflows.compare.result import Comparison, entries_of, summarise
from tensortap.workflows.compare.sides import read_sides
from tensortap.workflows.compare.verdict import has_all_outputs, locate
from tensortap.workflows.formats.side import Side
from tensortap.workflows.options.declaration import takes
from tensortap.workflows.options.groups import (
    Emulation,
    Metrics,
    Placement,
    Plugins,
    SampleOrDataset,
    Splitting,
)
from tensortap.workflows.options.paths import Place

_log = logging.getLogger(__name__)

# A match needs these shares of the smaller side and, unless its end was reached, of the larger.
_OF_THE_SMALLER, _OF_THE_LARGER = 1 / 4, 1 / 10
# Statistics this much inside the limit are evidence that two rows are the same tensor.
_EVIDENT_DB = 10


@takes(Metrics, SampleOrDataset, Emulation, Splitting, Placement, min_snr=None)
def compare(reference: Place, other: Place, **keywords: Any) -> Comparison | TransDataComparison:
    """Compare two models, or two run stores, device logs or dumps in any mixture.

    Of two device profiles or two TransData stores, it compares the layout conversions.

    The options are the flags of `tensortap compare`. `min_snr` by default suits the coarser side's
    precision. Raises `UserError` where nothing diverges but too little could be compared to call
    that a match.
    """
    places = os.fspath(reference), os.fspath(other)
    if all(map(names_a_model, places)):
        return compare_models(*places, keywords)
    for group in (SampleOrDataset, Emulation, Splitting, Placement):
        for name in group.of(keywords).changed().keys() - {"plugins"}:
            raise UserError(
                f"{group.options()[name].flags[0]} is for two models, which compare runs itself."
            )
    if all(map(holds_conversions, places)):
        if keywords.get("min_snr") is not None or Metrics.of(keywords).metrics:
            raise UserError("Conversions have no accuracy. Leave out --metric and --min-snr.")
        return compare_conversions(*places)
    for plugin in Plugins.of(keywords).plugins:
        load_plugin(plugin)
    return _compare_runs(*places, Metrics.of(keywords), keywords.get("min_snr") is not None)


def _compare_runs(reference: str, other: str, metrics: Metrics, has_limit: bool) -> Comparison:
    sides = read_sides(reference, other)
    ours, theirs = (replace(s, entries=tuple(e for e in s.entries if not e.unused)) for s in sides)
    limits = limits_for(ours, theirs, metrics.min_snr if has_limit else None)
    pairs = match(ours, theirs, near=10 ** (-(limits.usual_snr_db + _EVIDENT_DB) / 20))
    measurements, sample = measure_all(pairs, limits)
    measurements, outputs = judge_outputs(measurements, limits, metrics)
    decides = metrics.metrics or any(has_all_outputs(measurements, x) for x in (ours, theirs))
    ok = all(found.ok for found in possible_outputs(measurements))
    verdict = locate(measurements, limits, (ours, theirs), ok if decides else None)
    if verdict.first is None:
        _check_coverage(ours, theirs, pairs, measurements)
    elif not (ours.ordered or theirs.ordered):
        _log.warning(
            "Neither side says in which order its tensors ran, so this is the first by name."
        )
    return Comparison(
        summarise(sides, pairs, verdict, limits, sample, outputs), sides, verdict, limits
    )


def _check_coverage(
    ours: Side, theirs: Side, pairs: Sequence[Pair], measurements: Sequence[Measurement]
) -> None:
    smaller, larger = sorted(sides := (ours, theirs), key=lambda side: len(side.entries))
    measured = entries_of([found.pair for found in measurements])
    ended = [
        side
        for side in sides
        if any(e in measured for e in side.entries if e.output or e is side.entries[-1])
    ]
    needed = max(
        _OF_THE_SMALLER * len(smaller.entries),
        0 if larger in ended else _OF_THE_LARGER * len(larger.entries),
    )
    if not measurements or len(measurements) < needed:
        raise UserError(_too_little(ours, theirs, pairs, len(measurements)))
    lost, extra = ([e.name for e in s.entries if e.returned and e not in measured] for s in sides)
    if lost and extra:
        raise UserError(
            f"The outputs {listing(lost)} of {ours.label} and {listing(extra)} of {theirs.label} "
            "could not be compared, so this is no match. Give two forms of one model."
        )
    if lost and ours in ended:
        _log.warning(f"The match leaves out the outputs {listing(lost)} of {ours.label}.")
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
