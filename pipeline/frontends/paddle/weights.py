"""Reads Paddle's weight files, leaving the large tensors in them.

A file is a row of records that have no names. Only their order, and the program's declarations,
say which weight each one is, so every record is checked against its declaration.
"""

import os
import struct
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import BinaryIO

from google.protobuf.message import DecodeError

from tensortap.ops.tensors import TensorType
from tensortap.pipeline.errors import UserError, dims
from tensortap.pipeline.frontends.paddle.program import Variable, dtype_of
from tensortap.pipeline.frontends.paddle.schema import TensorMessage
from tensortap.pipeline.ir.sources import FileSource, FileStamp, MemorySource, Source, small_value

_MAX_LOD_LEVELS = 16
_MAX_DESCRIPTION_BYTES = 1024
_MISMATCH = "Use the weights that were exported together with this model."


def read_combined(path: Path, declared: Mapping[str, Variable]) -> dict[str, Source]:
    """The records are in the order of the sorted names."""
    stamp = FileStamp.of(path)
    with path.open("rb") as file:
        weights = {name: _record(file, stamp, name, declared[name]) for name in sorted(declared)}
        if surplus := stamp.size - file.tell():
            raise UserError(
                f"{path} does not match the model: it has {surplus:,} bytes more than the "
                f"model's weights. {_MISMATCH}"
            )
    return weights


def read_separate(folder: Path, declared: Mapping[str, Variable]) -> dict[str, Source]:
    """Each weight has a file of its name."""
    weights: dict[str, Source] = {}
    for name, variable in declared.items():
        if PurePath(name).anchor or ".." in PurePath(name).parts:
            raise UserError(f"The weight {name!r} names a file outside {folder}.")
        if not (folder / name).is_file():
            raise UserError(f"{folder} lacks the weight file {name!r}. Copy it beside the model.")
        weights |= read_combined(folder / name, {name: variable})
    return weights


def _record(file: BinaryIO, stamp: FileStamp, name: str, declared: Variable) -> Source:
    truncated = UserError(
        f"{file.name} is truncated, or is another model's: it ends after {stamp.size:,} bytes, "
        f"before the weight {name!r} does. Export or download it again."
    )
    try:
        kind = _header(file)
    except struct.error:
        raise truncated from None
    except (DecodeError, OSError, OverflowError, ValueError):
        raise UserError(
            f"{file.name} is damaged or is not a Paddle weights file: the record of {name!r} "
            "cannot be read. Export or download it again."
        ) from None
    if (kind.shape, kind.dtype) != (declared.dims, declared.dtype):
        raise UserError(
            f"{file.name} does not match the model: it holds {kind.dtype} {dims(kind.shape)} where "
            f"the model has {name!r}, {declared.dtype} {dims(declared.dims)}. {_MISMATCH}"
        )
    source = FileSource(stamp, file.tell(), kind)
    if source.offset + kind.nbytes > stamp.size:
        raise truncated
    file.seek(kind.nbytes, os.SEEK_CUR)
    value = small_value(source)
    return source if value is None else MemorySource(value)


def _header(file: BinaryIO) -> TensorType:
    version, levels = _unpack(file, "<IQ")
    if version or levels > _MAX_LOD_LEVELS:
        raise ValueError("not a record")
    for _ in range(levels):
        file.seek(_unpack(file, "<Q")[0], os.SEEK_CUR)
    version, length = _unpack(file, "<II")
    if version or length > _MAX_DESCRIPTION_BYTES:
        raise ValueError("not a tensor")
    (description,) = struct.unpack(f"{length}s", file.read(length))
    tensor = TensorMessage.FromString(description)
    dtype = dtype_of(tensor.dtype)
    if dtype is None or min(tensor.dims, default=0) < 0:
        raise ValueError("not a tensor of numbers")
    return TensorType(tuple(tensor.dims), dtype)


def _unpack(file: BinaryIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))
