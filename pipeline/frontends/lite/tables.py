"""Reads the tables of a flatbuffer that may be damaged. The library itself checks no bounds."""

from collections.abc import Iterator
from typing import Any

import flatbuffers
from flatbuffers import number_types

from tensortap.ops.tensors import Array

BOOL, UINT8 = number_types.BoolFlags, number_types.Uint8Flags
INT32, INT64 = number_types.Int32Flags, number_types.Int64Flags
FLOAT32, FLOAT64 = number_types.Float32Flags, number_types.Float64Flags
_OFFSET = number_types.UOffsetTFlags
# Tables may point to the same data, so a small file could unfold into a huge program.
_MAX_READS_PER_BYTE = 4


class _Allowance:
    def __init__(self, size: int) -> None:
        self._left = _MAX_READS_PER_BYTE * size

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise ValueError("its tables hold more than its bytes could")


class Table:
    """Fields are given by slot, from 0. Damage raises struct.error, TypeError or ValueError."""

    def __init__(self, content: memoryview, pointer: int = 0, allowance: _Allowance | None = None):
        """The table whose offset is at `pointer`: by default, the root."""
        self._content, self._allowance = content, allowance or _Allowance(len(content))
        self._table = flatbuffers.Table(content, flatbuffers.Table(content, 0).Indirect(pointer))

    def number(self, slot: int, kind: Any) -> Any:
        """One that is absent is 0."""
        field = self._field(slot)
        return self._table.Get(kind, self._table.Pos + field) if field else kind.py_type(0)

    def numbers(self, slot: int, kind: Any) -> tuple[Any, ...]:
        if not self.extent(slot, kind.bytewidth):
            return ()
        values: Array = self._table.GetVectorAsNumpy(kind, self._field(slot))
        return tuple(values.tolist())

    def text(self, slot: int) -> str:
        return self._text(self._table.Pos + field) if (field := self._field(slot)) else ""

    def texts(self, slot: int) -> tuple[str, ...]:
        return tuple(map(self._text, self.extent(slot, _OFFSET.bytewidth)))

    def table(self, slot: int) -> "Table":
        if not (field := self._field(slot)):
            raise ValueError("a table is missing")
        return Table(self._content, self._table.Pos + field, self._allowance)

    def tables(self, slot: int) -> Iterator["Table"]:
        pointers = self.extent(slot, _OFFSET.bytewidth)
        return (Table(self._content, pointer, self._allowance) for pointer in pointers)

    def extent(self, slot: int, width: int = 1) -> range:
        """The position of each element of a vector."""
        if not (field := self._field(slot)):
            return range(0)
        return self._claim(self._table.Vector(field), self._table.VectorLen(field), width)

    def _field(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def _text(self, pointer: int) -> str:
        start = self._table.Indirect(pointer)
        self._claim(start + _OFFSET.bytewidth, self._table.Get(_OFFSET, start), 1)
        return str(self._table.String(pointer), errors="replace")

    def _claim(self, start: int, count: int, width: int) -> range:
        if start + count * width > len(self._content):
            raise ValueError("a list runs past the end")
        self._allowance.spend(count * width)
        return range(start, start + count * width, width)
