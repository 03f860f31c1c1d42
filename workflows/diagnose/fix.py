"""Writes the fixed model, and measures what the file itself gives."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from tensortap.ops.tensors import FLOAT32, HALF_TYPES, is_float
from tensortap.pipeline.analysis.diagnosis.summary import DiagnosisSummary, FixedModel
from tensortap.pipeline.analysis.verdict.origins import is_index_type
from tensortap.pipeline.errors import listing
from tensortap.pipeline.export.atc import write_keep_dtype
from tensortap.pipeline.export.paddle import changed_variables, program_suffix, write_paddle
from tensortap.pipeline.export.writer import write_onnx
from tensortap.pipeline.ir.flow import FLOW
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.planner.work import work_of
from tensortap.pipeline.store.atomic import replacing
from tensortap.workflows.diagnose.destination import BOTH, KEEP, Destination
from tensortap.workflows.diagnose.rescaling import MIN_AGREEMENT_DB, Rescaled, agreement, rescaled
from tensortap.workflows.diagnose.search import Found, Search
from tensortap.workflows.inputs.judging import Outcome
from tensortap.workflows.inputs.model import Model

_log = logging.getLogger(__name__)


def fixed(
    search: Search, found: Found, to: Destination, summary: DiagnosisSummary
) -> DiagnosisSummary:
    model = search.samples.model
    if to.method == KEEP:
        keep, written = found.keep_list.layers, model.as_written()
        if written is not model:
            # The file rounds what a fusion or a Paddle op does not, so more may have to be kept.
            keep = search.run(written, _numerics_for(search, written, keep)).keep_list.layers
        fix, after = _in_mixed_precision(search, written, keep, to, summary.precision)
    else:
        result = rescaled(search)
        if to.method == BOTH:
            new = result.model.judged_against(model.reference or result.original)
            numerics = _numerics_for(search, new, search.samples.numerics.kept)
            keep = search.run(new, numerics).keep_list.layers
            fix, after = _in_mixed_precision(search, new, keep, to, summary.precision)
            fix = replace(fix, float32_snr_db=agreement(search, new, result.original))
        else:
            fix, after = _in_float32(search, result, to)
        fix = replace(fix, method=to.method, changes=result.changes)
        if fix.float32_snr_db is not None and not fix.float32_snr_db >= MIN_AGREEMENT_DB:
            warning = f"Even in float32, {fix.path} differs from the original. Is a layer random?"
            summary = replace(summary, warnings=[*summary.warnings, warning])
    return replace(summary, fix=fix, outputs_after=after.judgement.outputs(model.graph.outputs))


def _numerics_for(search: Search, other: Model, kept: Collection[str]) -> Numerics:
    """For another form of the diagnosed model, with what it has of that one's `kept` layers."""
    members = search.samples.model.members_of(set(kept))
    parts = (layer.name for layer in other.graph.layers if members.intersection(layer.names))
    return replace(search.samples.numerics, layers={}).keeping(parts)


def _loaded(search: Search, path: Path, target: str) -> Model:
    model = search.samples.model
    file = Model(path, target).overridden_by(model.defaults)
    file.reference = model.reference or model.as_written()
    return file


def _in_mixed_precision(
    search: Search, model: Model, keep: Sequence[str], to: Destination, precision: str
) -> tuple[FixedModel, Outcome]:
    low = replace(search.samples.numerics, layers={})
    with replacing(to.onnx) as draft:
        unsupported = write_onnx(model.graph, low.keeping(keep), draft, model.defaults)
        if to.keep_dtype:
            write_keep_dtype(keep, draft.with_name(to.keep_dtype.name))
    if unsupported:
        _log.info(
            f"These operators stay in float32, since the model's opset has no {precision} "
            f"form of them: {listing(sorted(unsupported))}."
        )
    file = _loaded(search, to.onnx, "host")
    after = search.judged(file, Numerics(saturate=low.saturate).computing(low.default.arithmetic))
    plan = search.samples.case(after.worst[0][1], file.judged_against(None), search.executor).plan
    fix = FixedModel(str(to.onnx), after.judgement.verdict, keep, *_low_shares(plan))
    return replace(fix, keep_dtype_path=str(to.keep_dtype) if to.keep_dtype else None), after


def _in_float32(search: Search, result: Rescaled, to: Destination) -> tuple[FixedModel, Outcome]:
    """The file is judged as the original was: on its target, with the layers that flags keep."""
    path = _write_rescaled(result, to)
    file = _loaded(search, path, search.samples.model.target)
    numerics = _numerics_for(search, file, search.samples.numerics.kept)
    after = search.judged(file, numerics)
    fix = FixedModel(
        str(path),
        after.judgement.verdict,
        [layer.name for layer in file.graph.layers if layer.name in numerics.kept],
        float32_snr_db=agreement(search, _loaded(search, path, "host"), result.original),
        unfixed=() if after.judgement.ok else search.run(file, numerics).keep_list.added,
    )
    return fix, after


def _write_rescaled(result: Rescaled, to: Destination) -> Path:
    graph, origin = result.model.graph, result.model.graph.header.paddle
    variables = changed_variables(result.original.graph, graph)
    if origin and to.paddle and variables is not None:
        with replacing(to.paddle) as draft:
            write_paddle(origin, variables, draft)
        return to.paddle
    if to.paddle:
        _log.warning(
            f"Rescaling changes the program and not only its weights, so the model is written as "
            f"ONNX, to {to.onnx}. Paddle-Lite's `opt` does not take that."
        )
    elif origin and variables is not None:
        _log.info(
            "Only weights change. For a Paddle model that `opt` takes, give --fix a name that "
            f"ends in {program_suffix(origin)}."
        )
    with replacing(to.onnx) as draft:
        write_onnx(graph, Numerics(), draft, result.model.defaults)
    return to.onnx


def _low_shares(plan: Plan) -> tuple[float | None, float | None]:
    """Of the work on floats, and of the bytes of their weights."""
    work, size = Counter[bool](), Counter[bool]()
    for _, node in plan.graph.nodes():
        if is_float(dtype := plan.facts.dtypes.get(node.outputs[0], FLOAT32)) and node.op != "Cast":
            work[dtype in HALF_TYPES] += work_of(node, plan.facts) * (node.domain != FLOW)
    for kind in (weight.type for weight in plan.graph.weights.values()):
        size[kind.dtype.itemsize < FLOAT32.itemsize] += kind.nbytes * (
            not is_index_type(kind.dtype)
        )
    return _share(work), _share(size)


def _share(counts: Counter[bool]) -> float | None:
    return counts[True] / counts.total() if counts.total() else None
