"""Reads the arrays that `-i` names. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError, listing


def read_inputs(arguments: Iterable[str], input_names: Sequence[str]) -> dict[str, Array]:
    """From arguments of the forms FILE.npz, NAME=FILE and, for a model with one input, FILE.npy."""
    inputs: dict[str, Array] = {}
    for argument in arguments:
        for name, value in _read_argument(argument, input_names).items():
            if name in inputs:
                raise UserError(f"The input {name!r} is given twice. Leave out -i {argument}.")
            inputs[name] = value
    return inputs


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The array of an .npy file, or the named arrays of an .npz file."""
    try:
        with path.expanduser().open("rb") as file:
            return parse_arrays(file, str(path))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from None


def parse_arrays(file: BinaryIO, name: str) -> Array | dict[str, Array]:
    try:
        loaded = np.load(file, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile, zlib.error):
        raise UserError(
            f"{name} is not an .npy or .npz file of plain arrays, or is truncated. "
            "Save it with numpy.save or numpy.savez."
        ) from None


def _read_argument(argument: str, input_names: Sequence[str]) -> dict[str, Array]:
    name, file = _name_and_file(argument, input_names)
    content = read_arrays(Path(file))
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


def _name_and_file(argument: str, input_names: Sequence[str]) -> tuple[str | None, str]:
    """Both a name and a path may contain "=", so the known names and existing files decide."""
    for name in sorted(input_names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, argument.removeprefix(f"{name}=")
    name, separator, file = argument.partition("=")
    return (name, file) if separator and not Path(argument).exists() else (None, argument)
