"""Where a model that we write may go, and writing it there."""

import logging
import os
from pathlib import Path

from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.export.writer import check_writable_as_onnx, data_file, write_onnx
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.store.atomic import replacing
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.paths import check_new_file

_log = logging.getLogger(__name__)


def destination(fix: str | os.PathLike[str], model: Model, overwrite: bool) -> Path:
    """Refuses a model that ONNX cannot hold, and a place that cannot or must not be written."""
    check_writable_as_onnx(model.graph)
    path = Path(fix).expanduser()
    for file in (path, data_file(path)):
        if file.exists() and any(map(file.samefile, model.graph.header.files)):
            raise UserError(f"{file} is part of the model itself. Give --fix another name.")
        check_new_file(file, overwrite)
    if path.suffix.lower() != ".onnx":
        raise UserError(f"{path} does not end in .onnx. Give --fix a name such as fixed.onnx.")
    return path


def write_fixed(model: Model, numerics: Numerics, path: Path) -> None:
    """The file appears only once it is whole."""
    with replacing(path) as draft:
        unsupported = write_onnx(model.graph, numerics, draft, model.defaults)
    if unsupported:
        _log.info(
            f"These operators stay in float32, since the model's opset has no {numerics.precision} "
            f"form of them: {listing(sorted(unsupported))}."
        )
