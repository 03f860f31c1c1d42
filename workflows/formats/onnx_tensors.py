"""Reads ONNX's test data: a TensorProto in a .pb file, and folders of input_N.pb."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import onnx

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError, listing
from tensortap.pipeline.frontends.onnx.weights import dtype_of
from tensortap.workflows.formats.decoding import decoding

_log = logging.getLogger(__name__)
_MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit


def read_tensor(path: Path) -> tuple[str, Array]:
    """The tensor's name, which may be empty, and its values."""
    with decoding(path, "an ONNX tensor"):
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError("it is over 2 GiB")
        tensor = onnx.load_tensor_from_string(path.read_bytes())
        if onnx.external_data_helper.uses_external_data(tensor):
            raise UserError(f"{path} keeps its values in another file. Save them inside it.")
        # Almost any protobuf message parses as a tensor, if only as one with no type.
        if not tensor.data_type or min(tensor.dims, default=0) < 0:
            raise ValueError("it has no type, or no valid shape")
        dtype_of(tensor.data_type, str(path))
        return tensor.name, onnx.numpy_helper.to_array(tensor)


def read_test_data(
    folder: Path, input_names: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, Array]:
    """From one test_data_set_N folder, or from the first one that `folder` holds."""
    files = _numbered(folder, r"input_([0-9]+)\.pb")
    if not files and (sets := _numbered(folder, "test_data_set_([0-9]+)")):
        folder = sets[min(sets)]
        if len(sets) > 1:
            _log.info(f"{folder.parent} has {len(sets)} data sets; {folder.name} is used.")
        files = _numbered(folder, r"input_([0-9]+)\.pb")
    if not files:
        raise UserError(
            f"{folder} is a folder with no input_0.pb. Give a file inside it, "
            "or run a whole dataset with `tensortap batch`."
        )
    tensors = {number: read_tensor(file) for number, file in files.items()}
    named = dict(tensors.values())
    if len(named) == len(tensors) and {*input_names, *optional}.issuperset(named):
        return named
    if max(tensors) >= len(input_names):
        raise UserError(
            f"{files[max(tensors)]} is one input too many: the model's are {listing(input_names)}."
        )
    for number, (name, _) in tensors.items():
        if name not in ("", input_names[number]):
            _log.warning(
                f"{files[number]} is named {name!r}, and taken as {input_names[number]!r}."
            )
    return {input_names[number]: values for number, (_, values) in tensors.items()}


def _numbered(folder: Path, pattern: str) -> dict[int, Path]:
    matches = ((re.fullmatch(pattern, path.name, re.IGNORECASE), path) for path in folder.iterdir())
    return {int(match[1]): path for match, path in matches if match}
