"""Rescales a model from its peaks on the samples, and checks that it computes what it did."""

import logging
import math
from typing import NamedTuple

from tensortap.ops.formats.floats import FloatFormat
from tensortap.ops.tensors import FLOAT32, DType
from tensortap.pipeline.analysis.diagnosis.summary import Change
from tensortap.pipeline.analysis.verdict.cases import EXACT, Case
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.errors import listing
from tensortap.pipeline.passes.rescaling.magnitudes import Magnitude, weight_magnitudes
from tensortap.pipeline.passes.rescaling.masks import (
    MASK_LIMIT,
    clamp_masks,
    hides_scores,
    mask_constants,
)
from tensortap.pipeline.passes.rescaling.rewrite import rescale
from tensortap.pipeline.runtime.block_values import BlockValues
from tensortap.pipeline.runtime.records import Records
from tensortap.workflows.diagnose.search import Search
from tensortap.workflows.inputs.model import Model

_log = logging.getLogger(__name__)

MIN_AGREEMENT_DB = 80.0


class Rescaled(NamedTuple):
    """Both models have a layer for each node, and run on the host."""

    original: Model
    model: Model
    changes: list[Change]


def rescaled(search: Search) -> Rescaled:
    original = search.samples.model.as_written().judged_against(None)
    form = FloatFormat(search.samples.numerics.precision)
    model, magnitudes, changes = _with_masks_clamped(search, original, form)
    graph, scalings = rescale(model.graph, magnitudes, form)
    changes += (Change(kind, name, factor=factor) for kind, name, factor in scalings)
    return Rescaled(original, model.with_graph(graph), changes)


def agreement(search: Search, model: Model, original: Model) -> float:
    """The SNR of the worst output in float32, on the worst sample."""
    return search.judged(model.judged_against(original), EXACT).judgement.snr_db


def _with_masks_clamped(
    search: Search, model: Model, form: FloatFormat
) -> tuple[Model, dict[str, Magnitude], list[Change]]:
    if masks := mask_constants(model.graph, weight_magnitudes(model.graph), form):
        clamped = model.with_graph(clamp_masks(model.graph, masks))
        if not hides_scores(clamped.graph, masks, magnitudes := _measured(search, clamped)):
            problem = "is not safe: it is a gain, or the scores are too large for it to hide"
        elif agreement(search, clamped, model) >= MIN_AGREEMENT_DB:
            return clamped, magnitudes, [Change("mask", name, limit=MASK_LIMIT) for name in masks]
        else:
            problem = (
                "would change the outputs in float32, as it does where a mask hides a whole row "
                "from its softmax"
            )
        _log.warning(f"Clamping {listing(masks)} {problem}. It is not clamped.")
    return model, _measured(search, model), []


def _measured(search: Search, model: Model) -> dict[str, Magnitude]:
    measured = Records[Magnitude]()
    for records in search.samples.each(model, _magnitudes, search.executor):
        measured.update(records)
    return measured.tensors | weight_magnitudes(model.graph)


def _magnitudes(case: Case, executor: Executor) -> Records[Magnitude]:
    plan, feeds, _ = case
    floats = {name for name, dtype in plan.facts.dtypes.items() if dtype == FLOAT32}
    written = (name for layer in plan.graph.layers for name in layer.written if name in floats)
    records = execute(plan, feeds, [EXACT], dict.fromkeys(written, _tap), executor).records
    for name in floats.intersection(feeds):
        records.add(name, Magnitude.of(feeds[name], feeds[name].size))
    return records


def _tap(seen: BlockValues, _: tuple[DType, ...]) -> Magnitude:
    return Magnitude.of(seen.values[0], math.prod(seen.block.extent))
