"""What a translation works with: one op to read, and the nodes that it becomes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensortap.ops.formats.grids import Grid
from tensortap.ops.tensors import Array, DType, TensorType, integers
from tensortap.pipeline.frontends.nodes import NodeBuilder
from tensortap.pipeline.frontends.nodes import Operand as Operand
from tensortap.pipeline.frontends.paddle.program import Op, Variable, dtype_of
from tensortap.pipeline.ir.sources import FileSource, MemorySource, Source, read_whole

OPSET = 21
_MAIN_SLOTS = ("Out", "Output", "Y", "out")

# The main output's tensor or tensors, or those of each slot. Any other output is unused.
Result: TypeAlias = str | list[str] | Mapping[str, str | list[str]]
Translation: TypeAlias = Callable[["Builder"], Result]
Registered = TypeVar("Registered", bound=Translation)
Choice = TypeVar("Choice")

TRANSLATIONS: dict[str, Translation] = {}


def translates(*kinds: str) -> Callable[[Registered], Registered]:
    """Register the translation of these ops. It raises ValueError for what it cannot express."""

    def register(translation: Registered) -> Registered:
        TRANSLATIONS.update(dict.fromkeys(kinds, translation))
        return translation

    return register


@dataclass(slots=True)
class Scope:
    """What the ops so far have left. `tensors` gives the tensor that each variable now holds."""

    variables: Mapping[str, Variable]
    weights: dict[str, Source]
    tensors: dict[str, str]
    values: dict[str, Array]
    lods: dict[str, tuple[str, ...]] = field(default_factory=dict)
    views: dict[str, str] = field(default_factory=dict)


class Builder(NodeBuilder):
    """Where a method takes an attribute's name and slots, a filled slot overrides the attribute."""

    def __init__(self, op: Op, scope: Scope, prefix: str) -> None:
        super().__init__(prefix, OPSET, scope.weights)
        self.kind = op.kind
        self.main_slot = next((slot for slot in _MAIN_SLOTS if slot in op.outputs), "Out")
        self.output_lod: tuple[str, ...] = ()
        self.output_grid: Grid | None = None  # of the first result
        self._op, self._scope = op, scope

    def inputs(self, slot: str = "X") -> list[str]:
        return [self._scope.tensors.get(name, name) for name in self._op.inputs.get(slot, ())]

    def optional(self, slot: str) -> str:
        return next(iter(self.inputs(slot)), "")

    def input(self, slot: str = "X") -> str:
        if not self.optional(slot):
            raise ValueError(f"it lacks the input {slot}")
        return self.optional(slot)

    def declared(self, slot: str = "X") -> Variable:
        self.input(slot)
        return self._declared(self._op.inputs[slot][0])

    def dims(self, slot: str = "X") -> tuple[int, ...]:
        """As declared, so any of them may be open."""
        return self.declared(slot).dims

    def rank(self, slot: str = "X") -> int:
        return len(self.dims(slot))

    def dtype(self, slot: str = "X") -> DType:
        return _real(self.declared(slot).dtype)

    @property
    def output_dtype(self) -> DType | None:
        return self._output.dtype if self._output else None

    @property
    def output_rank(self) -> int | None:
        return len(self._output.dims) if self._output else None

    @property
    def output_count(self) -> int:
        return len(self._op.outputs[self.main_slot])

    def lod(self, slot: str = "X") -> tuple[str, ...]:
        return self._scope.lods.get(self.input(slot), ())

    def keep_lod(self, slot: str = "X") -> None:
        self.output_lod = self.lod(slot)

    def has(self, name: str, *slots: str) -> bool:
        return bool(self._held(name, slots)) or self._op.attributes.get(name, ()) not in ((), "")

    def is_computed(self, name: str, *slots: str) -> bool:
        return not all(tensor in self._scope.values for tensor in self._held(name, slots))

    def value(self, name: str, *slots: str, default: Any = None) -> Any:
        """An attribute that must be known before the model runs."""
        if self.is_computed(name, *slots):
            raise ValueError(f"its {name} is computed while the model runs")
        if held := self._held(name, slots):
            return np.concatenate([self._scope.values[tensor].ravel() for tensor in held])
        if (value := self._op.attributes.get(name, default)) is None:
            raise ValueError(f"it lacks the attribute {name}")
        return value

    def stored_value(self, slot: str) -> Array:
        if not self.is_weight(self.input(slot)):
            raise ValueError(f"its {slot} is computed while the model runs")
        return read_whole(self._scope.weights[self.input(slot)])

    def number(self, name: str, *slots: str, default: float | None = None) -> float:
        return float(np.asarray(self.value(name, *slots, default=default)).item())

    def integer(self, name: str, *slots: str, default: int | None = None) -> int:
        return int(np.asarray(self.value(name, *slots, default=default)).item())

    def integers(self, name: str, *slots: str, default: Sequence[int] | None = None) -> list[int]:
        return list(integers(np.asarray(self.value(name, *slots, default=default), np.int64)))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.value(name, default=default))

    def choice(self, name: str, choices: Mapping[str, Choice], default: str = "") -> Choice:
        if (given := str(self.value(name, default=default))) not in choices:
            raise ValueError(f"its {name} is {given!r}")
        return choices[given]

    def named_dtype(self, name: str = "dtype", default: DType | None = None) -> DType:
        given = dtype_of(self.value(name, default=-1))
        return _real(default if given is None else given)

    def index_list(self, name: str, *slots: str) -> Operand:
        """A list of integers that may be computed while the model runs, such as a shape."""
        if not self.is_computed(name, *slots):
            return self.integers(name, *slots)
        held = self._held(name, slots)
        return self.join(*(self.emit("Reshape", self.cast(t, np.int64), [-1]) for t in held))

    def scalar(self, name: str, *slots: str, dtype: DType, default: float | None = None) -> str:
        """A number that may be computed while the model runs."""
        if not self.is_computed(name, *slots):
            return self.constant(np.reshape(self.value(name, *slots, default=default), ()), dtype)
        return self.emit("Reshape", self.cast(self._held(name, slots)[0], dtype), [])

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """In the type of the input X, unless another is given."""
        name = super().constant(value, self.dtype() if dtype is None else dtype)
        self._scope.values[name] = read_whole(self._scope.weights[name])
        return name

    def reshaped(self, tensor: str, shape: Sequence[int]) -> str:
        """A weight needs no node for this, so the layer stays one that targets can fuse."""
        source = self._scope.weights.get(tensor)
        if not isinstance(source, FileSource | MemorySource):
            return self.emit("Reshape", tensor, shape)
        name, lengths = self._new_name(), np.broadcast_to(0, source.type.size).reshape(shape).shape
        self._scope.views[name] = self._scope.views.get(tensor, tensor)
        self._scope.weights[name] = (
            replace(source, type=TensorType(lengths, source.type.dtype))
            if isinstance(source, FileSource)
            else MemorySource(source.array.reshape(lengths))
        )
        return name

    def as_declared(self, tensor: str, rank: int) -> str:
        """Paddle had no tensors of rank 0 before 2.5, and gave them the shape {1}."""
        return self.emit("Reshape", tensor, [1]) if rank == 0 != self.output_rank else tensor

    def is_channels_last(self) -> bool:
        name = "data_format" if self.has("data_format") else "data_layout"
        return self.value(name, default="NCHW") in ("NHWC", "NDHWC", "NLC", "NWC")

    def channels_first(self, slot: str = "X") -> str:
        """The input as the primitives take it. `in_own_layout` transposes their result back."""
        if (rank := self.rank(slot)) > 2 and self.is_channels_last():
            return self.emit("Transpose", self.input(slot), perm=[0, rank - 1, *range(1, rank - 1)])
        return self.input(slot)

    def in_own_layout(self, result: str, slot: str = "X") -> str:
        if (rank := self.rank(slot)) > 2 and self.is_channels_last():
            return self.emit("Transpose", result, perm=[0, *range(2, rank), 1])
        return result

    def keeps_rows(self) -> bool:
        """Whether the output has as many values in each row as X, as Paddle-Lite assumes."""
        if self._output is None:
            return True
        before, after = self.dims()[1:], self._output.dims[1:]
        return min((*before, *after), default=0) >= 0 and math.prod(before) == math.prod(after)

    @property
    def _output(self) -> Variable | None:
        """None in a `.nb` file, which declares buffers rather than tensors."""
        return self._scope.variables.get(self._op.outputs[self.main_slot][0])

    def _declared(self, name: str) -> Variable:
        if name not in self._scope.variables:
            raise ValueError(f"{name!r} is not declared as a tensor")
        return self._scope.variables[name]

    def _held(self, name: str, slots: Sequence[str]) -> list[str]:
        return next(filter(None, map(self.inputs, (*slots, name))), [])


def _real(dtype: DType | None) -> DType:
    if dtype is None:
        raise ValueError("it uses a type that is not one of real numbers")
    return dtype
