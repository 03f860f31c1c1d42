"""Walks a program's blocks: `conditional_block` becomes an If, and `while` a Loop.

An op with no translation becomes a node that nothing binds, so that the rest can still be run.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensortap.pipeline.dispatch.binding import PADDLE, UNSUPPORTED_FORM
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.paddle.builder import OPSET, TRANSLATIONS
from tensortap.pipeline.frontends.paddle.program import Op, Program
from tensortap.pipeline.frontends.paddle.translate import (
    CONTROL_OPS,
    Translator,
    check_ops,
    label_of,
    refusing,
)
from tensortap.pipeline.ir.flow import ENTER, FLOW, LOOP_COUNTERS, Body
from tensortap.pipeline.ir.graph import Graph, Layer, Node
from tensortap.pipeline.ir.sources import AttributeValue, Source


def translate(program: Program, weights: Mapping[str, Source]) -> Graph:
    reads = _reads(program.ops) + Counter(program.outputs)
    program = replace(program, ops=tuple(_with_results(op, reads) for op in program.ops))
    walker = _Walker(program, weights)
    try:
        walker.add(program.ops, 0)
        return walker.translator.graph(walker.layers)
    except UserError:
        check_ops(program)  # the likelier cause
        raise


def _names(slots: Mapping[str, Sequence[str]]) -> list[str]:
    return [name for names in slots.values() for name in names]


def _reads(ops: Iterable[Op]) -> Counter[str]:
    """A control op lists all that its block reads, so only its condition counts."""
    every = (inner for op in ops for inner in op.nested())
    slots = ({"": _condition(op)} if op.kind in CONTROL_OPS else op.inputs for op in every)
    return Counter(name for inputs in slots for name in _names(inputs))


def _condition(op: Op) -> Sequence[str]:
    return op.inputs.get("Condition" if op.kind == "while" else "Cond", ())


def _with_results(op: Op, reads: Counter[str]) -> Op:
    """A control op's outputs are what its block writes for another op, or for its next trip."""
    if op.kind not in CONTROL_OPS or op.block is None:
        return op
    block, outside = tuple(_with_results(x, reads) for x in op.block), reads - _reads(op.block)
    written, carried = dict[str, None](), set[str]()
    for inner in block:
        carried |= _reads([inner]).keys() - written.keys() if op.kind == "while" else set()
        written |= dict.fromkeys(_names(inner.outputs))
    results = tuple(name for name in written if name in outside or name in carried)
    return replace(op, outputs={"Out": results}, block=block)


class _Walker:
    def __init__(self, program: Program, weights: Mapping[str, Source]) -> None:
        self.translator, self.layers = Translator(program, weights), list[Layer]()
        self._scope, self._numbers = self.translator.scope, itertools.count()
        self._given = {*program.inputs, *weights}

    def add(self, ops: Iterable[Op], depth: int) -> list[Layer]:
        """Returns the layers that stand directly in this block."""
        own = list[Layer]()
        for op in ops:
            number = next(self._numbers)
            if op.kind in CONTROL_OPS and not op.outputs.get("Out"):
                continue  # its block has no effect
            if op.kind in CONTROL_OPS:
                with refusing(op):
                    own.append(self._control(op, f"{op.type}#{number}", depth + 1, own))
            elif op.kind in TRANSLATIONS:
                own.append(self.translator.layer(number, op))
            else:
                own.append(self._unknown(op))
            self.layers.append(own[-1])
        return own

    def _tensor(self, variable: str) -> str | None:
        return self._scope.tensors.get(variable, variable if variable in self._given else None)

    def _written(self, variables: Iterable[str]) -> tuple[str, ...]:
        new = {
            variable: self.translator.next_name(variable) for variable in dict.fromkeys(variables)
        }
        self._scope.tensors |= new
        return tuple(new.values())

    def _unknown(self, op: Op) -> Layer:
        inputs = tuple(filter(None, map(self._tensor, _names(op.inputs))))
        name = label_of(op)
        outputs = self._written(_names(op.outputs))
        node = Node(op.type, inputs, outputs, 1, {UNSUPPORTED_FORM: ""}, PADDLE)
        return Layer(self._scope.tensors.get(name, name), op.type, (node,), outputs)

    def _before(self, variable: str, name: str) -> str:
        """What a variable holds if the block does not run: its last value, or an empty tensor."""
        if tensor := self._tensor(variable):
            return tensor
        declared = self._scope.variables.get(variable)
        dtype = declared.dtype if declared else None
        if declared is None or dtype is None:
            raise ValueError(f"its result {variable!r} is not a tensor of numbers")
        self._scope.weights[name] = AttributeValue(np.zeros((0,) * len(declared.dims), dtype))
        return name

    def _as_scalar(self, tensor: str, name: str) -> Layer:
        """As ONNX wants a loop's condition."""
        self._scope.weights[shape := f"{name}.shape"] = AttributeValue(np.zeros(0, np.int64))
        node = Node("Reshape", (tensor, shape), (name,), OPSET)
        self.layers.append(Layer(name, "reshape", (node,), (name,)))
        return self.layers[-1]

    def _control(self, op: Op, label: str, depth: int, outer: list[Layer]) -> Layer:
        """It may add to the `outer` block's layers."""
        (condition,), results = _condition(op), op.outputs["Out"]
        if op.block is None or not (op.kind == "while" or op.attributes.get("is_scalar_condition")):
            raise ValueError("it lacks a block, or a condition of one value")
        is_loop, flag = op.kind == "while", self._tensor(condition) or condition
        if is_loop:
            outer.append(self._as_scalar(flag, f"{label}/first"))
        first = len(self.layers)
        before = [self._before(variable, f"{label}.{variable}") for variable in results]
        own, arguments = list[Layer](), [flag]
        if is_loop:
            entered = tuple(f"{label}/{name}" for name in ("trip", "going", *results))
            entry = Node(ENTER, tuple(before), entered, 1, {"leading": LOOP_COUNTERS}, FLOW)
            own.append(Layer(f"{label}/inputs", "LoopInputs", (entry,), entered))
            self.layers.append(own[0])
            self._scope.tensors |= zip(results, entered[2:], strict=True)
            arguments = ["", outer[-1].name, *before]
        own += self.add(op.block, depth)
        after = [self._tensor(name) or name for name in results]
        if is_loop:
            own.append(self._as_scalar(self._tensor(condition) or condition, f"{label}/next"))
            after.insert(0, own[-1].name)
        tensors = frozenset(name for layer in own for name in layer.written)
        ends = len(arguments), len(arguments) + len(after)
        bodies = [Body(tensors, range(*ends), depth)]
        inputs = [*arguments, *after]
        if not is_loop:
            bodies.append(Body(frozenset(), range(ends[1], ends[1] + len(before)), depth))
            inputs += before
        inner = self.layers[first:]
        inside = {*self._scope.weights, *(name for layer in inner for name in layer.written)}
        inputs += dict.fromkeys(
            name for layer in inner for name in layer.inputs if name not in inside
        )
        outputs, attributes = self._written(results), {"bodies": tuple(bodies)}
        node = Node("Loop" if is_loop else "If", tuple(inputs), outputs, OPSET, attributes, FLOW)
        return Layer(outputs[0], op.type, (node,), outputs)
