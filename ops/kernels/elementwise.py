"""Arithmetic, comparison and logic, with NumPy's broadcasting."""

import functools

import numpy as np

from tensortap.ops.buffers import copy
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import elementwise
from tensortap.ops.pointwise.formulas import OPCODES, output_for
from tensortap.ops.tensors import Array, DType

_UNARY = {
    "Abs": np.abs,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Log": np.log,
    "Log1p": np.log1p,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
_FOLDED = {
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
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
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}


def apply(ufunc: np.ufunc, *inputs: Array, dtype: DType | None = None) -> Array:
    """Call a ufunc into recycled memory. The result has the first input's type by default."""
    out = output_for(*inputs, dtype=dtype)
    ufunc(*inputs, out=out, casting="unsafe")
    return out


def _unary(ufunc: np.ufunc, x: Array) -> Array:
    return apply(ufunc, x)


def _fold(ufunc: np.ufunc, *inputs: Array) -> Array:
    return functools.reduce(functools.partial(apply, ufunc), inputs)


def _compare(ufunc: np.ufunc, *inputs: Array) -> Array:
    return apply(ufunc, *inputs, dtype=np.dtype(np.bool))


for _kernel, _table in ((_unary, _UNARY), (_fold, _FOLDED), (_compare, _COMPARISONS)):
    for _name, _ufunc in _table.items():
        op(_name, blocks=elementwise, pointwise=_ufunc in OPCODES)(
            functools.partial(_kernel, _ufunc)
        )


@op("Div", blocks=elementwise, pointwise=True)
def divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return apply(np.divide, a, b)
    return apply(np.floor_divide, a - np.fmod(a, b), b)  # integers truncate towards zero


@op("Pow", blocks=elementwise, pointwise=True)
def power(x: Array, exponent: Array) -> Array:
    if exponent.size == 1 and exponent.item() == 2:
        return apply(np.square, x.reshape(np.broadcast_shapes(x.shape, exponent.shape)))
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


@op("Mean", blocks=elementwise)
def mean(*inputs: Array) -> Array:
    return apply(np.divide, _fold(np.add, *inputs), np.array(len(inputs), inputs[0].dtype))


@op("Mod", blocks=elementwise)
def modulo(a: Array, b: Array, *, fmod: int = 0) -> Array:
    return apply(np.fmod if fmod else np.mod, a, b)


@op("BitShift", blocks=elementwise)
def bit_shift(x: Array, amount: Array, *, direction: str) -> Array:
    return apply(np.left_shift if direction == "LEFT" else np.right_shift, x, amount)


@op("IsInf", blocks=elementwise)
def is_infinite(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return np.asarray(np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive)))
