"""Chooses the frontend for what the user named as a model."""

from pathlib import Path

from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.frontends.examples import EXAMPLES
from tensortap.pipeline.frontends.hub import HUB_PREFIX, download
from tensortap.pipeline.frontends.onnx.load import from_proto, load_onnx
from tensortap.pipeline.frontends.paddle.files import find_program, is_optimised
from tensortap.pipeline.ir.graph import Graph

_EXAMPLE_PREFIX = "example:"
_SUFFIXES = (".onnx", ".pdmodel", ".pdiparams", ".nb")
_IN_A_FOLDER = ("*.pdmodel", "*.pdiparams", "*.nb", "__model__", "model")
_WHAT_TO_GIVE = "Give the path of an .onnx or .nb file, or of a Paddle model's file or folder."


def is_model_address(model: str) -> bool:
    """Whether it names a model that is no local file."""
    return model.startswith((_EXAMPLE_PREFIX, HUB_PREFIX))


def names_a_model(name: str) -> bool:
    """By its looks. A .json file is Paddle's only beside its weights, since dumps are JSON too."""
    path = Path(name).expanduser()
    if is_model_address(name):
        return True
    if path.is_dir():
        return any(file.is_file() for pattern in _IN_A_FOLDER for file in path.glob(pattern))
    if path.suffix.lower() == ".json":
        return path.with_suffix(".pdiparams").is_file()
    return path.suffix.lower() in _SUFFIXES or path.name == "__model__"


def load_model(model: str) -> Graph:
    if model.startswith(_EXAMPLE_PREFIX):
        name = model.removeprefix(_EXAMPLE_PREFIX)
        if name not in EXAMPLES:
            raise UserError(f"There is no example {name!r}. The examples are {listing(EXAMPLES)}.")
        return from_proto(EXAMPLES[name]())
    path = download(model) if model.startswith(HUB_PREFIX) else Path(model).expanduser()
    try:
        if (program := find_program(path)) and is_optimised(program):
            from tensortap.pipeline.frontends.lite.load import load_nb  # slow to import

            return load_nb(program)
        if program:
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
