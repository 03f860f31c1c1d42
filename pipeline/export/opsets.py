"""Raises a written model to the opset that its Q/DQ pairs need."""

import onnx

from tensortap.ops.formats.grids import Grid
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.onnx.layers import domain_of
from tensortap.pipeline.frontends.onnx.rewrites import nested
from tensortap.pipeline.ir.graph import Graph

_ASIDE = "tensortap.aside"


def opset_of(grid: Grid) -> int:
    is_recent = grid.block_size or grid.zero_point.dtype.name not in ("int8", "uint8", "int32")
    return 21 if is_recent else 13 if grid.scale.ndim else 10


def opset_of_nodes(graph: Graph, own: int) -> int:
    """A frontend's Q and DQ may be newer than the model. The converter leaves them as they are."""
    newer = [(layer, node) for layer, node in graph.nodes() if not node.domain and node.opset > own]
    for layer, node in newer:
        if node.op not in ("DequantizeLinear", "QuantizeLinear"):
            raise UserError(
                f"Layer {layer.name!r} ({layer.op}) can be written only at opset {node.opset} or "
                f"newer, and the model has {own}. Export it again."
            )
    return max((node.opset for _, node in newer), default=own)


def at_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    own = next(x.version for x in model.opset_import if not domain_of(x.domain))
    # The converter stops at an operator of ONNX's domain that it has no schema for.
    model.opset_import.add(domain=_ASIDE, version=1)
    for proto in nested(model.graph.node):
        if not (proto.domain or onnx.defs.has(proto.op_type, own)):
            proto.domain = _ASIDE
    try:
        converted = onnx.version_converter.convert_version(model, opset)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise UserError(
            f"These integer formats need opset {opset}, and the model cannot be converted: "
            f"{error}\nExport it at opset {opset} or newer."
        ) from None
    converted.opset_import.remove(onnx.helper.make_opsetid(_ASIDE, 1))
    for proto in nested(converted.graph.node):
        proto.domain = proto.domain.removeprefix(_ASIDE)
    # The converter fills in the shapes that it infers, with names of its own for open dimensions.
    del converted.graph.value_info[:], converted.graph.output[:]
    converted.graph.output.extend(model.graph.output)
    needed = onnx.helper.find_min_ir_version_for(converted.opset_import, ignore_unknown=True)
    converted.ir_version = max(converted.ir_version, needed)
    return converted
