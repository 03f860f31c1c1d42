"""Brings a model to the form that the frontend reads: no local functions, and no ancient opset."""

import copy
import graphlib
from collections.abc import Iterable, Iterator

import onnx

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.onnx.layers import domain_of, subgraphs

MIN_OPSET = 7
MAX_NODES = 500_000

_UNOFFICIAL = ("Affine", "ImageScaler", "ParametricSoftplus", "ScaledTanh", "ThresholdedRelu")
_FAILURES = (
    RuntimeError,
    ValueError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
)
Call = tuple[str, str, str]


def normalised(model: onnx.ModelProto) -> onnx.ModelProto:
    if not all(isinstance(name, str) for name in _names(model)):
        raise UserError("A name in the model is not UTF-8 text. The file may be damaged.")
    if (count := _node_count(model)) > MAX_NODES:
        raise UserError(f"The model has {count:,} nodes; the limit is {MAX_NODES:,}.")
    newest = onnx.defs.onnx_opset_version()
    opset = next((x.version for x in model.opset_import if not domain_of(x.domain)), newest)
    if opset > newest:
        raise UserError(
            f"The model has opset {opset}, and onnx knows up to {newest}. Upgrade onnx."
        )
    try:
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model, convert_version=True)
        if opset < MIN_OPSET:
            model = _at_oldest_opset(model)
    except (*_FAILURES, onnx.version_converter.ConvertError) as error:
        raise UserError(
            f"The model cannot be converted: {error}\n"
            f"Export it at opset {MIN_OPSET} or newer, without local functions."
        ) from None
    return model


def _at_oldest_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """The converter stops at an operator that it has no schema for, so it is shown an Identity."""
    model = copy.deepcopy(model)
    hidden = {tuple(x.output): x.op_type for x in model.graph.node if x.op_type in _UNOFFICIAL}
    for proto in model.graph.node:
        proto.op_type = "Identity" if tuple(proto.output) in hidden else proto.op_type
    model = onnx.version_converter.convert_version(model, MIN_OPSET)
    for proto in model.graph.node:
        proto.op_type = hidden.get(tuple(proto.output), proto.op_type)
    return model


def _names(model: onnx.ModelProto) -> Iterator[object]:
    """Protobuf hands over a name that it cannot decode as bytes."""
    yield from (entry.domain for entry in model.opset_import)
    functions = (proto for function in model.functions for proto in function.node)
    nodes = list(nested([*model.graph.node, *functions]))
    for graph in (model.graph, *(graph for proto in nodes for graph in subgraphs(proto))):
        yield from (x.name for part in (graph.input, graph.output, graph.initializer) for x in part)
    for proto in nodes:
        yield from (proto.name, proto.op_type, proto.domain, *proto.input, *proto.output)
        yield from (attribute.name for attribute in proto.attribute)


def _node_count(model: onnx.ModelProto) -> int:
    """With functions expanded, which a small file can make any number."""
    calls = {(f.domain, f.name, f.overload): _calls(f.node) for f in model.functions}
    sizes: dict[Call, int] = {}
    try:
        for function in graphlib.TopologicalSorter(calls).static_order():
            sizes[function] = sum(sizes[c] for c in calls[function]) if function in calls else 1
    except graphlib.CycleError as cycle:
        raise UserError(f"The function {cycle.args[1][0][1]!r} calls itself.") from None
    return sum(sizes.get(call, 1) for call in _calls(model.graph.node))


def _calls(protos: Iterable[onnx.NodeProto]) -> list[Call]:
    return [(proto.domain, proto.op_type, proto.overload) for proto in nested(protos)]


def nested(protos: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for proto in protos:
        yield proto
        for graph in subgraphs(proto):
            yield from nested(graph.node)
