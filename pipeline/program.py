"""What one task does: the steps of a stage over one block. It is the same in any precision."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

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

    def rounding(
        self, layer: str, precision: Precision, from_fp32: bool = False
    ) -> Rounding | None:
        """What `layer` has still to do to the tensor, which may come from a run in float32."""
        already = self.writer is not None and self.writer not in precision.keep and not from_fp32
        return precision.rounding(layer, self.dtype) if self.rounds and not already else None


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
    pointwise: bool = False
    deferrable: bool = False

    def captured(self) -> list[str]:
        """The tensors that its bodies read from outside."""
        return [n for body in self.bodies for n in (*body.imports, *body.weights, *body.inputs)]


@dataclass(frozen=True, eq=False)
class Program:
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

    @cached_property
    def written(self) -> tuple[str, ...]:
        return tuple(write.name for _, write in self.writes())

    @property
    def ends(self) -> tuple[str, str]:
        """Its first layer and its last."""
        return self.steps[0].layer, self.steps[-1].layer


Programs = tuple[Program, ...]  # of one stage, in block order


class _Importer(Protocol):
    @property
    def imports(self) -> Mapping[str, tuple[int, ...]]: ...


def last_readers(stages: Sequence[Sequence[_Importer]], outputs: Iterable[str]) -> dict[str, int]:
    """The number of the last stage to import each tensor. The outputs outlast them all."""
    readers = {name: at for at, stage in enumerate(stages) for p in stage for name in p.imports}
    return readers | dict.fromkeys(outputs, len(stages))


def gathered(stages: Iterable[Sequence[_Importer]]) -> frozenset[str]:
    """The tensors of which some block reads several."""
    imports = (pair for stage in stages for program in stage for pair in program.imports.items())
    return frozenset(name for name, numbers in imports if len(numbers) > 1)


def body_argument(position: int) -> str:
    """The name under which a body is handed an argument."""
    return f"\0argument {position}"
