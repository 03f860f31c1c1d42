"""Integer formats: a value is `(code - zero_point) * scale`, as in ONNX's QuantizeLinear."""

import hashlib
from dataclasses import dataclass, field
from typing import Self, cast

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import FLOAT32, Array, DType

_MIN_SCALE = 1e-15  # the product of two is a bias's scale, and must not underflow


@dataclass(frozen=True, slots=True)
class Grid:
    """The zero point's type is that of the codes, and so gives their bits and their sign.

    Scale and zero point have one shape: a scalar for the whole tensor, a vector along `axis` or,
    with `block_size`, the tensor's own shape with one entry for so many values along `axis`.

    The grid of one weight may have `chosen` codes, which need not be the nearest. With `as_floats`,
    a written model holds that weight's rounded values and not its codes. A `narrow` grid lacks the
    lowest code.
    """

    scale: Array = field(compare=False)
    zero_point: Array = field(compare=False)
    axis: int = 0
    block_size: int = 0
    chosen: Array | None = field(default=None, compare=False)
    as_floats: bool = False
    narrow: bool = False
    digest: bytes = field(init=False)  # equal grids share caches, on a worker too

    def __post_init__(self) -> None:
        digest = hashlib.sha256(f"{self.zero_point.dtype} {self.scale.shape}".encode())
        for values in (self.scale, self.zero_point, self.chosen):
            digest.update(b"" if values is None else values.tobytes())
        object.__setattr__(self, "digest", digest.digest())

    @classmethod
    def spanning(
        cls, low: ArrayLike, high: ArrayLike, codes: DType, axis: int = 0, block_size: int = 0
    ) -> Self:
        """With all the codes between `low` and `high`, and one of them for zero."""
        limits = ml_dtypes.iinfo(codes)
        low, high = np.minimum(low, 0, dtype=np.float64), np.maximum(high, 0, dtype=np.float64)
        scale = _usable((high - low) / (limits.max - limits.min))
        return cls(scale, np.asarray(np.rint(limits.min - low / scale), codes), axis, block_size)

    @classmethod
    def symmetric(cls, peak: ArrayLike, codes: DType, axis: int = 0) -> Self:
        scale = _usable(np.divide(peak, ml_dtypes.iinfo(codes).max, dtype=np.float64))
        return cls(scale, np.zeros(scale.shape, codes), axis)

    @property
    def dtype(self) -> DType:
        """Of the rounded values. The codes are held only in a written model."""
        return FLOAT32

    @property
    def limits(self) -> tuple[int, int]:
        limits = ml_dtypes.iinfo(self.zero_point.dtype)
        return limits.min + self.narrow, limits.max

    def codes(self, x: Array, block: Block) -> Array:
        """As float32, for the values `x` of a block."""
        if self.chosen is not None:
            return np.asarray(self.chosen[block.index], FLOAT32)
        (scale, zero_point), (low, high) = self.over(block), self.limits
        return (np.rint(x / scale) + zero_point).clip(float(low), float(high))

    def rounded(self, x: Array, block: Block) -> Array:
        scale, zero_point = self.over(block)
        return cast("Array", (self.codes(x, block) - zero_point) * scale)

    def round_in_place(self, x: Array, block: Block | None = None) -> Array:
        x[...] = self.rounded(x, block or Block.whole(x.shape))
        return x

    def over(self, block: Block) -> tuple[Array, Array]:
        """A block's part of the scale and the zero point, in a shape that broadcasts to it."""
        return self._over(self.scale, block), self._over(self.zero_point, block)

    def _over(self, parameter: Array, block: Block) -> Array:
        values, axis = np.asarray(parameter, FLOAT32), self.axis % max(len(block.spans), 1)
        if not values.ndim:
            return values
        places = np.arange(*block.spans[axis])
        if self.block_size:
            rows = values[block.along(axis, (0, values.shape[axis])).index]
            return rows.take(places // self.block_size, axis)
        return values[places].reshape(-1, *(1,) * (len(block.spans) - 1 - axis))


def _usable(scale: Array) -> Array:
    """Runtimes need a positive scale, even for a tensor of zeros."""
    return np.asarray(np.maximum(scale, _MIN_SCALE), FLOAT32)
