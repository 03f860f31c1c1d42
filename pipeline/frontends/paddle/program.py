"""A Paddle program, in the one form that both of its file formats are read into."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper

from tensortap.ops.tensors import BFLOAT16, DType

_DTYPES: dict[int, DType] = {
    0: np.dtype(np.bool),
    1: np.dtype(np.int16),
    2: np.dtype(np.int32),
    3: np.dtype(np.int64),
    4: np.dtype(np.float16),
    5: np.dtype(np.float32),
    6: np.dtype(np.float64),
    20: np.dtype(np.uint8),
    21: np.dtype(np.int8),
    22: BFLOAT16,
}
_DTYPES_BY_EITHER = {key: dtype for code, dtype in _DTYPES.items() for key in (code, dtype.name)}

Slots = Mapping[str, tuple[str, ...]]


def dtype_of(code_or_name: int | str) -> DType | None:
    """None for the types that are not real numbers."""
    return _DTYPES_BY_EITHER.get(code_or_name)


def dtype_code(dtype: DType) -> int:
    return next(code for code, known in _DTYPES.items() if known == dtype)


@dataclass(frozen=True, slots=True)
class Variable:
    """A tensor as the program declares it. An open dimension is negative."""

    dtype: DType | None
    dims: tuple[int, ...]
    lod_levels: int = 0

    def type_proto(self) -> onnx.TypeProto:
        if self.dtype is None:
            return onnx.TypeProto()
        dims = [None if length < 0 else length for length in self.dims]
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(self.dtype), dims)


@dataclass(frozen=True, slots=True)
class Op:
    """`type` is the model's own word for the op, and `kind` names its translation.

    Slots and attributes have ProgramDesc's names. An attribute whose value is a tensor is an
    input slot of the attribute's name. Outputs are in the order of their rows. A control op has the
    ops of its `block`.
    """

    type: str
    kind: str
    inputs: Slots
    outputs: Slots
    attributes: Mapping[str, Any]
    block: tuple["Op", ...] | None = None

    def nested(self) -> Iterator["Op"]:
        """Those of its block, at any depth, and then itself."""
        for inner in self.block or ():
            yield from inner.nested()
        yield self


@dataclass(frozen=True, slots=True)
class Program:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: tuple[str, ...]
    variables: Mapping[str, Variable]
    ops: tuple[Op, ...]

    @classmethod
    def between_feeds_and_fetches(
        cls, ops: Sequence[Op], variables: Mapping[str, Variable], weights: Iterable[str]
    ) -> Self:
        """Its inputs are what the `feed` ops write, and its outputs what the `fetch` ops read."""
        feeds, fetches = (
            sorted((op for op in ops if op.type == end), key=lambda op: op.attributes["col"])
            for end in ("feed", "fetch")
        )
        return cls(
            inputs=tuple(op.outputs["Out"][0] for op in feeds),
            outputs=tuple(op.inputs["X"][0] for op in fetches),
            weights=tuple(weights),
            variables=variables,
            ops=tuple(op for op in ops if op.type not in ("feed", "fetch")),
        )
