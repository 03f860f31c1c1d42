"""Where a model that we write may go, and writing it there."""

import logging
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from tensortap.ops.tensors import FLOAT32, HALF_TYPES, is_float
from tensortap.pipeline.analysis.diagnosis.summary import DiagnosisSummary, FixedModel
from tensortap.pipeline.analysis.verdict.origins import is_index_type
from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.export.writer import check_writable_as_onnx, data_file, write_onnx
from tensortap.pipeline.ir.flow import FLOW
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.planner.work import work_of
from tensortap.pipeline.store.atomic import replacing
from tensortap.workflows.diagnose.search import Found, Search
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.paths import check_new_file

_log = logging.getLogger(__name__)


def destination(fix: str | os.PathLike[str], model: Model, overwrite: bool) -> Path:
    """Refuses a model that ONNX cannot hold, and a place that cannot or must not be written."""
    check_writable_as_onnx(model.graph)
    path = Path(fix).expanduser()
    originals = [file for x in (model, model.reference) if x for file in x.graph.header.files]
    for file in (path, data_file(path)):
        if file.exists() and any(map(file.samefile, originals)):
            raise UserError(f"{file} is part of the model itself. Give --fix another name.")
        check_new_file(file, overwrite)
    if path.suffix.lower() != ".onnx":
        raise UserError(f"{path} does not end in .onnx. Give --fix a name such as fixed.onnx.")
    return path


def fixed(search: Search, found: Found, path: Path, summary: DiagnosisSummary) -> DiagnosisSummary:
    """Write the model, and measure what the file itself gives."""
    model, keep = search.samples.model, found.keep_list.layers
    low, written = replace(search.samples.numerics, layers={}), model.as_written()
    if written is not model:
        # The file rounds what a fusion or a Paddle op does not, so more may have to be kept.
        members = {
            n for layer in model.graph.layers if layer.name in set(keep) for n in layer.names
        }
        parts = (layer.name for layer in written.graph.layers if layer.names[0] in members)
        keep = search.run(written, low.keeping(parts)).keep_list.layers
    with replacing(path) as draft:
        unsupported = write_onnx(written.graph, low.keeping(keep), draft, written.defaults)
    if unsupported:
        _log.info(
            f"These operators stay in float32, since the model's opset has no {summary.precision} "
            f"form of them: {listing(sorted(unsupported))}."
        )
    file = Model(path, "host").overridden_by(written.defaults)
    file.reference = model.reference or written
    after = search.judged(file, Numerics(saturate=low.saturate))
    plan = search.samples.case(after.worst[0][1], file.judged_against(None), search.executor).plan
    result = FixedModel(str(path), after.judgement.verdict, keep, *_low_shares(plan))
    return replace(summary, fix=result, outputs_after=after.judgement.outputs(model.graph.outputs))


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
