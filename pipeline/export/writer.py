"""Writes a graph as ONNX, with the casts or Q/DQ pairs that make it store what a run stores.

Each tensor is written in its layer's format, and converted only for a reader that wants another.
So no cast lies between two layers that are kept in float32. Every graph, the bodies of control flow
too, keeps the types of its inputs and outputs.
"""

from collections import ChainMap, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import helper

from tensortap.ops.formats.floats import FLOAT_FORMATS
from tensortap.ops.formats.grids import Grid
from tensortap.ops.kernels import sequence
from tensortap.ops.layouts import convert
from tensortap.ops.tensors import FLOAT32, DType
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.export.opsets import at_opset, opset_of, opset_of_nodes
from tensortap.pipeline.export.signatures import Operand, Signatures
from tensortap.pipeline.export.weights import initializer
from tensortap.pipeline.ir.flow import BODY_NAMES, ENTER, FLOW, Body, bodies_of, scopes
from tensortap.pipeline.ir.graph import Graph, Layer, Names, Node
from tensortap.pipeline.ir.onnx_nodes import schema_of, to_proto
from tensortap.pipeline.ir.sources import MemorySource, Source
from tensortap.pipeline.numerics.policy import Format, Numerics

_MAX_INLINE_BYTES = 1 << 30  # a weight may be stored twice, and protobuf ends at 2 GiB
_MIN_IR_VERSION = 4  # the first in which a weight need not be an input
_FLOAT_FORMATS = {form.dtype: form for form in FLOAT_FORMATS}


def data_file(model: Path) -> Path:
    return Path(f"{model}.data")


def check_writable_as_onnx(graph: Graph) -> None:
    if graph.grids:
        raise UserError(
            "The model is already quantized, and is not written again. Give its original."
        )
    for layer, node in graph.nodes():
        if node.domain == sequence.DOMAIN:
            raise UserError(
                f"The model cannot be written as ONNX, which has no sequence ops such as "
                f"{layer.op} (layer {layer.name!r}). --until TENSOR writes the part before it."
            )


def write_onnx(
    graph: Graph, numerics: Numerics, path: Path, defaults: Mapping[str, Source] | None = None
) -> set[str]:
    """Returns the operators left in their own type, since the opset has them in no other.

    `defaults` are for inputs that need not be fed.
    """
    check_writable_as_onnx(graph)
    model, inputs = onnx.ModelProto(), {given.name for given in graph.inputs}
    model.CopyFrom(graph.header.model)
    is_large = sum(weight.type.nbytes for weight in graph.weights.values()) > _MAX_INLINE_BYTES
    data = data_file(path) if is_large or len(graph.header.files) > 1 else None
    writer = _Writer(graph, numerics, model, data)
    for name, source in (defaults or {}).items():
        model.graph.initializer.append(initializer(name, source, None, data))
    model.graph.node.extend(_Scope(writer).main())
    for info in [info for info in model.graph.input if info.name not in inputs]:
        model.graph.input.remove(info)
    for info in model.graph.output:
        info.type.tensor_type.elem_type = _code(writer.declared[info.name])
    model.ir_version = max(model.ir_version, _MIN_IR_VERSION)
    if writer.needed_opset > writer.opset:
        model = at_opset(model, writer.needed_opset)
    if not all(info.type.tensor_type.HasField("shape") for info in model.graph.output):
        # Those of a model that was cut. ONNX's checker wants their ranks.
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
        for info, found in zip(model.graph.output, inferred, strict=True):
            if not info.type.tensor_type.HasField("shape"):
                info.CopyFrom(found)
    path.write_bytes(model.SerializeToString())
    return writer.signatures.unsupported


class _Type(NamedTuple):
    """Of a tensor of the written model, whose values may lie on a `grid`."""

    dtype: DType
    grid: Grid | None = None

    @classmethod
    def of(cls, operand: Operand) -> "_Type":
        """That to which it is rounded."""
        _, dtype, form = operand
        return cls(form.dtype if form else dtype, form if isinstance(form, Grid) else None)

    @property
    def label(self) -> str:
        return (self.grid.zero_point if self.grid else self).dtype.name


class _Tensor(NamedTuple):
    name: str
    type: _Type

    def fits(self, wanted: _Type) -> bool:
        return wanted in (self.type, _Type(self.type.dtype))


