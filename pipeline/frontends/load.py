"""Chooses the frontend for what the user named as a model."""

from pathlib import Path

from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.frontends.examples import EXAMPLES
from tensortap.pipeline.frontends.onnx import from_proto, load_onnx
from tensortap.pipeline.graph import Graph


def load_model(model: str) -> Graph:
    if model.startswith("example:"):
        name = model.removeprefix("example:")
        if name not in EXAMPLES:
            raise UserError(f"There is no example {name!r}. The examples are {listing(EXAMPLES)}.")
        return from_proto(EXAMPLES[name]())
    path = Path(model).expanduser()
    try:
        if not path.exists():
            raise UserError(f"The model {model} does not exist. Give an .onnx file's path.")
        if not path.is_file():
            raise UserError(f"The model {model} is not a file. Give the .onnx file itself.")
        return load_onnx(path)
    except OSError as error:
        raise UserError(f"The model {model} cannot be read: {error.strerror}.") from None
