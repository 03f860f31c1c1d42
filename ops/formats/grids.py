"""Integer formats: a value is `(code - zero_point) * scale`, as in ONNX's QuantizeLinear."""

from dataclasses import dataclass
from typing import cast

import ml_dtypes
import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import FLOAT32, Array, DType


@dataclass(frozen=True, slots=True, eq=False)
class Grid:
    """The zero point's type is that of the codes, and so gives their bits and their sign.

    Scale and zero point have one shape: a scalar for the whole tensor, a vector along `axis` or,
    with `block_size`, the tensor's own shape with one entry for so many values along `axis`.
    """

    scale: Array
    zero_point: Array
    axis: int = 0
    block_size: int = 0

    @property
    def dtype(self) -> DType:
        """Of the rounded values. The codes are held only in a written model."""
        return FLOAT32

    def codes(self, x: Array, block: Block) -> Array:
        """As float32, for the values `x` of a block."""
        limits = ml_dtypes.iinfo(self.zero_point.dtype)
        steps = np.rint(x / self._over(self.scale, block)) + self._over(self.zero_point, block)
        return steps.clip(float(limits.min), float(limits.max))

    def rounded(self, x: Array, block: Block) -> Array:
        steps = self.codes(x, block) - self._over(self.zero_point, block)
        return cast("Array", steps * self._over(self.scale, block))

    def round_in_place(self, x: Array, block: Block | None = None) -> Array:
        x[...] = self.rounded(x, block or Block.whole(x.shape))
        return x

    def _over(self, parameter: Array, block: Block) -> Array:
        """A block's part of the scale or zero point, in a shape that broadcasts to it."""
        values, axis = np.asarray(parameter, FLOAT32), self.axis % max(len(block.spans), 1)
        if not values.ndim:
            return values
        places = np.arange(*block.spans[axis])
        if self.block_size:
            rows = values[block.along(axis, (0, values.shape[axis])).index]
            return rows.take(places // self.block_size, axis)
        return values[places].reshape(-1, *(1,) * (len(block.spans) - 1 - axis))
