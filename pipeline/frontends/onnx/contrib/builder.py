"""The table of translations, and the builder that each is given.

A translation's signature is its schema: inputs before the `*`, where "" is one that is omitted, and
attributes after it. Its primitives are those that every opset from 11 has, so that a model can be
written back at its own.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx
from onnx import helper

from tensortap.ops.tensors import FLOAT32, DType
from tensortap.pipeline.frontends.nodes import NodeBuilder, Operand
from tensortap.pipeline.ir.graph import Node
from tensortap.pipeline.ir.sources import Source

DOMAIN = "com.microsoft"
END = np.iinfo(np.int64).max

# The outputs in order. None, and any that are left off, are never written.
Result: TypeAlias = str | Sequence[str | None]
F = TypeVar("F", bound=Callable[..., Result])
TRANSLATIONS: dict[str, Callable[..., Result]] = {}

_MIN_OPSET, _QUANTIZING_OPSET = 11, 21


def translates(name: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        TRANSLATIONS[name] = function
        return function

    return register


def unsupported(**given: object) -> None:
    """For the inputs and attributes that a translation knows of, and does not implement."""
    if names := [name for name, value in given.items() if value]:
        raise NotImplementedError(f"with {' and '.join(names)}")


class Builder(NodeBuilder):
    """`types` has what is known, before any input is, of the model's tensors."""

    def __init__(
        self,
        node: Node,
        opset: int,
        weights: dict[str, Source],
        types: Mapping[str, onnx.TypeProto],
    ) -> None:
        super().__init__(f"{node.outputs[0]}/{node.op}_", max(opset, _MIN_OPSET), weights)
        self.outputs, self._types = node.outputs, types

    def dtype(self, tensor: str, default: DType = FLOAT32) -> DType:
        code = self._types[tensor].tensor_type.elem_type if tensor in self._types else 0
        return helper.tensor_dtype_to_np_dtype(code) if code else default

    def rank(self, tensor: str, usual: int | None = None) -> int:
        if tensor in self._types and (kind := self._types[tensor].tensor_type).HasField("shape"):
            return len(kind.shape.dim)
        if usual is None:
            raise ValueError(f"the rank of {tensor!r} is unknown; save the model with its shapes")
        return usual

    def wants(self, output: int) -> bool:
        return any(self.outputs[output : output + 1])

    def weight(self, tensor: str) -> Source:
        if tensor not in self._weights:
            raise NotImplementedError(f"where {tensor!r} is no stored weight")
        return self._weights[tensor]

    def like(self, value: float, tensor: str) -> str:
        return self.constant(value, self.dtype(tensor))

    def index(self, value: int) -> str:
        return self.constant(value, np.int64)

    def plus(self, tensor: str, *addends: str) -> str:
        for addend in filter(None, addends):
            tensor = self.emit("Add", tensor, addend)
        return tensor

    def part(self, tensor: str, axis: int, start: int | str, stop: int | str, step: int = 1) -> str:
        ends = (end if isinstance(end, str) else [end] for end in (start, stop))
        return self.emit("Slice", tensor, *ends, [axis], [step])

    def lengths(self, tensor: str, start: int, stop: int | None = None) -> str:
        """A part of its shape, by default one length."""
        stop = (start + 1 or END) if stop is None else stop
        return self.part(self.emit("Shape", tensor), 0, start, stop)

    def reshaped(self, tensor: str, *parts: Operand) -> str:
        return self.emit("Reshape", tensor, self.join(*parts))

    def counting(self, length: str) -> str:
        """From 0, for a length in a tensor of one value."""
        scalar = self.over("Squeeze", self.reshaped(self.cast(length, np.int64), [1]), 0)
        return self.emit("Range", self.index(0), scalar, self.index(1))

    def quantizing(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Q and DQ are the newest, to which the writer can raise a model."""
        result = self.emit(op, *inputs, **attributes)
        self.nodes[-1] = replace(self.nodes[-1], opset=max(self.opset, _QUANTIZING_OPSET))
        return result
