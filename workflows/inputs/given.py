"""The inputs of one run, as every job takes them: arrays by name, or files."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.store.locations import located
from tensortap.workflows.formats.npy import load_arrays
from tensortap.workflows.formats.onnx_tensors import read_tensor, read_test_data
from tensortap.workflows.formats.polygraphy import read_inputs
from tensortap.workflows.formats.raw import read_raw
from tensortap.workflows.inputs.preprocessing import is_image
from tensortap.workflows.inputs.samples import SampleReader
from tensortap.workflows.options.groups import Inputs, Preprocessing
from tensortap.workflows.options.paths import Place, several

Given = Mapping[str, ArrayLike] | Place | Iterable[Place] | None


def given_arrays(
    graph: Graph, options: Inputs, shares_flags: bool = False
) -> Mapping[str, ArrayLike]:
    """Files are named as `-i` takes them, and the sample as `--sample` does.

    With `shares_flags`, those for images may be meant for something else.
    """
    inputs, sample = options.inputs, options.sample
    reader = SampleReader(graph.inputs, options.only(Preprocessing), graph.overridable)
    arrays = dict(inputs) if isinstance(inputs, Mapping) else {}
    try:
        files = [] if inputs is None or isinstance(inputs, Mapping) else several(inputs)
    except TypeError:
        names = listing([wanted.name for wanted in graph.inputs])
        raise UserError(f"Give arrays in a dict, under the inputs' names: {names}.") from None
    loaded = [(f"-i {file}", read_argument(file, reader)) for file in files]
    if sample is not None:
        loaded.append((f"--sample {sample}", reader.read(located(sample))))
    if reader.images.changed() and not (shares_flags or any(is_image(flag) for flag, _ in loaded)):
        raise UserError(f"{reader.images.flags()[0]} is for images, and no input is one.")
    for flag, content in loaded:
        if twice := arrays.keys() & content.keys():
            raise UserError(f"The input {min(twice)!r} is given twice. Leave out {flag}.")
        arrays |= content
    return arrays


def read_argument(argument: str, reader: SampleReader) -> dict[str, Array]:
    """Of the form NAME=FILE or, where the name is clear, FILE."""
    input_names = [wanted.name for wanted in reader.inputs]
    optional = [wanted.name for wanted in reader.optional]
    name, file = _name_and_file(argument, input_names + optional)
    if is_image(file):
        return reader.image(located(file), name)
    try:
        content = _read_file(Path(file).expanduser(), input_names, optional)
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


def _name_and_file(argument: str, input_names: Sequence[str]) -> tuple[str | None, str]:
    """Both a name and a path may contain "=", so the known names and existing files decide."""
    for name in sorted(input_names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, argument.removeprefix(f"{name}=")
    name, separator, file = argument.partition("=")
    return (name, file) if separator and not Path(argument).exists() else (None, argument)


def _read_file(path: Path, input_names: list[str], optional: list[str]) -> Array | dict[str, Array]:
    """One array, or arrays under their names."""
    if path.is_dir():
        return read_test_data(path, input_names, optional)
    match path.suffix.lower():
        case ".bin" | ".raw":
            return read_raw(path)
        case ".json":
            return read_inputs(path)
        case ".pb":
            name, values = read_tensor(path)
            return {name: values} if name in input_names + optional else values
    return load_arrays(path, str(path))
