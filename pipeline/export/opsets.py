"""Raises a written model to the opset that its Q/DQ pairs need."""

import onnx

from tensortap.ops.formats.grids import Grid
from tensortap.pipeline.errors import UserError


def opset_of(grid: Grid) -> int:
    is_recent = grid.block_size or grid.zero_point.dtype.name not in ("int8", "uint8", "int32")
    return 21 if is_recent else 13 if grid.scale.ndim else 10


def at_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        converted = onnx.version_converter.convert_version(model, opset)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise UserError(
            f"These integer formats need opset {opset}, and the model cannot be converted: "
            f"{error}\nExport it at opset {opset} or newer."
        ) from None
    # The converter fills in the shapes that it infers, with names of its own for open dimensions.
    del converted.graph.value_info[:], converted.graph.output[:]
    converted.graph.output.extend(model.graph.output)
    needed = onnx.helper.find_min_ir_version_for(converted.opset_import, ignore_unknown=True)
    converted.ir_version = max(converted.ir_version, needed)
    return converted
