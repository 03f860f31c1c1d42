"""Weights in float8 or a narrower format, which ONNX packs without gaps, read by slice."""

import math

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import Array, DType, TensorType
from tensortap.pipeline.ir.sources import FileSource, FileStamp, Recipe, Source

_GROUP = 8  # this many values fill whole bytes in every format


def packed_bytes(count: int, dtype: DType) -> int:
    limits = ml_dtypes.iinfo(dtype) if "int" in dtype.name else ml_dtypes.finfo(dtype)
    return (count * int(limits.bits) + 7) // 8


def packed_source(file: FileStamp, offset: int, kind: TensorType) -> Source:
    stored = TensorType((packed_bytes(kind.size, kind.dtype),), np.dtype(np.uint8))
    code = helper.np_dtype_to_tensor_dtype(kind.dtype)
    return Recipe(_unpack, (FileSource(file, offset, stored), code), kind)


def _unpack(block: Block, stored: Source, code: int) -> Array:
    """Unpacks the rows that the block touches, from the start of a group on."""
    dtype, row = helper.tensor_dtype_to_np_dtype(code), math.prod(block.extent[1:])
    if not block.size:
        return np.empty(block.shape, dtype)
    first, stop = (end * row for end in (block.spans or [(0, 1)])[0])
    start = first - first % _GROUP
    span = packed_bytes(start, dtype), packed_bytes(stop, dtype)
    content = stored.read(Block((span,), stored.type.shape)).tobytes()
    run = numpy_helper.to_array(TensorProto(data_type=code, dims=[stop - start], raw_data=content))
    rows = run[first - start :].reshape(-1, *block.extent[1:])
    return rows[:, *block.index[1:]].reshape(block.shape)
