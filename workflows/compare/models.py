"""Compares two models by running them: the outputs on all samples, each tensor on the worst."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from tensortap.pipeline.analysis.verdict.cases import Case
from tensortap.pipeline.analysis.verdict.side_by_side import Difference, differences
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.ir.conversion import dequantized
from tensortap.pipeline.ir.flow import scopes
from tensortap.pipeline.planner.plan import Plan
from tensortap.workflows.compare.limits import limits_of
from tensortap.workflows.compare.matching import Pair, match
from tensortap.workflows.compare.measuring import Measurement, measured, with_verdict
from tensortap.workflows.compare.result import AddedError, Comparison, summarise
from tensortap.workflows.compare.verdict import locate
from tensortap.workflows.formats.side import Entry, Side
from tensortap.workflows.inputs.calibration import with_calibration
from tensortap.workflows.inputs.judging import Samples
from tensortap.workflows.inputs.model import Model, counterparts
from tensortap.workflows.inputs.sampling import without_notes
from tensortap.workflows.options.groups import (
    Emulation,
    Metrics,
    Placement,
    RunOptions,
    SampleOrDataset,
)
from tensortap.workflows.placement import open_executor

_log = logging.getLogger(__name__)
_MAX_RANKED = 20
_MIN_DB = -300.0  # so that shares of noise stay finite, and can be subtracted


def compare_models(reference: str, other: str, keywords: dict[str, Any]) -> Comparison:
    """The emulation applies to `other`. The reference runs in float32, on the host."""
    emulation, placement = Emulation.of(keywords), Placement.of(keywords)
    model, dataset = Model.load(other, emulation, reference), SampleOrDataset.of(keywords).dataset
    cut_warnings = list(model.cut_warnings())
    for warning in cut_warnings:
        _log.warning(warning)
    model = with_calibration(model, RunOptions.of(keywords))
    samples = Samples(model, dataset, keywords, lambda fed: fed.judged_numerics(emulation))
    model, numerics, original = samples.model, samples.numerics, samples.model.reference
    assert original is not None
    precisions = numerics.precision, model.declared_precision, original.declared_precision
    metrics = Metrics.of(keywords)
    limits = limits_of(precisions, None if keywords.get("min_snr") is None else metrics.min_snr)
    judge = replace(model.judge(metrics), min_snr=limits.min_snr_db, floor=limits.floor)
    with closing(open_executor(placement)) as executor:
        outcome = samples.judged(model, numerics, judge, executor)
        worst = outcome.worst[0][1]
        theirs = samples.case(worst, model.judged_against(None), executor)
        with without_notes():
            feeds = original.feeds({**theirs.feeds, **samples.arrays(worst)}, samples.options)
        ours = Case(original.plan(feeds, theirs.plan.parallelism), feeds)
        sides = _side(reference, ours.plan), _side(other, theirs.plan)
        pairs = match(*sides, near=0)
        names = {pair.other.name: pair.reference.name for pair in pairs}
        try:
            found = differences(ours, theirs, names, numerics, executor)
        except UserError as error:
            if outcome.judgement.ok:
                raise
            reason = str(error).partition("\n")[0]
            _log.warning(f"{other} stops, so no tensor inside it is compared. {reason}")
            found = {}
    pairs = [pair for pair in pairs if pair.other.name in found]
    for pair in _unpaired_outputs(
        pairs, sides, theirs.plan, counterparts(model.graph, original.graph)
    ):
        pairs.append(pair)
        found[pair.other.name] = Difference(outcome.judgement.counted[pair.other.name].deviation)
    outputs = outcome.judgement.outputs(model.graph.outputs)
    by_name = {output.name: output for output in outputs}
    rows = [
        with_verdict(measured(pair, found[pair.other.name], limits), by_name.get(pair.other.name))
        for pair in pairs
    ]
    sample_warnings = samples.warnings(outcome)
    for warning in sample_warnings:
        _log.warning(warning)
    verdict = locate(rows, limits, sides, outcome.judgement.ok)
    summary = replace(
        summarise(sides, pairs, verdict, limits, None, outputs),
        samples=outcome.judgement.samples,
        degraded_samples=outcome.judgement.degraded_samples,
        worst_sample=samples.name_of(worst),
        failed=outcome.failed,
        warnings=cut_warnings + sample_warnings,
        ranking=sorted(_added_errors(theirs.plan, rows), key=lambda x: x.added_db)[:_MAX_RANKED],
    )
    return Comparison(summary, sides, verdict, limits)


def _side(label: str, plan: Plan) -> Side:
    """Tensors inside control flow may never be computed, and are left out."""
    graph, facts = plan.graph, plan.facts
    inner, sources = scopes(graph), dequantized(graph)
    entries = (
        Entry(
            name,
            name,
            facts.shapes.get(name, ()),
            facts.dtypes[name].name,
            op=layer.op,
            layer=layer.name,
            live=plan.slots[name].live,
            output=name in graph.outputs,
            dequantizes=sources.get(name),
        )
        for layer in graph.layers
        for name in layer.outputs
        if name in layer.written and layer not in inner
    )
    return Side(label, tuple(entries), model=label)


def _unpaired_outputs(
    pairs: Sequence[Pair], sides: Sequence[Side], plan: Plan, names: Mapping[str, str]
) -> list[Pair]:
    """The judge has seen every output, even a weight or an input that no layer writes."""
    paired = {pair.other.name for pair in pairs}

    def entry(side: Side, name: str, output: str) -> Entry:
        shape, dtype = plan.facts.shapes.get(output, ()), plan.facts.dtypes[output].name
        written = (entry for entry in side.entries if entry.name == name)
        return next(written, Entry(name, name, shape, dtype, output=True))

    return [
        Pair(entry(sides[0], name, output), entry(sides[1], output, output), "name")
        for output, name in names.items()
        if output not in paired
    ]


def _added_errors(plan: Plan, rows: Sequence[Measurement]) -> Iterator[AddedError]:
    """A tensor's share of noise, less the largest share among the measured ones that it is from."""
    by_name: Mapping[str, Measurement] = {row.pair.other.name: row for row in rows}
    noise: dict[str, float] = {}
    for layer in plan.graph.layers:
        given = max((noise.get(name, 0.0) for name in layer.inputs), default=0.0)
        for name in layer.outputs:
            row = by_name.get(name)
            noise[name] = given if row is None or row.silent else _noise_share(row.snr_db)
            if row and noise[name] > given:
                ours, added = row.pair.reference, -10 * math.log10(noise[name] - given)
                added = row.snr_db if row.snr_db < _MIN_DB else added
                yield AddedError(ours.name, ours.layer, ours.op, row.snr_db, added)


def _noise_share(snr_db: float) -> float:
    return float(10 ** (-max(snr_db, _MIN_DB) / 10))
