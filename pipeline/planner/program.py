"""What one task does: the steps of a stage over one block. It is the same in any precision."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensortap.ops.blocks import Block
from tensortap.ops.pointwise.formulas import Formula
from tensortap.ops.tensors import Array, DType, compute_dtype
from tensortap.pipeline.numerics.policy import Format, Numerics, Role


class Read(NamedTuple):
    """`block` is None for all of a tensor whose shape depends on data.

    `rounds` is False for settings, exact values and the layer's `own` tensors. `writer` is the
    layer whose format the tensor already has.
    """

    name: str
    block: Block | None
    dtype: DType
    rounds: bool
    writer: str | None = None
    own: bool = False
    is_weight: bool = False

    def format(self, layer: str, numerics: Numerics) -> Format | None:
        """What `layer` has still to round the tensor to."""
        if not self.rounds:
            return None
        role: Role = "weights" if self.is_weight else "inputs"
        wanted = numerics.format(layer, role, self.name, self.dtype)
        if self.writer is None:
            return numerics.converted(layer, role, wanted)
        if wanted is None or numerics.local:
            return wanted
        given = numerics.format(self.writer, "outputs", self.name, self.dtype)
        return None if given == wanted else wanted


class Write(NamedTuple):
    """`writer` is the layer whose format it takes, if it is rounded at all."""

    name: str
    block: Block | None
    dtype: DType
    writer: str | None = None

    def format(self, numerics: Numerics) -> Format | None:
        if self.writer is None:
            return None
        return numerics.format(self.writer, "outputs", self.name, self.dtype)

    def stored_type(self, numerics: Numerics) -> DType:
        form = self.format(numerics)
        return compute_dtype(self.dtype) if form is None else form.dtype


class Step(NamedTuple):
    """One kernel call, and the tensors whose last use in this task it is.

    A control layer's step has `bodies`, and its function decides when they run. A pointwise kernel
    has its traced `formula`. `on_device` and `inside` are the kernel's.
    """

    layer: str
    function: Callable[..., Any]
    reads: tuple[Read | Array | None, ...]
    writes: tuple[Write | None, ...]
    frees: tuple[str, ...] = ()
    bodies: tuple["Program", ...] = ()
    on_device: Callable[..., Any] | None = None
    inside: Callable[..., Any] | None = None
    formula: Formula | None = None

    def captured(self) -> list[str]:
        """The tensors that its bodies read from outside."""
        return [n for body in self.bodies for n in (*body.imports, *body.inputs)]


class Link(NamedTuple):
    """A step of a chain, with its one output."""

    step: Step
    write: Write
    block: Block


@dataclass(frozen=True, eq=False)
class Chain:
    """Steps that make one pass over a block. All have a formula, except perhaps the first.

    `layers` are those whose formats it depends on.
    """

    links: tuple[Link, ...]
    layers: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Program:
    """`chained` is `steps` as they run. `imports` numbers the blocks that it reads of each tensor
    from an earlier stage.
    """

    steps: tuple[Step, ...]
    chained: tuple[Step | Chain, ...]
    inputs: tuple[str, ...]
    imports: dict[str, range]
    exports: tuple[str, ...]

    def all_steps(self) -> Iterator[Step]:
        """Those inside control flow included."""
        for step in self.steps:
            for body in step.bodies:
                yield from body.all_steps()
            yield step

    def writes(self) -> Iterator[Write]:
        return (write for step in self.all_steps() for write in step.writes if write)


Programs = tuple[Program, ...]  # of one stage, in block order


def last_readers(stages: Sequence[Programs], outputs: Iterable[str]) -> dict[str, int]:
    """The number of the last stage to import each tensor. The outputs outlast them all."""
    readers = {name: at for at, stage in enumerate(stages) for p in stage for name in p.imports}
    return readers | dict.fromkeys(outputs, len(stages))


def body_argument(position: int) -> str:
    """The name under which a body is handed an argument."""
    return f"\0argument {position}"
