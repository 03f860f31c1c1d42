"""The table of kernels. A kernel's signature is its schema.

Parameters before the `*` are the operator's inputs, and those after it its attributes. An
attribute that has the name of an input parameter is passed there as an array, so one kernel serves
the opsets on both sides of such a move (the `axes` of Squeeze, for one).
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from tensortap.ops.kernels.rules import Rule, TypeRule
from tensortap.ops.tensors import Array

Function = TypeVar("Function", bound=Callable[..., Array | tuple[Array, ...]])
Attributes = Mapping[str, Any]

# A kernel with this keyword parameter is told how many outputs its node has.
OUTPUT_COUNT = "output_count"
# And one with this, the name of its first output, which no other node has.
OUTPUT_NAME = "output_name"


@dataclass(frozen=True, slots=True)
class Kernel:
    """An operator from opset `since` on. `inputs` and `attributes` come from the signature.

    `blocks` is its block rule; without one it runs whole. `settings` names the inputs that are
    shapes, axes or scales: they are never rounded, and the rule is given their values. `outputs`
    is how many arrays it returns, and `when` limits it to the attributes that it implements.
    Only an operator outside ONNX brings `types`, the rule for its outputs' types. A `pointwise`
    kernel may also be called with terms, to be joined with its neighbours (see `formulas`).
    `on_device` computes it as a device does in fp16, and `inside` gives the peaks of the values
    inside it (see `ops/arithmetic/`).
    """

    function: Callable[..., Array | tuple[Array, ...]]
    inputs: tuple[str, ...]
    attributes: frozenset[str]
    since: int = 1
    blocks: Rule | None = None
    settings: tuple[str, ...] = ()
    outputs: int = 1
    when: Callable[[Attributes], bool] | None = None
    types: TypeRule | None = None
    pointwise: bool = False
    on_device: Callable[..., Array | None] | None = None
    inside: Callable[..., Any] | None = None

    def accepts(self, attributes: Attributes, outputs: int) -> bool:
        return (
            self.attributes.union(self.inputs).issuperset(attributes)
            and (outputs <= self.outputs or OUTPUT_COUNT in self.attributes)
            and (self.when is None or self.when(attributes))
        )


KERNELS: defaultdict[tuple[str, str], list[Kernel]] = defaultdict(list)


def op(name: str, *, domain: str = "", **traits: Any) -> Callable[[Function], Function]:
    """Register a kernel for an operator. `traits` are the fields of `Kernel` that have defaults."""

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        inputs = tuple(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD)
        attributes = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        KERNELS[domain, name].append(Kernel(function, inputs, attributes, **traits))
        return function

    return register
