"""The ONNX frontend. Each node becomes a layer, and each Constant a weight."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.onnx_weights import WeightLocator, dtype_of, in_memory
from tensortap.pipeline.graph import Graph, Input, Layer, Node, layer_names
from tensortap.pipeline.onnx_nodes import attribute_value
from tensortap.pipeline.sources import FileStamp, MemorySource, Source

OLDEST_OPSET = 7
_LARGEST_FILE = 2**31 - 1  # protobuf's own limit

ToSource = Callable[[onnx.TensorProto], Source]


def load_onnx(path: Path) -> Graph:
    file = FileStamp.of(path)
    if file.size == 0:
        raise UserError(f"{path} is empty. Export or download the model again.")
    if file.size > _LARGEST_FILE:
        raise UserError(f"{path} is over 2 GB, which no ONNX file is. Give the model's .onnx file.")
    content = path.read_bytes()
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):
        raise UserError(
            f"{path} is not an ONNX model, or is truncated ({file.size:,} bytes). "
            "Export or download it again."
        )
    try:
        return from_proto(model, WeightLocator(file, content).locate)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def from_proto(model: onnx.ModelProto, to_source: ToSource = in_memory) -> Graph:
    opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opsets.get("", newest) <= newest:
        raise UserError(
            f"The model has opset {opsets['']}; tensortap runs {OLDEST_OPSET} to {newest}. "
            "Convert it with onnx.version_converter."
        )
    weights, protos = {}, []
    for proto in model.graph.node:
        if not any(proto.output):
            raise UserError(f"Node {proto.name!r} ({proto.op_type}) has no output.")
        if proto.op_type == "Constant" and not _domain(proto.domain):
            weights[proto.output[0]] = _constant(proto, to_source)
        else:
            protos.append(proto)
    weights |= {tensor.name: to_source(tensor) for tensor in model.graph.initializer}
    names = layer_names([(proto.name, next(filter(None, proto.output))) for proto in protos])
    return Graph(
        inputs=tuple(_input(info) for info in model.graph.input if info.name not in weights),
        outputs=tuple(info.name for info in model.graph.output),
        layers=tuple(
            _layer(name, proto, opsets) for name, proto in zip(names, protos, strict=True)
        ),
        weights=weights,
    )


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _layer(name: str, proto: onnx.NodeProto, opsets: dict[str, int]) -> Layer:
    if any(attribute.HasField("g") for attribute in proto.attribute):
        raise UserError(f"Layer {name!r} is {proto.op_type!r}; control flow is not supported.")
    domain, outputs = _domain(proto.domain), list(proto.output)
    while not outputs[-1]:
        outputs.pop()
    attributes = {attribute.name: attribute_value(attribute) for attribute in proto.attribute}
    opset = opsets.get(domain, 1)
    node = Node(proto.op_type, tuple(proto.input), tuple(outputs), opset, attributes, domain)
    return Layer(name, proto.op_type, (node,), tuple(filter(None, outputs)))


def _constant(proto: onnx.NodeProto, to_source: ToSource) -> Source:
    for attribute in proto.attribute:
        if attribute.name == "value":
            return to_source(attribute.t)
        if attribute.name.startswith(("value_float", "value_int")):
            dtype = np.float32 if "float" in attribute.name else np.int64
            return MemorySource(np.array(attribute_value(attribute), dtype))
    raise UserError(f"The constant {proto.output[0]!r} is not a dense tensor of numbers.")


def _input(info: onnx.ValueInfoProto) -> Input:
    tensor = info.type.tensor_type
    dims = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Input(info.name, dtype_of(tensor.elem_type, info.name), dims)


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    """Exporters also write an open dimension as -1, or as a "?" that names nothing."""
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return None if dim.dim_param in ("", "?", "-1", "None") else str(dim.dim_param)
