"""Reads raw inputs, as device tools take them: values in row-major order, with no header."""

import shlex
from pathlib import Path
from typing import Any

import numpy as np

from tensortap.ops.tensors import Array, Shape, TensorType
from tensortap.pipeline.errors import UserError, dims
from tensortap.pipeline.ir.graph import Input

_TYPES_BY_WIDTH = {1: "uint8", 2: "float16", 4: "float32 or int32", 8: "float64 or int64"}


class RawBytes(np.memmap[Any, Any]):
    """A file's bytes, which wait for the model to give them a type and a shape."""

    def as_input(self, wanted: Input, shape: Shape) -> Array:
        kind = TensorType(shape, wanted.dtype)
        if kind.nbytes != self.size:
            raise UserError(
                f"{self.filename} has {self.size:,} bytes, but the input {wanted.name!r} is "
                f"{kind.dtype} {dims(shape)}, which takes {kind.nbytes:,}."
                + self._hints(wanted, kind)
            )
        values = np.frombuffer(bytearray(self.data), np.uint8)
        if kind.dtype == np.bool and values.max() > 1:
            raise UserError(f"{self.filename} has bytes above 1, but {wanted.name!r} is bool.")
        return values.view(kind.dtype).reshape(shape)

    def _hints(self, wanted: Input, kind: TensorType) -> str:
        """A wrong type and a larger batch can give the same size, so neither is ever assumed."""
        if not kind.size or self.size % kind.size:
            return ""
        width, hints = self.size // kind.size, ""
        if width in _TYPES_BY_WIDTH:
            hints += f" If it holds {_TYPES_BY_WIDTH[width]}, convert it to {kind.dtype}."
        open_batch = wanted.dims and not isinstance(wanted.dims[0], int)
        if open_batch and width % kind.dtype.itemsize == 0:
            shape = (kind.shape[0] * width // kind.dtype.itemsize, *kind.shape[1:])
            flag = shlex.quote(f"{wanted.name}={','.join(map(str, shape))}")
            hints += f" If it holds {shape[0]} samples, add --shape {flag}"
        return hints


def read_raw(path: Path) -> Array:
    if not path.stat().st_size:
        raise UserError(f"{path} is empty. Save the input again.")
    return RawBytes(path, np.uint8, "r")
