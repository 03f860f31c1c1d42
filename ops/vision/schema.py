"""What a vision operator takes and gives. A ValueError says why it refuses its arguments."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

import numpy as np

from tensortap.ops.kernels.registry import OUTPUT_COUNT
from tensortap.ops.kernels.rules import Rule, elementwise
from tensortap.ops.tensors import FLOAT16, FLOAT32, Array, DType, Shape, TensorType

UINT8: DType = np.dtype(np.uint8)
_KINDS: dict[Any, str] = {float: "a number", bool: "true or false", Sequence[int]: "integers"}


def equal_shapes(*inputs: Shape, **_: object) -> Shape:
    if len(set(inputs)) > 1:
        raise ValueError("its inputs must have one shape, as nothing is broadcast")
    return inputs[0]


def equal_dtypes(*inputs: DType, **_: object) -> DType:
    if len(set(inputs)) > 1:
        raise ValueError("its inputs must have one type")
    return inputs[0]


@dataclass(frozen=True, slots=True)
class VisionOp:
    """`inputs` is a count, or None for two or more. The kernel's annotations type its attributes.

    The rules `shape` and `dtype` take the inputs' shapes or types, then the attributes.
    """

    kernel: Callable[..., Array | tuple[Array, ...]]
    inputs: int | None = 1
    shape: Callable[..., Shape] = equal_shapes
    blocks: Rule = elementwise
    dtype: Callable[..., DType] = equal_dtypes
    ranks: tuple[int, ...] = (1, 2, 3, 4)
    dtypes: tuple[DType, ...] = (FLOAT32, FLOAT16, UINT8)

    @property
    def attributes(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.kernel).parameters.values()
        return {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}

    def types(
        self, *inputs: TensorType | DType | Array | None, **attributes: Any
    ) -> tuple[TensorType | DType, ...]:
        """The operator's type rule."""
        self._check_attributes(attributes)
        known = [x for x in inputs if isinstance(x, TensorType)]
        dtypes = [x if isinstance(x, np.dtype) else x.dtype for x in inputs if x is not None]
        if not len(inputs) == len(dtypes) == (self.inputs or max(len(inputs), 2)):
            count = {1: "one input", 2: "two inputs", None: "two or more inputs"}[self.inputs]
            raise ValueError(f"it takes {count}, not {len(dtypes)}")
        _check_among(dtypes, self.dtypes, "the type")
        _check_among((x.ndim for x in known), self.ranks, "rank")
        output: TensorType | DType
        output = dtype = self.dtype(*dtypes, **attributes)
        if len(known) == len(inputs):
            output = TensorType(self.shape(*(x.shape for x in known), **attributes), dtype)
        return (output,) * int(attributes.get(OUTPUT_COUNT, 1))

    def with_outputs(self, attributes: Mapping[str, Any], count: int) -> dict[str, Any]:
        """The attributes of a call that expects `count` outputs."""
        if OUTPUT_COUNT in self.attributes:
            return {**attributes, OUTPUT_COUNT: count}
        if count != 1:
            raise ValueError(f"it gives one output, not {count}")
        return dict(attributes)

    def parse(self, name: str, value: Any) -> Any:
        """An attribute as the kernel takes it, from text or from a Python or NumPy value."""
        declared = {key: p for key, p in self.attributes.items() if key != OUTPUT_COUNT}
        if name not in declared:
            raise ValueError(f"it has no attribute {name!r}; it has {either(declared, 'and')}")
        kind = declared[name].annotation
        try:
            return _parsed(kind, str(value).strip().lower())
        except (KeyError, ValueError):
            raise ValueError(f"{name} must be {_described(kind)}, not {value!r}") from None

    def _check_attributes(self, given: Mapping[str, Any]) -> None:
        for name, parameter in self.attributes.items():
            kind = parameter.annotation
            if name not in given and parameter.default is parameter.empty:
                raise ValueError(f"it needs the attribute {name}: {_described(kind)}")
            if name in given and name != OUTPUT_COUNT:
                value = list(given[name]) if isinstance(given[name], tuple) else given[name]
                if self.parse(name, value) != value:
                    raise ValueError(f"{name} must be {_described(kind)}, not {value!r}")


def either(choices: Iterable[object], word: str = "or") -> str:
    *others, last = [*map(str, choices)] or ["none"]
    return f"{', '.join(others)} {word} {last}" if others else last


def _check_among(given: Iterable[object], allowed: Sequence[object], label: str) -> None:
    for value in given:
        if value not in allowed:
            raise ValueError(f"it takes {label} {either(allowed)}, not {value}")


def _described(kind: Any) -> str:
    return _KINDS.get(kind) or either(get_args(kind))


def _parsed(kind: Any, text: str) -> Any:
    if get_origin(kind) is Literal:
        return {str(choice): choice for choice in get_args(kind)}[text]
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}[text]
    if kind is float:
        number = float(text if text.endswith("inf") else text.removesuffix("f"))  # C's 1.5f
        if math.isnan(number):
            raise ValueError(text)
        return number
    return [int(part) for part in text.strip("[](){}").replace(",", " ").split()]
