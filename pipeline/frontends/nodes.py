"""Builds the primitives that one of a model's own operators becomes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.ir.graph import Node
from tensortap.pipeline.ir.sources import AttributeValue, Source

# A tensor's name, or the integers of a constant one.
Operand: TypeAlias = str | Sequence[int]


class NodeBuilder:
    """Constants go into `weights`. Each new tensor's name starts with `prefix`."""

    def __init__(self, prefix: str, opset: int, weights: dict[str, Source]) -> None:
        self.opset = opset
        self.nodes: list[Node] = []
        self._prefix, self._weights = prefix, weights
        self._names_made = 0

    def emit(self, op: str, *inputs: Operand, **attributes: Any) -> str:
        return self.emit_several(1, op, *inputs, **attributes)[0]

    def emit_several(
        self, count: int, op: str, *inputs: Operand, domain: str = "", **attributes: Any
    ) -> list[str]:
        names = [x if isinstance(x, str) else self.constant(x, np.int64) for x in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [self._new_name() for _ in range(count)]
        plain = {key: tuple(v) if isinstance(v, list) else v for key, v in attributes.items()}
        opset = 1 if domain else self.opset
        self.nodes.append(Node(op, tuple(names), tuple(outputs), opset, plain, domain))
        return outputs

    def over(self, op: str, tensor: str, *axes: int, **attributes: Any) -> str:
        """An operator whose axes were once an attribute."""
        if self.opset < (13 if op in ("ReduceSum", "Squeeze", "Unsqueeze") else 18):
            return self.emit(op, tensor, axes=axes, **attributes)
        return self.emit(op, tensor, axes, **attributes)

    def stored(self, source: Source) -> str:
        self._weights[name := self._new_name()] = source
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike) -> str:
        name = self._new_name()
        with np.errstate(all="ignore"):
            self._weights[name] = AttributeValue(np.asarray(value).astype(dtype))
        return name

    def cast(self, tensor: Operand, dtype: DTypeLike) -> str:
        return self.emit("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def join(self, *parts: Operand) -> Operand:
        """Lists of integers, end to end."""
        if not any(isinstance(part, str) for part in parts):
            return [int(n) for part in parts for n in part]
        filled = [part for part in parts if len(part)]
        return filled[0] if len(filled) == 1 else self.emit("Concat", *filled, axis=0)

    def is_weight(self, tensor: str) -> bool:
        return tensor in self._weights

    def _new_name(self) -> str:
        self._names_made += 1
        return f"{self._prefix}{self._names_made}"


@contextmanager
def refusing_layer(name: str, op: str, *also: type[Exception]) -> Iterator[None]:
    """Names the layer in the errors that its odd inputs or attributes cause."""
    caught: tuple[type[Exception], ...] = (ArithmeticError, LookupError, TypeError, ValueError)
    try:
        yield
    except caught + also as error:
        raise UserError(
            f"Layer {name!r} ({op}) is not supported as it stands: "
            f"{str(error).strip().rstrip('.')}."
        ) from None
