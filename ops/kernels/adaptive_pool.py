"""Pooling to a given output size, with windows that may overlap and differ in length."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tensortap.ops.registry import op
from tensortap.ops.rules import per_plane
from tensortap.ops.tensors import Array, DType, TensorType

DOMAIN = "tensortap.pool"


def _types(x: TensorType | DType, *, output_shape: Sequence[int]) -> tuple[TensorType | DType]:
    if not isinstance(x, TensorType):
        return (x,)
    if x.ndim != len(output_shape) + 2 or min(*output_shape, *x.shape[2:]) < 1:
        raise ValueError(f"it cannot be pooled to the size {list(output_shape)}")
    return (TensorType((*x.shape[:2], *output_shape), x.dtype),)


def _pool(reduce: Callable[..., Array], x: Array, *, output_shape: Sequence[int]) -> Array:
    for axis, count in enumerate(output_shape, start=2):
        length, outer = x.shape[axis], (slice(None),) * axis
        windows = (slice(i * length // count, -(-(i + 1) * length // count)) for i in range(count))
        x = np.stack([reduce(x[(*outer, window)], axis) for window in windows], axis)
    return x


for _name, _reduce in (("AdaptiveAveragePool", np.mean), ("AdaptiveMaxPool", np.max)):
    op(_name, domain=DOMAIN, blocks=per_plane, types=_types)(functools.partial(_pool, _reduce))
