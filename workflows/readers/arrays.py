"""Reads the arrays that `-i` names. Nothing is ever unpickled."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError, listing
from tensortap.workflows.readers.numpy_files import parse_arrays
from tensortap.workflows.readers.onnx_tensors import read_tensor, read_test_data
from tensortap.workflows.readers.polygraphy_inputs import read_polygraphy_inputs
from tensortap.workflows.readers.raw import read_raw


def read_inputs(arguments: Iterable[str], input_names: Sequence[str]) -> dict[str, Array]:
    """From arguments of the forms NAME=FILE and, where the name is clear, FILE."""
    inputs: dict[str, Array] = {}
    for argument in arguments:
        for name, value in _read_argument(argument, input_names).items():
            if name in inputs:
                raise UserError(f"The input {name!r} is given twice. Leave out -i {argument}.")
            inputs[name] = value
    return inputs


def _read_file(path: Path, input_names: Sequence[str]) -> Array | dict[str, Array]:
    """One array, or arrays under their names."""
    if path.is_dir():
        return read_test_data(path, input_names)
    match path.suffix.lower():
        case ".bin" | ".raw":
            return read_raw(path)
        case ".json":
            return read_polygraphy_inputs(path)
        case ".pb":
            name, values = read_tensor(path)
            return {name: values} if name in input_names else values
    with path.open("rb") as file:
        return parse_arrays(file, str(path))


def _read_argument(argument: str, input_names: Sequence[str]) -> dict[str, Array]:
    name, file = name_and_file(argument, input_names)
    try:
        content = _read_file(Path(file).expanduser(), input_names)
    except OSError as error:
        unread = error.filename or file
        raise UserError(f"{unread} cannot be read: {error.strerror or error}.") from None
    if isinstance(content, dict):
        if not content:
            raise UserError(f"{file} holds no arrays. Save the inputs with numpy.savez.")
        if name is None:
            return content
        if name not in content and len(content) > 1:
            raise UserError(f"{file} has no array {name!r}; it has {listing(content)}.")
        content = content.get(name, next(iter(content.values())))
    if name is None and len(input_names) != 1:
        raise UserError(
            f"{file} does not say which input it is. "
            f"Give it as -i NAME={file}; the model's inputs are {listing(input_names)}."
        )
    return {input_names[0] if name is None else name: content}


def name_and_file(argument: str, input_names: Sequence[str]) -> tuple[str | None, str]:
    """Both a name and a path may contain "=", so the known names and existing files decide."""
    for name in sorted(input_names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, argument.removeprefix(f"{name}=")
    name, separator, file = argument.partition("=")
    return (name, file) if separator and not Path(argument).exists() else (None, argument)
