"""Replaces each of ONNX Runtime's own operators with a layer of primitives."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import onnx
from onnx import helper

from tensortap.ops.catalog import find_kernel
from tensortap.pipeline.dispatch.binding import UNSUPPORTED_FORM
from tensortap.pipeline.dispatch.plugins import load_installed_plugins
from tensortap.pipeline.errors import KERNEL_ERRORS
from tensortap.pipeline.frontends.nodes import refusing_layer
from tensortap.pipeline.frontends.onnx.contrib import attention, fused, packed, quantized
from tensortap.pipeline.frontends.onnx.contrib.builder import DOMAIN, TRANSLATIONS, Builder
from tensortap.pipeline.frontends.onnx.layers import domain_of, subgraphs
from tensortap.pipeline.ir.graph import Graph, Layer, Node
from tensortap.pipeline.ir.onnx_nodes import infer_outputs
from tensortap.pipeline.ir.sources import Source, small_value

_FAMILIES = attention, fused, packed, quantized  # importing them fills the table
_REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, *KERNEL_ERRORS)


def translated(graph: Graph, model: onnx.ModelProto) -> Graph:
    """An operator that a plugin has registered is left to it."""
    load_installed_plugins()
    opset = next((x.version for x in model.opset_import if not domain_of(x.domain)), 0)
    weights, layers = dict(graph.weights), []
    types = {info.name: info.type for info in _declared(model.graph)}
    for layer in graph.layers:
        (node,) = layer.nodes
        _note_weights(node, weights, types)
        if (
            node.domain == DOMAIN
            and node.op in TRANSLATIONS
            and not find_kernel(DOMAIN, node.op, 1)
        ):
            layer = _layer(layer, Builder(node, opset, weights, types))
        for node in layer.nodes:
            _infer(node, weights, types)
        layers.append(layer)
    return replace(graph, layers=tuple(layers), weights=weights).pruned()


def _layer(layer: Layer, builder: Builder) -> Layer:
    (node,) = layer.nodes
    translation = TRANSLATIONS[node.op]
    with refusing_layer(layer.name, node.op):
        inspect.signature(translation).bind(builder, *node.inputs, **node.attributes)
        try:
            result = translation(builder, *node.inputs, **node.attributes)
        except NotImplementedError as form:
            return replace(layer, nodes=(replace(node, attributes={UNSUPPORTED_FORM: str(form)}),))
    written, names = {x for made in builder.nodes for x in made.outputs}, dict[str, str]()
    for made, name in zip(
        [result] if isinstance(result, str) else result, node.outputs, strict=False
    ):
        if made and name:
            names[
                made if made in written and made not in names else builder.emit("Identity", made)
            ] = name
    return replace(layer, nodes=tuple(builder.nodes), domain=DOMAIN).renamed(names)


def _declared(graph: onnx.GraphProto) -> Iterator[onnx.ValueInfoProto]:
    for inner in (inner for proto in graph.node for inner in subgraphs(proto)):
        yield from _declared(inner)
    yield from (*graph.value_info, *graph.output, *graph.input)


def _note_weights(
    node: Node, weights: Mapping[str, Source], types: dict[str, onnx.TypeProto]
) -> None:
    for name in filter(weights.__contains__, node.inputs):
        kind = weights[name].type
        types[name] = helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(kind.dtype), kind.shape
        )


def _infer(node: Node, weights: Mapping[str, Source], types: dict[str, onnx.TypeProto]) -> None:
    """As far as it goes. Whatever does not fit is reported once the model is planned."""
    _note_weights(node, weights, types)
    names = list(filter(None, node.inputs))
    integers = (x for x in names if x in weights and weights[x].type.dtype.name == "int64")
    values = {x: value for x in integers if (value := small_value(weights[x])) is not None}
    with suppress(*_REFUSALS):
        known = {name: types[name] for name in names}
        is_norm = node.op == "SimplifiedLayerNormalization"  # which has no rule in ONNX
        found = (
            {node.outputs[0]: known[names[0]]} if is_norm else infer_outputs(node, known, values)
        )
        for name, kind in found.items():
            if kind.tensor_type.HasField("shape") or name not in types:
                types[name] = kind
