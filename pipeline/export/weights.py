"""Writes weights in a format, a block at a time where they go into a file of their own."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import copy
from tensortap.ops.formats.grids import Grid
from tensortap.ops.kernels.cast import is_narrow
from tensortap.ops.tensors import FLOAT32, Array
from tensortap.pipeline.ir.sources import SMALL_VALUES, Source, small_blocks
from tensortap.pipeline.numerics.policy import Format

_PAGE_BYTES = 4096  # runtimes map a weight into memory where it starts on a page


def initializer(
    name: str, source: Source, form: Format | None, data: Path | None
) -> onnx.TensorProto:
    """On a grid, its codes. `data` is the model's external file, if it is to have one."""
    grid = form if isinstance(form, Grid) and not form.as_floats else None
    dtype = (grid.zero_point if grid else form or source.type).dtype

    def values(block: Block) -> Array:
        given = source.read(block)
        if grid:
            given = grid.codes(copy(given, FLOAT32), block)
        elif form is not None:
            given = form.round_in_place(copy(given, FLOAT32), block)
        return np.asarray(given, dtype)

    whole = Block.whole(source.type.shape)
    if data is None or source.type.size <= SMALL_VALUES:
        return numpy_helper.from_array(values(whole), name)
    with data.open("ab") as file:
        file.write(bytes(-file.tell() % _PAGE_BYTES))
        offset = file.tell()
        # Several narrow values share a byte, so a block might end inside one.
        for block in [whole] if is_narrow(dtype) else small_blocks(source.type):
            file.write(numpy_helper.from_array(values(block)).raw_data)
        place = {"location": data.name, "offset": offset, "length": file.tell() - offset}
    return onnx.TensorProto(
        name=name,
        dims=source.type.shape,
        data_type=helper.np_dtype_to_tensor_dtype(dtype),
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
    )
