"""Expands the weights that `opt --quant_model` stores as integers, as a device does on loading."""

from collections.abc import Iterable, Mapping

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import FLOAT32, Array, TensorType
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.frontends.paddle.program import Op
from tensortap.pipeline.ir.sources import MemorySource, Recipe, Source, read_whole

_SCALES = "_quant_scale"
# The axis that has a scale for each position.
_CHANNEL_AXES = {
    **dict.fromkeys(("conv2d", "depthwise_conv2d"), 0),
    **dict.fromkeys(("fc", "lookup_table", "matmul", "matmul_v2", "mul"), 1),
}


def dequantized(ops: Iterable[Op], weights: Mapping[str, Source]) -> dict[str, Source]:
    expanded = dict(weights)
    for op in ops:
        for key, scales in op.attributes.items():
            if key.endswith(_SCALES) and (name := key.removesuffix(_SCALES)) in weights:
                expanded[name] = _recipe(op, name, weights[name], scales)
    return expanded


def _recipe(op: Op, name: str, codes: Source, scales: object) -> Recipe:
    shape, values = codes.type.shape, np.asarray(scales)
    axis = 0 if len(shape) == 1 else _CHANNEL_AXES.get(op.type)
    are_known = codes.type.dtype in (np.int8, np.int16) and values.dtype.kind == "f"
    if axis is None or not (shape and are_known and values.shape == (shape[axis],)):
        raise UserError(
            f"The weight {name!r} of a {op.type!r} op is quantized in a way that tensortap does "
            "not know. Make the file without --quant_model."
        )
    column = values.astype(FLOAT32).reshape(-1, *[1] * (len(shape) - 1 - axis))
    return Recipe(_scaled, (codes, MemorySource(column)), TensorType(shape, FLOAT32))


def _scaled(block: Block, codes: Source, scales: Source) -> Array:
    factors = np.broadcast_to(read_whole(scales), codes.type.shape)[block.index]
    return np.asarray(codes.read(block) * factors)
