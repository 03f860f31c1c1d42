"""Decides the types that a node reads and writes in the mixed-precision model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx

from tensortap.pipeline.frontends.onnx_layers import domain_of

_FLOAT: int = onnx.TensorProto.FLOAT
_WIDENING: dict[int, int] = {onnx.TensorProto.FLOAT16: _FLOAT, onnx.TensorProto.BFLOAT16: _FLOAT}

# ONNX's code for each tensor's element type, where it is known.
Codes = Sequence[int | None]


class Signature(NamedTuple):
    inputs: Codes
    outputs: Codes


@dataclass(slots=True)
class Retyping:
    """A node is `lowered` or `kept` by the name of an output; any other stays as it is.

    `rounded` are the tensors that emulation rounds, which settings such as a Resize's are not.
    `unsupported` gathers the operators that have no form in the `low` type.
    """

    low: int
    lowered: Collection[str]
    kept: Collection[str]
    rounded: Collection[str]
    opsets: Mapping[str, int]
    unsupported: set[str] = field(default_factory=set)

    def apply(self, node: onnx.NodeProto, old: Signature) -> Signature:
        """The node's new types. A Cast is changed to match."""
        if any(name in self.lowered for name in node.output):
            change = {_FLOAT: self.low}
        elif any(name in self.kept for name in node.output):
            change = _WIDENING
        else:
            return old
        codes = zip((*node.input, *node.output), (*old.inputs, *old.outputs), strict=True)
        if any(name and code is None for name, code in codes):
            return old
        new = self._changed(node, old, change)
        if new is None:
            if any(name in self.rounded for name in node.input):
                self.unsupported.add(node.op_type)
            return old
        if node.op_type == "Cast":
            next(a for a in node.attribute if a.name == "to").i = new.outputs[0] or 0
        return new

    def _changed(
        self, node: onnx.NodeProto, old: Signature, change: Mapping[int, int]
    ) -> Signature | None:
        """Changes whole type variables of the schema, so tensors that must agree still do."""
        domain = domain_of(node.domain)
        if not onnx.defs.has(node.op_type, self.opsets.get(domain, 1), domain):
            return None
        schema = onnx.defs.get_schema(node.op_type, self.opsets.get(domain, 1), domain)
        allowed = {rule.type_param_str: rule.allowed_type_strs for rule in schema.type_constraints}
        reads, writes = (
            _variables(schema.inputs, node.input),
            _variables(schema.outputs, node.output),
        )
        changed = {
            variable: change[code]
            for variable, name, code in zip(reads, node.input, old.inputs, strict=True)
            if code and code in change and name in self.rounded and variable in allowed
        }
        for variable, code in zip(writes, old.outputs, strict=True):
            if code and code in change and variable not in changed:
                if node.op_type != "Cast":
                    return None
                changed[variable] = change[code]
        if any(_spelled(code) not in allowed[variable] for variable, code in changed.items()):
            return None
        return Signature(
            [changed.get(*pair) for pair in zip(reads, old.inputs, strict=True)],
            [changed.get(*pair) for pair in zip(writes, old.outputs, strict=True)],
        )


def _variables(
    formals: Sequence[onnx.defs.OpSchema.FormalParameter], names: Sequence[str]
) -> list[str]:
    """The last parameter may be variadic."""
    return [formals[min(at, len(formals) - 1)].type_str for at in range(len(names))]


def _spelled(code: int) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"
