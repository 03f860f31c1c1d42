"""Where a written model may go. Whatever could not be written is refused before any work."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.export.paddle import weights_file
from tensortap.pipeline.export.writer import check_writable_as_onnx, data_file
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.paths import Place, check_new_file


def check_model_destination(
    path: Place, models: Sequence[Model], overwrite: bool, flag: str
) -> Path:
    """For an ONNX file that is made from `models[0]`. `flag` is the option that named it."""
    file = Path(path).expanduser()
    check_writable_as_onnx(models[0].graph)
    check_free([file, data_file(file)], models, overwrite, flag)
    check_suffix(file, [".onnx"], flag)
    return file


def check_free(files: Iterable[Path], models: Sequence[Model], overwrite: bool, flag: str) -> None:
    """Not even `overwrite` replaces a file of one of `models`, or of their references."""
    originals = [file for x in models for y in (x, x.reference) if y for file in _own_files(y)]
    for file in files:
        if file.exists() and any(map(file.samefile, originals)):
            raise UserError(f"{file} is part of the model itself. Give {flag} another name.")
        check_new_file(file, overwrite)


def check_suffix(path: Path, suffixes: Sequence[str], flag: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise UserError(
            f"{path} does not end in {' or '.join(suffixes)}. "
            f"Give {flag} a name such as fixed{suffixes[0]}."
        )


def _own_files(model: Model) -> list[str | Path]:
    header = model.graph.header
    paddle = [header.paddle.program, weights_file(header.paddle.program)] if header.paddle else []
    return [*header.files, *filter(os.path.exists, paddle)]
