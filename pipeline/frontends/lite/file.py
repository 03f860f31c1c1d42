"""Reads a `.nb` file: a header, the program as a flatbuffer, and a flatbuffer for each weight."""

import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tensortap.ops.tensors import TensorType
from tensortap.pipeline.errors import UserError, dims
from tensortap.pipeline.frontends.lite.tables import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Table,
)
from tensortap.pipeline.frontends.paddle.program import Op, Program, Slots, Variable, dtype_of
from tensortap.pipeline.ir.sources import FileSource, FileStamp, MemorySource, Source, small_value

_HEADER = struct.Struct("<H16sQ")  # the format's version, opt's version, the program's size
_MAX_PROGRAM_BYTES = 64 << 20
_MAX_AXES = 32
_DENSE_TENSOR = 7
_ATTRIBUTE_VALUES: dict[int, Callable[[Table], Any]] = {
    0: lambda attribute: attribute.number(2, INT32),
    1: lambda attribute: attribute.number(3, FLOAT32),
    2: lambda attribute: attribute.text(4),
    3: lambda attribute: attribute.numbers(5, INT32),
    4: lambda attribute: attribute.numbers(6, FLOAT32),
    5: lambda attribute: attribute.texts(7),
    6: lambda attribute: attribute.number(8, BOOL),
    7: lambda attribute: attribute.numbers(9, BOOL),
    8: lambda attribute: attribute.number(10, INT32),
    9: lambda attribute: attribute.number(11, INT64),
    10: lambda attribute: attribute.numbers(12, INT32),
    11: lambda attribute: attribute.numbers(13, INT64),
    12: lambda attribute: attribute.numbers(15, FLOAT64),
    15: lambda attribute: attribute.number(14, FLOAT64),
}


class _Reader:
    """Hands out a file's bytes in order, without reading them."""

    def __init__(self, content: memoryview) -> None:
        self._content, self.position = content, 0

    @property
    def left(self) -> int:
        return len(self._content) - self.position

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= self.left:
            raise EOFError
        self.position += size
        return self._content[self.position - size : self.position]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))


def read_nb(path: Path) -> tuple[Program, dict[str, Source]]:
    """The program as it is stored, and its weights. The large ones stay in the file."""
    stamp = FileStamp.of(path)
    reader = _Reader(np.memmap(path, mode="r").data if stamp.size else memoryview(b""))
    try:
        version, _, size = reader.unpack(_HEADER.format)
        _check_header(version, size)
        program = _program(Table(reader.take(size)))
        weights = dict(_weight(stamp, *record) for record in _records(reader, version))
        if reader.left:
            raise ValueError("bytes follow the last weight")
    except EOFError:
        raise UserError(
            f"It is truncated or damaged: it ends after {stamp.size:,} bytes, before its contents "
            "do. Copy it again."
        ) from None
    except (LookupError, TypeError, ValueError, struct.error):
        raise UserError(
            f"It is damaged within its first {reader.position:,} bytes. "
            "Copy it again, or make it again with `opt`."
        ) from None
    return program, weights


def _check_header(version: int, program_size: int) -> None:
    if version == 0:
        raise UserError(
            "It is not a Paddle-Lite model, or is from before release 2.7. "
            "Make it again with a later `opt`."
        )
    if version > 2:
        raise UserError(
            f"It is not a Paddle-Lite model: it starts with the format {version}, not 1 or 2."
        )
    if program_size > _MAX_PROGRAM_BYTES:
        raise UserError("It is damaged, or its program is over the limit of 64 MB.")


def _program(root: Table) -> Program:
    """Later blocks are the bodies of control flow, whose ops are refused."""
    block, *_ = root.tables(0)
    tensors = [v for v in block.tables(2) if v.table(1).number(0, INT32) == _DENSE_TENSOR]
    return Program.between_feeds_and_fetches(
        [_op(table) for table in block.tables(3)],
        variables={tensor.text(0): _variable(tensor.table(1).table(2)) for tensor in tensors},
        weights=[tensor.text(0) for tensor in tensors if tensor.number(2, BOOL)],
    )


def _variable(dense: Table) -> Variable:
    tensor = dense.table(0)
    return Variable(dtype_of(tensor.number(0, INT32)), _dims(tensor, 1), dense.number(1, INT32))


def _dims(tensor: Table, slot: int) -> tuple[int, ...]:
    if len(lengths := tensor.numbers(slot, INT64)) > _MAX_AXES:
        raise ValueError("too many axes")
    return lengths


def _op(op: Table) -> Op:
    attributes = {a.text(0): _ATTRIBUTE_VALUES[a.number(1, INT32)](a) for a in op.tables(3)}
    return Op(op.text(0), op.text(0), _slots(op, 1), _slots(op, 2), attributes)


def _slots(op: Table, slot: int) -> Slots:
    """Sorted, which is the order of Paddle-Lite's rows."""
    return dict(sorted((port.text(0), port.texts(1)) for port in op.tables(slot)))


def _records(reader: _Reader, version: int) -> Iterator[tuple[Table, int]]:
    """Each weight's table, and where in the file its flatbuffer starts."""
    if version == 1:
        start = reader.position
        yield from ((table, start) for table in Table(reader.take(reader.left)).tables(0))
        return
    _, skipped = reader.unpack("<HH")
    reader.take(skipped)
    (count,) = struct.unpack_from("<H", reader.take(*reader.unpack("<H")))
    for _ in range(count):
        total, offset = reader.unpack("<II")
        reader.take(offset - 4)
        start = reader.position
        yield Table(reader.take(total - offset)), start


def _weight(stamp: FileStamp, record: Table, start: int) -> tuple[str, Source]:
    name, tensor = record.text(1), record.table(3)
    shape, dtype, data = _dims(tensor, 2), dtype_of(tensor.number(3, INT32)), tensor.extent(4)
    if dtype is None or min(shape, default=0) < 0:
        raise ValueError("not a tensor of numbers")
    kind = TensorType(shape, dtype)
    if kind.nbytes != len(data):
        raise UserError(
            f"It is damaged: the weight {name!r} is {dtype} {dims(shape)}, "
            f"but has {len(data):,} bytes. Copy it again."
        )
    source = FileSource(stamp, start + data.start, kind)
    value = small_value(source)
    return name, source if value is None else MemorySource(value)
