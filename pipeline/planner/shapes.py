"""Shape inference: ONNX's own rules, node by node, with small constant values folded."""

from collections.abc import Iterable, Mapping

import numpy as np
import onnx
from onnx import helper

from tensortap.ops.tensors import Array, DType, Shape, TensorType, compute_dtype
from tensortap.pipeline.dispatch.binding import Binding, as_outputs
from tensortap.pipeline.errors import KERNEL_ERRORS, UserError, dims
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.flow import FLOW, scopes
from tensortap.pipeline.ir.graph import Graph, Layer, Node
from tensortap.pipeline.ir.onnx_nodes import infer_outputs
from tensortap.pipeline.ir.sources import SMALL_VALUES, small_value

_READS_ONLY_THE_SHAPE = frozenset({"Shape", "Size"})


def infer_facts(
    graph: Graph, bindings: Mapping[Node, Binding], inputs: Mapping[str, TensorType | DType]
) -> Facts:
    inference = _Inference()
    for name, kind in inputs.items():
        inference.declare(name, kind)
    for name, source in graph.weights.items():
        inference.declare(name, source.type)
        inference.facts.static.add(name)
        if (value := small_value(source)) is not None:
            inference.facts.values[name] = value
    in_bodies = scopes(graph)
    for layer, node in graph.nodes():
        try:
            inference.visit(node, bindings[node], layer in in_bodies)
        except _REFUSALS as error:
            raise UserError(_does_not_fit(layer, node, inference.facts, inputs, error)) from None
    return inference.facts


_REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, *KERNEL_ERRORS)


class _Inference:
    def __init__(self) -> None:
        self.facts = Facts()
        self.protos: dict[str, onnx.TypeProto] = {}  # these also hold partly known shapes

    def declare(self, name: str, kind: TensorType | DType) -> None:
        shape, dtype = (kind.shape, kind.dtype) if isinstance(kind, TensorType) else (None, kind)
        self.facts.dtypes[name] = dtype
        if shape is not None:
            self.facts.shapes[name] = shape
        self.protos[name] = _type_proto(dtype, shape)

    def visit(self, node: Node, binding: Binding, in_body: bool) -> None:
        """A node in a body is told only types: an untaken branch need not fit the shapes."""
        names = [name for _, name in binding.tensors()]
        if binding.types is None:
            self._infer_by_schema(node, in_body)
        else:
            facts = Facts(self.facts.dtypes) if in_body else self.facts
            for name, kind in zip(
                node.outputs,
                binding.types(*facts.operands(binding.arguments, binding.settings)),
                strict=False,
            ):
                if name:
                    self.declare(name, kind)
        repeatable = node.domain != FLOW and not is_random(node)
        if node.op in _READS_ONLY_THE_SHAPE or (repeatable and self.facts.static.issuperset(names)):
            self.facts.static.update(filter(None, node.outputs))
            if not in_body:
                self._fold(node, binding, names)

    def _infer_by_schema(self, node: Node, in_body: bool) -> None:
        facts = self.facts
        names = list(filter(None, node.inputs))
        types = {
            n: _type_proto(facts.dtypes[n], None) if in_body else self.protos[n] for n in names
        }
        known = {} if in_body else {n: facts.values[n] for n in names if n in facts.values}
        self.protos |= infer_outputs(node, types, _with_scales_as_run(node, facts, known))
        for name in filter(None, node.outputs):
            tensor = self.protos[name].tensor_type
            if tensor.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
                raise ValueError(f"its output {name!r} is not a tensor of numbers")
            facts.dtypes[name] = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if tensor.HasField("shape") and all(d.HasField("dim_value") for d in tensor.shape.dim):
                facts.shapes[name] = shape = tuple(dim.dim_value for dim in tensor.shape.dim)
                if min(shape, default=0) < 0:
                    raise ValueError(f"its output would have the shape {dims(shape)}")

    def _fold(self, node: Node, binding: Binding, names: list[str]) -> None:
        facts, outputs, known = self.facts, list(filter(None, node.outputs)), self.facts.values
        if node.op in _READS_ONLY_THE_SHAPE and names[0] in facts.shapes:
            known = {names[0]: np.broadcast_to(0, facts.shapes[names[0]])}
        small = all(n in facts.shapes and facts.type_of(n).size <= SMALL_VALUES for n in outputs)
        if not (small and all(name in known for name in names)):
            return
        arguments = (_widened(known[a]) if isinstance(a, str) else a for a in binding.arguments)
        with np.errstate(all="ignore"):
            results = as_outputs(binding.function(*arguments))
            for name, value in zip(node.outputs, results, strict=False):
                if name:
                    facts.values[name] = np.asarray(value, facts.dtypes[name])


def _with_scales_as_run(node: Node, facts: Facts, known: dict[str, Array]) -> dict[str, Array]:
    """Runtimes scale a length in float32, where 6 times 10/6 is 10. ONNX's own rule gives 9."""
    if node.op not in ("Resize", "Upsample") or node.inputs[0] not in facts.shapes:
        return known
    name = next(iter(node.inputs[2 if node.opset >= 11 else 1 :]), "")
    lengths = np.array(facts.shapes[node.inputs[0]], np.float32)
    lengths = lengths[[*node.attributes.get("axes", range(len(lengths)))]]
    if (scales := known.get(name)) is None or scales.shape != lengths.shape:
        return known
    is_short = np.floor(lengths * scales) > np.floor(lengths * scales.astype(np.float64))
    return known | {name: np.where(is_short, np.nextafter(scales, np.inf), scales)}


def is_random(node: Node) -> bool:
    return node.op.startswith(("Bernoulli", "Dropout", "Multinomial", "Random"))


def _type_proto(dtype: DType, shape: Shape | None) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


def _widened(value: Array) -> Array:
    return np.asarray(value, compute_dtype(value.dtype))


def _does_not_fit(
    layer: Layer, node: Node, facts: Facts, inputs: Iterable[str], error: Exception
) -> str:
    operands = ", ".join(
        f"{name!r} {facts.dtypes[name]} {dims(facts.shapes.get(name, '?'))}"
        for name in filter(None, node.inputs)
    )
    given = ", ".join(f"{name!r} {dims(facts.shapes.get(name, '?'))}" for name in inputs)
    reason = " ".join(str(error).replace("[ShapeInferenceError]", "").split()).rstrip(".")
    return f"Layer {layer.name!r} ({layer.op}) cannot take {operands}: {reason}." + (
        f"\nCheck that the model supports these input shapes: {given}." if given else ""
    )
