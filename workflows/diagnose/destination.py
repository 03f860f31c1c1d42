"""Where a fixed model may go. Whatever could not be written is refused before any work."""

from pathlib import Path
from typing import NamedTuple

from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.export.atc import keep_dtype_file
from tensortap.pipeline.export.paddle import program_suffix, weights_file
from tensortap.pipeline.export.writer import check_writable_as_onnx, data_file
from tensortap.workflows.inputs.destination import check_free, check_suffix
from tensortap.workflows.inputs.model import Model
from tensortap.workflows.options.paths import Place

KEEP, RESCALE, BOTH = METHODS = "keep", "rescale", "both"


class Destination(NamedTuple):
    """With a `paddle` program, `onnx` is written only if that program would have to change."""

    method: str
    onnx: Path
    paddle: Path | None = None
    keep_dtype: Path | None = None

    def files(self) -> list[Path]:
        paddle = [self.paddle, weights_file(self.paddle)] if self.paddle else []
        return [*paddle, self.onnx, data_file(self.onnx), *filter(None, [self.keep_dtype])]


def destination(
    fix: Place | None, method: str, model: Model, overwrite: bool
) -> Destination | None:
    if method not in METHODS:
        raise UserError(f"There is no --fix-by {method!r}. Choose from {listing(METHODS)}.")
    if fix is None:
        if method != KEEP:
            raise UserError(f"--fix-by {method} writes a model. Give its name with --fix.")
        return None
    if method != KEEP and (model.declared_precision or model.graph.deployment):
        raise UserError(
            f"{model.name} is already converted, and rescaling must come before that. "
            "Give the float32 model that it was made from."
        )
    path, origin = Path(fix).expanduser(), model.graph.header.paddle
    paddle_suffix = program_suffix(origin) if origin and method == RESCALE else None
    if path.suffix.lower() == paddle_suffix:
        chosen = Destination(method, path.with_suffix(".onnx"), paddle=path)
        if chosen.onnx.exists() and not overwrite:
            raise UserError(
                f"{chosen.onnx} exists, and is where the model goes if rescaling changes more than "
                f"its weights. Give --fix another name than {path.name}, or pass --overwrite."
            )
    else:
        check_writable_as_onnx(model.graph)
        is_for_atc = method != RESCALE and model.target.startswith("ascend") and path.name
        chosen = Destination(method, path, keep_dtype=keep_dtype_file(path) if is_for_atc else None)
    check_free(chosen.files(), [model], overwrite, "--fix")
    check_suffix(path, [*filter(None, [paddle_suffix]), ".onnx"], "--fix")
    return chosen
