"""Conversion between our nodes and ONNX's, and what ONNX's schemas say of a node."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensortap.ops.tensors import Array
from tensortap.pipeline.ir.graph import Node

# The first opset whose rule gives the shapes that runtimes do, at earlier opsets too.
_CORRECTED_IN = {
    # Earlier rules keep a last window that starts in the padding.
    "AveragePool": 22,
    "LpPool": 22,
    "MaxPool": 22,
    # ONNX Runtime had these before ONNX did.
    "LayerNormalization": 17,
    "ThresholdedRelu": 10,
}


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return tuple(map(_plain, value)) if isinstance(value, list) else _plain(value)


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def schema_of(node: Node) -> onnx.defs.OpSchema | None:
    if not onnx.defs.has(node.op, node.opset, node.domain):
        return None
    return onnx.defs.get_schema(node.op, node.opset, node.domain)


def to_proto(node: Node, schema: onnx.defs.OpSchema | None) -> onnx.NodeProto:
    proto = helper.make_node(node.op, node.inputs, node.outputs, domain=node.domain)
    declared = schema.attributes if schema else {}
    for name, value in node.attributes.items():
        if isinstance(value, np.ndarray):
            value = numpy_helper.from_array(value)
        # The type of an empty list can come only from the schema.
        empty = isinstance(value, tuple) and not value and name in declared
        kind: Any = declared[name].type if empty else None
        proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return proto


def infer_outputs(
    node: Node, types: Mapping[str, onnx.TypeProto], values: Mapping[str, Array]
) -> dict[str, onnx.TypeProto]:
    """By ONNX's rule, from the type of each input and the values of some."""
    node = replace(node, opset=max(node.opset, _CORRECTED_IN.get(node.op, 0)))
    if (schema := schema_of(node)) is None:
        raise ValueError(f"ONNX has no such operator in opset {node.opset}")
    known = dict(values)
    if node.op == "Pad":  # its axes may be int32, which ONNX's rule cannot read
        known |= {n: known[n].astype(np.int64) for n in node.inputs[3:] if n in known}
    inferred = onnx.shape_inference.infer_node_outputs(
        schema,
        to_proto(node, schema),
        dict(types),
        {name: numpy_helper.from_array(value, name) for name, value in known.items()},
        opset_imports=[helper.make_opsetid(node.domain, node.opset)],
    )
    return {name: inferred.get(name, onnx.TypeProto()) for name in node.outputs if name}
