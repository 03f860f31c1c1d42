"""Arithmetic, comparison and logic, with NumPy's broadcasting."""

import functools

import numpy as np
import onnx

from tensortap.ops.buffers import contiguous, copy, empty
from tensortap.ops.registry import op
from tensortap.ops.rules import elementwise
from tensortap.ops.tensors import Array, DType

_UNARY = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Exp": np.exp,
    "Floor": np.floor,
    "Log": np.log,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
}
_FOLDED = {
    "Add": np.add,
    "And": np.logical_and,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Sub": np.subtract,
    "Sum": np.add,
    "Xor": np.logical_xor,
}
_COMPARISONS = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}


def apply(ufunc: np.ufunc, *inputs: Array, dtype: DType | None = None) -> Array:
    """Call a ufunc into recycled memory. The result has the first input's type by default."""
    out = empty(np.broadcast(*inputs).shape, inputs[0].dtype if dtype is None else dtype)
    ufunc(*inputs, out=out, casting="unsafe")
    return out


def _unary(ufunc: np.ufunc, x: Array) -> Array:
    return apply(ufunc, x)


def _fold(ufunc: np.ufunc, *inputs: Array) -> Array:
    return functools.reduce(functools.partial(apply, ufunc), inputs)


def _compare(ufunc: np.ufunc, a: Array, b: Array) -> Array:
    return apply(ufunc, a, b, dtype=np.dtype(np.bool))


for _kernel, _table in ((_unary, _UNARY), (_fold, _FOLDED), (_compare, _COMPARISONS)):
    for _name, _ufunc in _table.items():
        op(_name, blocks=elementwise)(functools.partial(_kernel, _ufunc))


@op("Div", blocks=elementwise)
def divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return apply(np.divide, a, b)
    return apply(np.floor_divide, a - np.fmod(a, b), b)  # integers truncate towards zero


@op("Pow", blocks=elementwise)
def power(x: Array, exponent: Array) -> Array:
    if exponent.size == 1 and exponent.item() == 2:
        return apply(np.square, x.reshape(np.broadcast(x, exponent).shape))
    if x.dtype.kind == "f":
        return apply(np.power, x, exponent.astype(x.dtype))
    if (exponent < 0).any():  # NumPy refuses negative powers of integers
        return apply(np.float_power, x, exponent)
    return apply(np.power, x, exponent)


@op("Where", blocks=elementwise)
def where(condition: Array, x: Array, y: Array) -> Array:
    out = copy(np.broadcast_to(y, np.broadcast(condition, x, y).shape))
    np.copyto(out, x, where=condition)
    return out


# Strings, and the formats narrower than 16 bits, have conversion rules of their own.
_PLAIN_TYPES = frozenset(
    getattr(onnx.TensorProto, name)
    for names in (
        ("BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"),
        (f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
    )
    for name in names
)


@op("Cast", since=6, blocks=elementwise, when=lambda given: given["to"] in _PLAIN_TYPES)
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return contiguous(x, onnx.helper.tensor_dtype_to_np_dtype(to))