class _Writer:
    """What all the model's graphs share. Weights go into the main one."""

    def __init__(
        self, graph: Graph, numerics: Numerics, model: onnx.ModelProto, data: Path | None
    ) -> None:
        self.opset = next((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), 0)
        self.needed_opset = opset_of_nodes(graph, self.opset)
        self.graph = graph = replace(graph, layers=tuple(map(self._standard, graph.layers)))
        self.signatures = Signatures(graph, numerics)
        self.declared = self.signatures.declared
        self.tensors = {
            given.name: _Tensor(given.name, _Type(given.dtype)) for given in graph.inputs
        }
        self.layers, inside = defaultdict[Body | None, list[Layer]](list), scopes(graph)
        for layer in graph.layers:
            self.layers[inside.get(layer)].append(layer)
        # ONNX Runtime fuses a quantized Conv into the Add that reads it, and loses it as an output.
        sums = (layer for layer in graph.layers if numerics.integer and layer.nodes[0].op == "Add")
        self.copied = {name for layer in sums for name in layer.inputs}
        self._model, self._data, self._saturate = model, data, numerics.saturate
        self.fresh = Names(graph).fresh
        self._weights = defaultdict[str, dict[_Type, str]](dict)
        self._parameters: dict[Grid, list[str]] = {}

    def weight(self, name: str, kind: _Type) -> str:
        """One that layers of several formats share is stored in each. The first has its name."""
        stored, source = self._weights[name], self.graph.weights[name]
        if kind not in stored:
            form: Format | None = kind.grid
            if form is None and kind.dtype != source.type.dtype:
                form = _FLOAT_FORMATS[kind.dtype]._replace(saturate=self._saturate)
            stored[kind] = self.fresh(f"{name}_{kind.label}") if stored else name
            self._store(stored[kind], source, form)
        return stored[kind]

    def parameters(self, name: str, grid: Grid) -> list[str]:
        """The names of a grid's scale and zero point."""
        self.needed_opset = max(self.needed_opset, opset_of(grid))
        if grid not in self._parameters:
            scale, zero = self._parameters[grid] = [
                self.fresh(f"{name}_{x}") for x in ("scale", "zero")
            ]
            self._store(scale, MemorySource(grid.scale.astype(FLOAT32)))
            self._store(zero, MemorySource(grid.zero_point))
        return self._parameters[grid]

    def _standard(self, layer: Layer) -> Layer:
        """A target's conversion changes no value."""
        if (node := layer.nodes[0]).domain != convert.DOMAIN:
            return layer
        return replace(layer, nodes=(Node("Identity", node.inputs, node.outputs, self.opset),))

    def _store(self, name: str, source: Source, form: Format | None = None) -> None:
        self._model.graph.initializer.append(initializer(name, source, form, self._data))


