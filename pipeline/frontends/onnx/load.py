"""The ONNX frontend. Each node becomes a layer, and each Constant a weight."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from tensortap.pipeline.errors import KERNEL_ERRORS, UserError
from tensortap.pipeline.frontends.onnx.layers import LayerReader, ToSource, domain_of
from tensortap.pipeline.frontends.onnx.rewrites import normalised
from tensortap.pipeline.frontends.onnx.weights import WeightLocator, dtype_of, in_memory
from tensortap.pipeline.ir.graph import Graph, Header, Input
from tensortap.pipeline.ir.sources import FileStamp

_MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit
_CONTENT = ("graph", "training_info", "node", "initializer", "sparse_initializer", "value_info")


def load_onnx(path: Path) -> Graph:
    file = FileStamp.of(path)
    if file.size == 0:
        raise UserError(f"{path} is empty. Export or download the model again.")
    if file.size > _MAX_FILE_BYTES:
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
        locator = WeightLocator(file, content, path.parent)
        graph = from_proto(model, locator.locate)
        files = frozenset({file.path, *locator.external})
        return replace(graph, header=graph.header._replace(files=files))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except KERNEL_ERRORS as error:  # from onnx, on a field that it cannot decode
        raise UserError(f"{path} is damaged: {error}") from error


def from_proto(model: onnx.ModelProto, to_source: ToSource = in_memory) -> Graph:
    model = normalised(model)
    reader = LayerReader({domain_of(x.domain): x.version for x in model.opset_import}, to_source)
    layers = reader.read(model.graph)
    # Before IR version 4 every weight had to be listed as an input, and none could be fed.
    listed = model.graph.input if model.ir_version >= 4 else ()
    graph = Graph(
        inputs=tuple(_input(info) for info in model.graph.input if info.name not in reader.weights),
        outputs=tuple(info.name for info in model.graph.output),
        layers=layers,
        weights=reader.weights,
        overridable=tuple(_input(info) for info in listed if info.name in reader.weights),
        header=Header(_emptied(model)),
    )
    if any(node.domain == "com.microsoft" for _, node in graph.nodes()):
        from tensortap.pipeline.frontends.onnx.contrib.translate import translated  # slow to import

        return translated(graph, model)
    return graph


def _emptied(model: onnx.ModelProto) -> onnx.ModelProto:
    def fields(message: Message) -> dict[str, Any]:
        return {key.name: value for key, value in message.ListFields() if key.name not in _CONTENT}

    return onnx.ModelProto(**fields(model), graph=onnx.GraphProto(**fields(model.graph)))


def _input(info: onnx.ValueInfoProto) -> Input:
    tensor = info.type.tensor_type
    dims = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Input(info.name, dtype_of(tensor.elem_type, info.name), dims)


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    """Exporters also write an open dimension as -1, or as a "?" that names nothing."""
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return None if dim.dim_param in ("", "?", "-1", "None") else str(dim.dim_param)
