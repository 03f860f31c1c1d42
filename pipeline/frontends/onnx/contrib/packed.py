"""Weights of a few bits, packed into bytes from the low bits up, with a scale for each block."""

import ml_dtypes
import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import Array, Shape, TensorType
from tensortap.pipeline.errors import dims
from tensortap.pipeline.frontends.onnx.contrib.builder import (
    Builder,
    Result,
    translates,
    unsupported,
)
from tensortap.pipeline.ir.sources import MemorySource, Recipe, Source, read_whole

_INT8_INPUT = 4
_UINT8, _UINT4 = np.dtype(np.uint8), np.dtype(ml_dtypes.uint4)


@translates("MatMulNBits")
def matmul(
    b: Builder,
    x: str,
    packed: str,
    scales: str,
    zeros: str = "",
    groups: str = "",
    bias: str = "",
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Result:
    unsupported(weight_prepacked=weight_prepacked)
    _check(bits, block_size)
    blocks, dtype = -(-K // block_size), _UINT4 if bits == 4 else _UINT8

    def columns(name: str, stored: int, rows: int, bits: int = 0) -> str:
        """A weight with `stored` entries for each output, as `rows` by N."""
        source = b.weight(name)
        if (
            min(K, N) < 1
            or source.type.size != N * stored
            or (bits and source.type.dtype != _UINT8)
        ):
            raise ValueError(
                f"{name!r} is {source.type.dtype} {dims(source.type.shape)}, but K={K}, N={N} and "
                f"block_size={block_size} need {N} times {stored} {'bytes' if bits else 'values'}"
            )
        kind = TensorType((rows, N), dtype if bits else source.type.dtype)
        return b.stored(Recipe(_columns, (source, bits), kind))

    codes = columns(packed, blocks * block_size * bits // 8, K, bits)
    steps, is_packed = columns(scales, blocks, blocks), not zeros or b.dtype(zeros) == _UINT8
    if not zeros:
        offsets = b.stored(MemorySource(np.full((blocks, N), 1 << bits - 1, dtype)))
    else:
        offsets = (
            columns(zeros, -(-blocks * bits // 8), blocks, bits)
            if is_packed
            else columns(zeros, blocks, blocks)
        )
    if is_packed and not groups:
        x = _in_int8(b, x, block_size, -K % block_size) if accuracy_level == _INT8_INPUT else x
        weights = b.quantizing(
            "DequantizeLinear", codes, steps, offsets, axis=0, block_size=block_size
        )
    else:
        one, places = b.like(1, scales), groups or b.constant(np.arange(K) // block_size, np.int64)
        codes = b.quantizing("DequantizeLinear", codes, one)
        offsets = b.quantizing("DequantizeLinear", offsets, one) if is_packed else offsets
        offsets, steps = (
            b.emit("Gather", term, b.part(places, 0, 0, K)) for term in (offsets, steps)
        )
        weights = b.emit("Mul", b.emit("Sub", codes, offsets), steps)
    return b.plus(b.emit("MatMul", x, weights), bias)


@translates("GatherBlockQuantized")
def gather(
    b: Builder,
    table: str,
    indices: str,
    scales: str,
    zeros: str = "",
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Result:
    _check(bits, block_size)
    rank, dtype, is_packed = b.rank(scales), b.dtype(scales), b.dtype(table) == _UINT8
    unsupported(**{"a table of floats": "int" not in b.dtype(table).name})
    if not -rank <= min(gather_axis, quantize_axis) <= max(gather_axis, quantize_axis) < rank:
        raise ValueError(f"gather_axis or quantize_axis is no axis of a table of rank {rank}")
    rows, axis = gather_axis % rank, quantize_axis % rank
    along = axis if axis < rows else axis - rank  # in the result, whose rank may differ

    def taken(name: str, places: str) -> str:
        if not is_packed and name != scales:
            source = b.weight(name)
            name = b.stored(
                Recipe(_widened, (source,), TensorType(source.type.shape, np.dtype(np.int8)))
            )
        values = b.emit("Gather", name, places, axis=rows)
        return (
            values
            if name == scales
            else b.cast(_unpacked(b, values, bits) if is_packed else values, dtype)
        )

    def by_block(name: str) -> str:
        size = b.index(block_size)
        if axis == rows:
            length, places = b.index(b.weight(table).type.shape[rows]), b.cast(indices, np.int64)
            return taken(name, b.emit("Div", b.emit("Mod", places, length), size))
        places = b.emit("Div", b.counting(b.lengths(codes, along)), size)
        return b.emit("Gather", taken(name, indices), places, axis=along)

    codes = taken(table, indices)
    offsets = by_block(zeros) if zeros else b.constant(is_packed << bits - 1, dtype)
    return b.emit("Mul", b.emit("Sub", codes, offsets), by_block(scales))


def _in_int8(b: Builder, x: str, block_size: int, missing: int) -> str:
    """As ONNX Runtime's kernels round it on a CPU: with a scale for each block."""
    width = b.lengths(x, -1)
    rows = b.emit("Pad", b.reshaped(x, [-1], width), [0, 0, 0, missing])
    blocks = b.reshaped(rows, [0, -1, block_size])
    peaks = b.over("ReduceMax", b.emit("Abs", blocks), 2)
    peaks = b.emit("Where", b.emit("Greater", peaks, b.like(0, x)), peaks, b.like(1, x))
    codes = b.emit("Round", b.emit("Mul", blocks, b.emit("Div", b.like(127, x), peaks)))
    rounded = b.reshaped(b.emit("Mul", codes, b.emit("Div", peaks, b.like(127, x))), [0, -1])
    return b.emit("Reshape", b.part(rounded, 1, 0, width), b.emit("Shape", x))


def _check(bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8):
        raise ValueError(f"bits is {bits!r}, and not 2, 4 or 8")
    if block_size < 16 or block_size.bit_count() != 1:
        raise ValueError(f"block_size is {block_size}, and not a power of two from 16 up")


def _unpacked(b: Builder, packed: str, bits: int) -> str:
    """Along the last axis, in the graph: only the rows that were gathered."""
    wide = b.over("Unsqueeze", b.cast(packed, np.int32), -1)
    shifted = b.emit("Div", wide, b.constant(1 << np.arange(0, 8, bits), np.int32))
    codes = b.emit("Mod", shifted, b.constant(1 << bits, np.int32))
    return b.reshaped(codes, b.lengths(packed, 0, -1), [-1])


def _widened(block: Block, source: Source) -> Array:
    return source.read(block)


def _columns(block: Block, source: Source, bits: int) -> Array:
    shape: Shape = source.type.shape
    if shape[0] == block.extent[1]:
        rows = source.read(Block.whole(shape).along(0, block.spans[1]))
    else:  # older files have it flat
        rows = read_whole(source).reshape(block.extent[1], -1)[block.index[1]]
    if bits:
        rows = rows[..., None] >> np.arange(0, 8, bits, dtype=_UINT8) & (1 << bits) - 1
    return np.asarray(rows.reshape(len(rows), -1)[:, block.index[0]].T)