class _Scope:
    """One graph. `converted` has the conversions that it can see."""

    def __init__(self, writer: _Writer, outer: "_Scope | None" = None) -> None:
        self.writer, self.nodes = writer, list[onnx.NodeProto]()
        self.converted: ChainMap[tuple[str, _Type], _Tensor] = (
            outer.converted.new_child() if outer else ChainMap()
        )

    def main(self) -> list[onnx.NodeProto]:
        writer, outputs = self.writer, set(self.writer.graph.outputs)
        for name in sorted(outputs.intersection(writer.graph.weights)):
            writer.weight(name, _Type(writer.declared[name]))  # first, so that it has the name
        for layer in writer.layers[None]:
            self._add_layer(layer, outputs)
        return self.nodes

    def body(self, name: str, control: Node, body: Body) -> onnx.GraphProto:
        writer, inputs = self.writer, list[onnx.ValueInfoProto]()
        for layer in writer.layers[body]:
            if (node := layer.nodes[0]).domain == FLOW and node.op == ENTER:
                counters = len(node.attributes["leading"])  # which runtimes want as scalars
                for at, given in enumerate(node.outputs):
                    writer.tensors[given] = _Tensor(given, _Type(writer.declared[given]))
                    inputs.append(
                        _info(given, writer.declared[given], [] if at < counters else None)
                    )
            else:
                self._add_layer(layer, ())
        outputs = []
        for result in (control.inputs[at] for at in body.results):
            # A result must be written here, and may be a weight or come from outside.
            source = self._read(Operand(result, dtype := writer.declared[result]))
            outputs.append(_info(self._emit("Identity", [source], f"{result}_result"), dtype))
        return helper.make_graph(self.nodes, name, inputs, outputs)

    def _add_layer(self, layer: Layer, outputs: Collection[str]) -> None:
        for node in layer.nodes:
            name = (
                layer.name
                if node is layer.nodes[-1]
                else self.writer.fresh(f"{layer.name}/{node.op}")
            )
            if bodies := bodies_of(node):
                node = self._with_bodies(name, node, bodies)
                operands = [Operand(n, self.writer.declared[n]) for n in node.inputs + node.outputs]
            else:
                operands = self.writer.signatures.of(layer, node)
            self._add_node(name, node, operands, outputs)

    def _with_bodies(self, name: str, node: Node, bodies: Sequence[Body]) -> Node:
        attributes = {key: value for key, value in node.attributes.items() if key != "bodies"}
        for key, body in zip(BODY_NAMES[node.op], bodies, strict=True):
            attributes[key] = _Scope(self.writer, self).body(f"{name}/{key}", node, body)
        inputs = node.inputs[: bodies[0].results.start]
        return replace(node, inputs=inputs, attributes=attributes, domain="")

    def _add_node(
        self, name: str, node: Node, operands: Sequence[Operand], outputs: Collection[str]
    ) -> None:
        reads, writes = operands[: len(node.inputs)], operands[len(node.inputs) :]
        if node.op in ("Shape", "Size") and (given := self.writer.tensors.get(node.inputs[0])):
            reads = [Operand(node.inputs[0], given.type.dtype)]  # any type will do
        if node.op == "Cast":
            node = replace(node, attributes={**node.attributes, "to": _code(writes[0].dtype)})
        proto = to_proto(replace(node, inputs=tuple(map(self._read, reads))), schema_of(node))
        proto.name = name
        self.nodes.append(proto)
        for at, write in enumerate(writes):
            if write.name:
                proto.output[at] = self._write(write, write.name in outputs)

    def _write(self, operand: Operand, is_output: bool) -> str:
        """The name that the node writes. The last tensor on the way from it has the model's."""
        name, computed, stored = operand.name, _Type(operand.dtype), _Type.of(operand)
        final = _Type(self.writer.declared[name] if is_output else stored.dtype)
        is_copied = is_output and name in self.writer.copied and stored == computed == final
        is_direct = stored == computed == final and not is_copied
        written = name if is_direct else self.writer.fresh(f"{name}_{computed.label}")
        last = name if final.dtype == stored.dtype else ""
        self.writer.tensors[name] = self._as(_Tensor(written, computed), stored, last)
        self._as(self.writer.tensors[name], final, name)
        if is_copied:
            self._emit("Identity", [written], name, name)
        return written

    def _read(self, operand: Operand) -> str:
        """The name of a tensor as a node takes it, with the conversions that this needs."""
        name, rounded = operand.name, _Type.of(operand)
        if name in self.writer.graph.weights:
            tensor = _Tensor(self.writer.weight(name, rounded), rounded)
            if (grid := rounded.grid) and not grid.as_floats:
                if (tensor.name, rounded) not in self.converted:
                    self.converted[tensor.name, rounded] = self._dequantized(tensor.name, grid)
                tensor = self.converted[tensor.name, rounded]
        elif name:
            tensor = self._as(self.writer.tensors[name], rounded)
        return name and self._as(tensor, _Type(operand.dtype)).name

    def _as(self, tensor: _Tensor, wanted: _Type, name: str = "") -> _Tensor:
        if tensor.fits(wanted):
            return tensor
        if (key := (tensor.name, wanted)) not in self.converted:
            stem, grid = f"{tensor.name}_{wanted.label}", wanted.grid
            if grid:
                source = self._as(tensor, _Type(FLOAT32)).name
                given = [source, *self.writer.parameters(tensor.name, grid)]
                codes = self._emit("QuantizeLinear", given, stem, **_placement(grid))
                self.converted[key] = self._dequantized(codes, grid, name)
            else:
                cast = self._emit("Cast", [tensor.name], stem, name, to=_code(wanted.dtype))
                self.converted[key] = _Tensor(cast, wanted)
        return self.converted[key]

    def _dequantized(self, codes: str, grid: Grid, name: str = "") -> _Tensor:
        given, stem = [codes, *self.writer.parameters(codes, grid)], f"{codes}_{FLOAT32.name}"
        output = self._emit("DequantizeLinear", given, stem, name, **_placement(grid))
        return _Tensor(output, _Type(FLOAT32, grid))

    def _emit(
        self, op: str, inputs: list[str], stem: str, output: str = "", /, **attributes: int
    ) -> str:
        output = output or self.writer.fresh(stem)
        name = self.writer.fresh(f"{output}/{op}")
        self.nodes.append(
            helper.make_node(op, inputs, [output], name, None, None, None, **attributes)
        )
        return output


def _placement(grid: Grid) -> dict[str, int]:
    blocks = {"block_size": grid.block_size} if grid.block_size else {}
    return {"axis": grid.axis, **blocks} if grid.scale.ndim else {}


def _code(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _info(name: str, dtype: DType, shape: list[int] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _code(dtype), shape)
