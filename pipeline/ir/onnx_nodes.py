"""Conversion between our nodes and ONNX's, and what ONNX's schemas say of a node."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensortap.pipeline.ir.graph import Node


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
