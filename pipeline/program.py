"""What one task does: the steps of a stage over one block. It is the same in any precision."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import Array, DType, compute_dtype
from tensortap.pipeline.precision import Precision, Rounding


class Read(NamedTuple):
    """`block` is None for all of a tensor whose shape depends on data.

    `rounds` is False for settings, exact values and the layer's `own` tensors. `writer` is the
    layer that has already rounded the tensor, unless that layer is kept in float32.
    """

    name: str
    block: Block | None
    dtype: DType
    rounds: bool
    writer: str | None = None
    own: bool = False


class Write(NamedTuple):
    """A conversion's result is kept in float32 together with the layer that it `follows`."""

    name: str
    block: Block | None
    dtype: DType
    rounds: bool
    follows: str | None = None

    def rounding(self, layer: str, precision: Precision) -> Rounding | None:
        return precision.rounding(self.follows or layer, self.dtype) if self.rounds else None

    def stored_type(self, layer: str, precision: Precision) -> DType:
        rounding = self.rounding(layer, precision)
        return compute_dtype(self.dtype) if rounding is None else rounding.format.dtype


class Step(NamedTuple):
    """One kernel call, and the tensors whose last use in this task it is.

    A control layer's step has `bodies`, and its function decides when they run.
    """

    layer: str
    function: Callable[..., Any]
    reads: tuple[Read | Array | None, ...]
    writes: tuple[Write | None, ...]
    frees: tuple[str, ...] = ()
    bodies: tuple["Program", ...] = ()

    def captured(self) -> list[str]:
        """The tensors that its bodies read from outside."""
        return [n for body in self.bodies for n in (*body.imports, *body.weights, *body.inputs)]


class Program(NamedTuple):
    """`imports` numbers the blocks that it reads of each tensor from an earlier stage."""

    steps: tuple[Step, ...]
    weights: tuple[str, ...]
    inputs: tuple[str, ...]
    imports: dict[str, tuple[int, ...]]
    exports: tuple[str, ...]

    def writes(self) -> Iterator[tuple[str, Write]]:
        """Each write with its layer, those inside control flow included."""
        for step in self.steps:
            for body in step.bodies:
                yield from body.writes()
            yield from ((step.layer, write) for write in step.writes if write)


def body_argument(position: int) -> str:
    """The name under which a body is handed an argument."""
    return f"\0argument {position}"
