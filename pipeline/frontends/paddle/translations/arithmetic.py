"""Ops of two tensors: elementwise arithmetic, comparisons and matrix products."""

from collections.abc import Callable

import numpy as np

from tensortap.pipeline.frontends.paddle.builder import Builder, translates

_PRIMITIVES = {
    "elementwise_add": "Add",
    "elementwise_div": "Div",
    "elementwise_max": "Max",
    "elementwise_min": "Min",
    "elementwise_mul": "Mul",
    "elementwise_pow": "Pow",
    "elementwise_sub": "Sub",
    "equal": "Equal",
    "greater_equal": "GreaterOrEqual",
    "greater_than": "Greater",
    "less_equal": "LessOrEqual",
    "less_than": "Less",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "Xor",
}


def _remainder(op: Builder, x: str, y: str) -> str:
    """It has the sign of the divisor, which ONNX offers only for integers."""
    if op.dtype().kind in "iu":
        return op.emit("Mod", x, y)
    rest = op.emit("Mod", x, y, fmod=1)
    opposed = op.emit("Less", op.emit("Mul", rest, op.emit("Sign", y)), op.constant(0))
    return op.emit("Where", opposed, op.emit("Add", rest, y), rest)


def _floor_divide(op: Builder, x: str, y: str) -> str:
    if op.dtype().kind in "iu":
        return op.emit("Div", op.emit("Sub", x, op.emit("Mod", x, y)), y)
    return op.emit("Floor", op.emit("Div", x, y))


_FORMULAS: dict[str, Callable[[Builder, str, str], str]] = {
    "elementwise_floordiv": _floor_divide,
    "elementwise_mod": _remainder,
    "not_equal": lambda op, x, y: op.emit("Not", op.emit("Equal", x, y)),
}


@translates(*_PRIMITIVES, *_FORMULAS)
def _elementwise(op: Builder) -> str:
    op.keep_lod()
    x, y = _aligned(op, "X", "Y"), _aligned(op, "Y", "X")
    if op.kind in _FORMULAS:
        return _FORMULAS[op.kind](op, x, y)
    return op.emit(_PRIMITIVES[op.kind], x, y)


def _aligned(op: Builder, slot: str, other: str) -> str:
    """The operand of lower rank starts at `axis` of the other, not at its end as in NumPy."""
    tensor, axis = op.input(slot), op.integer("axis", default=-1)
    if op.kind.startswith("logical") and op.dtype(slot) != np.bool:
        tensor = op.cast(tensor, np.bool)
    spare = op.rank(other) - op.rank(slot)
    if axis == -1 or spare <= 0:
        return tensor
    if abs(axis) > op.rank(other):
        raise ValueError(f"its axis {axis} lies outside {other}, which has {op.rank(other)}")
    trailing = spare - axis if axis >= 0 else -1 - axis
    if trailing < 0:  # Paddle drops trailing axes of length 1
        return op.emit("Squeeze", tensor, range(trailing, 0))
    if not trailing:
        return tensor
    if op.is_weight(tensor):
        return op.reshaped(tensor, [*op.dims(slot), *[1] * trailing])
    return op.emit("Unsqueeze", tensor, range(-trailing, 0))


@translates("bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor")
def _bitwise(op: Builder) -> str:
    name = op.kind.removeprefix("bitwise_").title()
    return op.emit(
        name if op.dtype() == np.bool else f"Bitwise{name}", op.input(), op.optional("Y")
    )


@translates("sum")
def _sum(op: Builder) -> str:
    op.keep_lod()
    total, *others = op.inputs()
    for other in others:
        total = op.emit("Add", total, other)
    return total


@translates("where")
def _where(op: Builder) -> str:
    op.keep_lod()
    return op.emit("Where", op.input("Condition"), op.input("X"), op.input("Y"))


@translates("matmul", "matmul_v2", "bmm")
def _matmul(op: Builder) -> str:
    def operand(slot: str) -> str:
        rank = op.rank(slot)
        if rank > 1 and (op.flag(f"transpose_{slot}") or op.flag(f"trans_{slot.lower()}")):
            return op.emit("Transpose", op.input(slot), perm=[*range(rank - 2), rank - 1, rank - 2])
        return op.input(slot)

    if not (op.flag("transpose_X") or op.flag("trans_x")):
        op.keep_lod()
    product = op.emit("MatMul", operand("X"), operand("Y"))
    if (alpha := op.number("alpha", default=1)) != 1:
        product = op.emit("Mul", product, op.constant(alpha))
    return op.as_declared(product, op.rank("X") + op.rank("Y") - 2)


@translates("mul")
def _mul(op: Builder) -> str:
    """Both operands are flattened into matrices, and the product gets their outer axes back."""
    op.keep_lod()
    kept, inner = op.integer("x_num_col_dims", default=1), op.integer("y_num_col_dims", default=1)
    y = op.input("Y") if op.rank("Y") == 2 else op.emit("Flatten", op.input("Y"), axis=inner)
    product = op.emit("MatMul", _with_one_inner_axis(op, "X", kept), y)
    columns = op.dims("Y")[inner:]
    return op.emit("Reshape", product, [*[0] * kept, *columns]) if len(columns) > 1 else product


@translates("fc")
def _fc(op: Builder) -> str:
    op.keep_lod("Input")
    x = op.input("Input")
    if op.value("op_type", default="") not in ("matmul", "matmul_v2"):  # what Paddle-Lite fused
        x = _with_one_inner_axis(op, "Input", op.integer("in_num_col_dims", default=1))
    out = op.emit("MatMul", x, op.input("W"))
    if bias := op.optional("Bias"):
        out = op.emit("Add", out, bias)
    return op.emit("Relu", out) if op.choice("activation_type", {"": False, "relu": True}) else out


def _with_one_inner_axis(op: Builder, slot: str, kept: int) -> str:
    if not 0 < kept < op.rank(slot):
        raise ValueError(f"it keeps {kept} of the {op.rank(slot)} axes of {slot}")
    x = op.input(slot)
    return x if kept == op.rank(slot) - 1 else op.emit("Reshape", x, [*[0] * kept, -1])


@translates("einsum")
def _einsum(op: Builder) -> str:
    return op.emit("Einsum", *op.inputs("Operands"), equation=str(op.value("equation")))
