"""Decides the types in which a node of the written model reads and writes its tensors."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx
from onnx import helper

from tensortap.ops.tensors import FLOAT32, DType, compute_dtype, is_float
from tensortap.pipeline.dispatch.binding import bind_graph
from tensortap.pipeline.ir.graph import Graph, Layer, Node
from tensortap.pipeline.ir.onnx_nodes import schema_of
from tensortap.pipeline.numerics.policy import Format, Numerics, Role
from tensortap.pipeline.planner.rounding import RoundingSites
from tensortap.pipeline.planner.shapes import infer_facts


class Operand(NamedTuple):
    """The node has it in `dtype`. Before or after the node, it is rounded to its `form`."""

    name: str
    dtype: DType
    form: Format | None = None


class Signatures:
    """`unsupported` gathers the operators that have no form in a type that they should run in."""

    def __init__(self, graph: Graph, numerics: Numerics) -> None:
        bindings = bind_graph(graph)
        facts = infer_facts(graph, bindings, {given.name: given.dtype for given in graph.inputs})
        self.declared, self.unsupported = facts.dtypes | {"": FLOAT32}, set[str]()
        self._sites, self._numerics = RoundingSites(graph, bindings, facts), numerics
        self._weights = graph.weights

    def of(self, layer: Layer, node: Node) -> list[Operand]:
        """Its inputs, then its outputs. It runs in float32 between formats that must agree."""
        sites, wishes = self._sites, dict[int, Operand]()
        for at, name in enumerate(node.inputs):
            if name and not sites.is_exact(node, at, name):
                role: Role = "weights" if name in self._weights else "inputs"
                wishes[at] = self._wish(layer, role, name, sites.rounds(layer, node, at, name))
        for at, name in enumerate(node.outputs, len(node.inputs)):
            if name and name not in sites.exact:
                wishes[at] = self._wish(layer, "outputs", name, name in sites.writers)
        declared = [Operand(name, self.declared[name]) for name in (*node.inputs, *node.outputs)]
        changes = any(wish.dtype != declared[at].dtype for at, wish in wishes.items())
        dtypes = _agreed(node, declared, wishes) if changes else [x.dtype for x in declared]
        if dtypes is None:
            if any(wish.form for at, wish in wishes.items() if at < len(node.inputs)):
                self.unsupported.add(node.op)
            return declared
        return [wishes.get(at, declared[at])._replace(dtype=t) for at, t in enumerate(dtypes)]

    def _wish(self, layer: Layer, role: Role, name: str, is_rounded: bool) -> Operand:
        """A layer's own tensors take the type of its outputs, so that no cast lies inside it."""
        declared, owner = self.declared[name], layer.follows or layer.name
        if not (is_float(declared) and layer.rounds):
            return Operand(name, declared)
        form = self._numerics.format(owner, role if is_rounded else "outputs", name, declared)
        dtype = compute_dtype(declared) if form is None else form.dtype
        return Operand(name, dtype, form if is_rounded else None)


def _agreed(
    node: Node, declared: Sequence[Operand], wishes: Mapping[int, Operand]
) -> list[DType] | None:
    """Changes whole type variables of the schema, so that tensors which must agree still do."""
    if (schema := schema_of(node)) is None:
        return None
    reads = _variables(schema.inputs, node.inputs)
    variables = reads + _variables(schema.outputs, node.outputs)
    wished = defaultdict[str, set[DType]](set)
    for at, wish in wishes.items():
        wished[variables[at]].add(wish.dtype)
    chosen = {name: types.pop() if len(types) == 1 else FLOAT32 for name, types in wished.items()}
    allowed = {rule.type_param_str: rule.allowed_type_strs for rule in schema.type_constraints}
    dtypes = []
    for at, (variable, (_, dtype, _)) in enumerate(zip(variables, declared, strict=True)):
        new = chosen.get(variable, dtype) if is_float(dtype) else dtype
        is_free = variable in reads or node.op == "Cast"  # or else an attribute or a rule sets it
        if new != dtype and not (is_free and _spelled(new) in allowed.get(variable, ())):
            if variable in allowed or at >= len(reads):
                return None
            new = dtype  # an input that has one type in every form of the operator
        dtypes.append(new)
    return dtypes


def _variables(
    formals: Sequence[onnx.defs.OpSchema.FormalParameter], names: Sequence[str]
) -> list[str]:
    """The last parameter may be variadic."""
    return [formals[min(at, len(formals) - 1)].type_str for at in range(len(names))]


def _spelled(dtype: DType) -> str:
    code = helper.np_dtype_to_tensor_dtype(dtype)
    return f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"
