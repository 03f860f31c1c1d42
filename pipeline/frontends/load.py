"""Chooses the frontend for what the user named as a model."""

from pathlib import Path

from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.frontends.examples import EXAMPLES
from tensortap.pipeline.frontends.hub import HUB_PREFIX, download
from tensortap.pipeline.frontends.onnx.load import from_proto, load_onnx
from tensortap.pipeline.frontends.paddle.files import find_program
from tensortap.pipeline.ir.graph import Graph

_EXAMPLE_PREFIX = "example:"
_WHAT_TO_GIVE = "Give the path of an .onnx file, or of a Paddle model's file or folder."


def is_model_address(model: str) -> bool:
    """Whether it names a model that is no local file."""
    return model.startswith((_EXAMPLE_PREFIX, HUB_PREFIX))


def load_model(model: str) -> Graph:
    if model.startswith(_EXAMPLE_PREFIX):
        name = model.removeprefix(_EXAMPLE_PREFIX)
        if name not in EXAMPLES:
            raise UserError(f"There is no example {name!r}. The examples are {listing(EXAMPLES)}.")
        return from_proto(EXAMPLES[name]())
    path = download(model) if model.startswith(HUB_PREFIX) else Path(model).expanduser()
    try:
        if program := find_program(path):
            from tensortap.pipeline.frontends.paddle.load import load_paddle  # slow to import

            return load_paddle(program)
        if not path.exists():
            raise UserError(f"The model {model} does not exist. {_WHAT_TO_GIVE}")
        if not path.is_file():
            raise UserError(
                f"The model {model} is not a file, nor a Paddle model's folder. {_WHAT_TO_GIVE}"
            )
        return load_onnx(path)
    except OSError as error:
        raise UserError(f"The model {model} cannot be read: {error.strerror}.") from None
