"""Vision operators that treat each value alone."""

import math
from typing import Literal

import numpy as np

from tensortap.ops.buffers import contiguous
from tensortap.ops.kernels.elementwise import apply
from tensortap.ops.tensors import FLOAT32, Array, DType

Comparison = Literal["eq", "ne", "lt", "gt", "le", "ge"]
TypeName = Literal[
    "float",
    "float16",
    "double",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "bool",
]

_COMPARISONS: dict[Comparison, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "gt": np.greater,
    "le": np.less_equal,
    "ge": np.greater_equal,
}


def named_type(name: str) -> DType:
    """The SDK names types as C does, so its "float" has 32 bits."""
    return FLOAT32 if name == "float" else np.dtype(name)


def saturated(values: Array, dtype: DType) -> Array:
    """Converted to `dtype`. Integers truncate and stop at their limits, and NaN becomes 0."""
    if dtype.kind not in "iu" or np.can_cast(values.dtype, dtype):
        return contiguous(values, dtype)
    limits = np.iinfo(dtype)
    # Compared, not clipped: a float cannot hold the largest 32-bit or 64-bit integer.
    values = real(values) if values.itemsize < FLOAT32.itemsize else values
    above, inside = values >= limits.max, (values > limits.min) & (values < limits.max)
    out = np.where(inside, values, 0).astype(dtype)
    out[above], out[values <= limits.min] = limits.max, limits.min
    return out


def real(x: Array) -> Array:
    return contiguous(x, FLOAT32)


def in_own_type(ufunc: np.ufunc, *inputs: Array) -> Array:
    return apply(ufunc, *inputs)


def of_reals(ufunc: np.ufunc, *inputs: Array) -> Array:
    return _stored_like(apply(ufunc, *map(real, inputs)), *inputs)


def absolute_difference(a: Array, b: Array) -> Array:
    return _stored_like(np.abs(real(a) - real(b)), a)


def multiply(a: Array, b: Array, *, scale: float = 1.0) -> Array:
    return _stored_like(real(a) * real(b) * scale, a, b)


def divide(a: Array, b: Array, *, scale: float = 1.0) -> Array:
    return _stored_like(real(a) * scale / real(b), a, b)


def add_weighted(
    a: Array, b: Array, *, alpha: float = 1.0, beta: float = 1.0, gamma: float = 0.0
) -> Array:
    return _stored_like(real(a) * alpha + real(b) * beta + gamma, a)


def scale_add(a: Array, b: Array, *, scale: float = 1.0) -> Array:
    return _stored_like(real(a) * scale + real(b), a)


def rescale(x: Array, *, scale: float = 1.0, bias: float = 0.0) -> Array:
    return _stored_like(real(x) * scale + bias, x)


def threshold_binary(x: Array, *, thresh: float, maxVal: float = 255.0) -> Array:
    return _marked(real(x) > thresh, maxVal, x.dtype)


def compare(a: Array, b: Array, *, operation: Comparison) -> Array:
    return _marked(_COMPARISONS[operation](a, b), 255, a.dtype)


def clip(x: Array, *, min: float = -math.inf, max: float = math.inf) -> Array:
    low, high = saturated(np.array([min, max], FLOAT32), x.dtype)
    return np.asarray(np.clip(x, low, high))


def convert_to(x: Array, *, dtype: TypeName) -> Array:
    return saturated(x, named_type(dtype))


def _marked(mask: Array, value: float, dtype: DType) -> Array:
    marked, unmarked = saturated(np.array([value, 0], FLOAT32), dtype)
    return np.asarray(np.where(mask, marked, unmarked))


def _stored_like(values: Array, *inputs: Array) -> Array:
    """In the wider of the inputs' types. `values` is a fresh array, and is overwritten."""
    dtype = np.result_type(*inputs)
    if dtype == np.uint8:  # as `saturated` does, in a fraction of its time
        np.fmin(np.fmax(values, 0, out=values), 255, out=values)
    return contiguous(values, dtype)
