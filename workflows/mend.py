"""Writes the mended model to its file."""

import logging
import os
from pathlib import Path

import onnx

from tensortap.pipeline.atomic import replacing
from tensortap.pipeline.diagnosis.inquiry import Inquiry
from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.export.mixed import mix_precisions
from tensortap.pipeline.export.weights import WeightWriter
from tensortap.pipeline.frontends.examples import EXAMPLES
from tensortap.pipeline.frontends.hub import HUB_PREFIX, download
from tensortap.pipeline.frontends.onnx_layers import ToSource
from tensortap.pipeline.frontends.onnx_rewrites import normalised
from tensortap.pipeline.frontends.onnx_weights import WeightLocator, in_memory
from tensortap.pipeline.frontends.paddle.files import find_program
from tensortap.pipeline.precision import Rounding
from tensortap.pipeline.sources import FileStamp, files_of
from tensortap.workflows.arguments import check_new_file
from tensortap.workflows.model import Model

_log = logging.getLogger(__name__)


def destination(fix: str | os.PathLike[str], model: Model, overwrite: bool) -> Path | None:
    """None for a model that is not ONNX. Refuses a place that cannot or must not be written."""
    path, source = Path(fix).expanduser(), _file(model.name)
    if source is not None and find_program(source):
        _log.warning(f"{path} is not written: --fix mends ONNX models. Use the keep list instead.")
        return None
    originals = {file.path for weight in model.graph.weights.values() for file in files_of(weight)}
    for file in (path, _data_file(path)):
        if file.exists() and any(map(file.samefile, filter(None, (source, *originals)))):
            raise UserError(f"{file} is part of the model itself. Give --fix another name.")
        check_new_file(file, overwrite)
    if path.suffix.lower() != ".onnx":
        raise UserError(f"{path} does not end in .onnx. Give --fix a name such as mended.onnx.")
    return path


def write_mended(model: str, inquiry: Inquiry, path: Path) -> None:
    """`inquiry` is of the model with no layers fused. The file appears only once it is whole."""
    precision = inquiry.survey.precision
    assert precision.format is not None
    proto, to_source = _read(model)
    with replacing(path) as draft:
        rounding = Rounding(precision.format, precision.saturate)
        weights = WeightWriter(to_source, _data_file(draft), rounding)
        # A weight that was fed stays an input, with its default as it was.
        inputs = {given.name for given in inquiry.survey.plan.graph.inputs}
        fed = [weight for weight in proto.graph.initializer if weight.name in inputs]
        defaults = [weights.written(weight, weight.name, weight.data_type) for weight in fed]
        for weight in fed:
            proto.graph.initializer.remove(weight)
        unsupported = mix_precisions(proto, inquiry.survey.wiring, inquiry.keep, weights)
        proto.graph.initializer.extend(defaults)
        draft.write_bytes(proto.SerializeToString())
    if unsupported:
        _log.info(
            f"These operators stay in float32, since the model's opset has no {precision.name} "
            f"form of them: {listing(sorted(unsupported))}."
        )


def _file(model: str) -> Path | None:
    if model.startswith("example:"):
        return None
    return download(model) if model.startswith(HUB_PREFIX) else Path(model).expanduser()


def _read(model: str) -> tuple[onnx.ModelProto, ToSource]:
    """With external weights left in their files."""
    if (file := _file(model)) is None:
        return EXAMPLES[model.removeprefix("example:")](), in_memory
    proto = normalised(onnx.load_model_from_string(file.read_bytes()))
    return proto, WeightLocator(FileStamp.of(file), content=b"", folder=file.parent).locate


def _data_file(model: Path) -> Path:
    return Path(f"{model}.data")
