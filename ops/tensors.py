"""What is known of a tensor, and the form in which kernels hold one."""

import math
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT32: DType = np.dtype(np.float32)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
HALF_TYPES = frozenset({FLOAT16, BFLOAT16})


@dataclass(frozen=True, slots=True)
class TensorType:
    shape: Shape
    dtype: DType

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array.shape, array.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def compute_dtype(dtype: DType) -> DType:
    """Half precision is only ever storage: kernels compute in float32."""
    return FLOAT32 if dtype in HALF_TYPES else dtype


def integers(values: Array | int) -> tuple[int, ...]:
    """A setting such as a shape or a list of axes, as plain integers."""
    return tuple(np.ravel(values).tolist())
