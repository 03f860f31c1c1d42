"""Functions of one value at a time, and softmax. All of them keep their input's LoD."""

import math
from collections.abc import Callable

from tensortap.pipeline.frontends.paddle.builder import Builder, translates

_SAME_IN_ONNX = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf"),
    *("Exp", "Floor", "Log", "Mish", "Reciprocal", "Relu", "Sigmoid", "Sign", "Sin", "Sinh"),
    *("Softsign", "Sqrt", "Tan", "Tanh"),
)
# The primitive, and for each of its attributes Paddle's name and default.
_PRIMITIVES: dict[str, tuple[str, dict[str, tuple[str, float]]]] = {
    **{name.lower(): (name, {}) for name in _SAME_IN_ONNX},
    "celu": ("Celu", {"alpha": ("alpha", 1.0)}),
    "elu": ("Elu", {"alpha": ("alpha", 1.0)}),
    "hard_shrink": ("Shrink", {"lambd": ("threshold", 0.5)}),
    "hard_sigmoid": ("HardSigmoid", {"alpha": ("slope", 0.2), "beta": ("offset", 0.5)}),
    "isinf_v2": ("IsInf", {}),
    "isnan_v2": ("IsNaN", {}),
    "leaky_relu": ("LeakyRelu", {"alpha": ("alpha", 0.02)}),
    "logical_not": ("Not", {}),
    "selu": ("Selu", {"alpha": ("alpha", 1.67326324), "gamma": ("scale", 1.05070099)}),
    "softshrink": ("Shrink", {"lambd": ("lambda", 0.5), "bias": ("lambda", 0.5)}),
}


@translates(*_PRIMITIVES)
def _primitive(op: Builder) -> str:
    op.keep_lod()
    name, attributes = _PRIMITIVES[op.kind]
    values = {key: op.number(own, default=default) for key, (own, default) in attributes.items()}
    return op.emit(name, op.input(), **values)


def _times(op: Builder, x: str, factor: float) -> str:
    return x if factor == 1 else op.emit("Mul", x, op.constant(factor))


def _plus(op: Builder, x: str, addend: float) -> str:
    return x if addend == 0 else op.emit("Add", x, op.constant(addend))


def _clip(op: Builder, x: str, low: float, high: float) -> str:
    return op.emit("Clip", x, op.constant(low), op.constant(high))


def _scale(op: Builder, x: str) -> str:
    bias, after = op.number("bias", default=0), op.flag("bias_after_scale", True)
    x = x if after else _plus(op, x, bias)
    if op.is_computed("scale", "ScaleTensor"):
        x = op.emit("Mul", x, op.scalar("scale", "ScaleTensor", dtype=op.dtype()))
    else:
        x = _times(op, x, op.number("scale", "ScaleTensor", default=1))
    return _plus(op, x, bias) if after else x


def _dropout(op: Builder, x: str) -> str:
    modes = {"downgrade_in_infer": True, "upscale_in_train": False}
    downgrades = op.choice("dropout_implementation", modes, "downgrade_in_infer")
    return _times(op, x, 1 - op.number("dropout_prob", default=0.5)) if downgrades else x


def _hard_swish(op: Builder, x: str) -> str:
    top, scale = op.number("threshold", default=6), op.number("scale", default=6)
    offset = op.number("offset", default=3)
    if (top, scale, offset) == (6, 6, 3):
        return op.emit("HardSwish", x)
    return _times(op, op.emit("Mul", x, _clip(op, _plus(op, x, offset), 0, top)), 1 / scale)


def _swish(op: Builder, x: str) -> str:
    return op.emit("Mul", x, op.emit("Sigmoid", _times(op, x, op.number("beta", default=1))))


def _softplus(op: Builder, x: str) -> str:
    beta = op.number("beta", default=1)
    scaled = _times(op, x, beta)
    linear = op.emit("Greater", scaled, op.constant(op.number("threshold", default=20)))
    return op.emit("Where", linear, x, _times(op, op.emit("Softplus", scaled), 1 / beta))


def _thresholded_relu(op: Builder, x: str) -> str:
    above = op.emit("Greater", x, op.constant(op.number("threshold", default=1)))
    return op.emit("Where", above, x, op.constant(op.number("value", default=0)))


def _stanh(op: Builder, x: str) -> str:
    inner = _times(op, x, op.number("scale_a", default=0.67))
    return _times(op, op.emit("Tanh", inner), op.number("scale_b", default=1.7159))


def _round(op: Builder, x: str) -> str:
    """Halves go away from zero in Paddle 2, and to the even neighbour in Paddle 3."""
    if op.integer("decimals", default=0):
        raise ValueError("it rounds to decimal places")
    if op.kind == "round_to_even":
        return op.emit("Round", x)
    size = op.emit("Abs", x)
    whole = op.emit("Floor", size)
    up = op.emit("GreaterOrEqual", op.emit("Sub", size, whole), op.constant(0.5))
    return op.emit("Mul", op.emit("Sign", x), op.emit("Add", whole, op.cast(up, op.dtype())))


def _prelu(op: Builder, x: str) -> str:
    channel = [-1] if op.is_channels_last() else [-1, *[1] * (op.rank() - 2)]
    shapes = {"all": [], "channel": channel, "element": list(op.dims("Alpha"))}
    return op.emit("PRelu", x, op.reshaped(op.input("Alpha"), op.choice("mode", shapes, "all")))


def _clip_to_bounds(op: Builder, x: str) -> str:
    low = op.scalar("min", "Min", dtype=op.dtype())
    return op.emit("Clip", x, low, op.scalar("max", "Max", dtype=op.dtype()))


_FORMULAS: dict[str, Callable[[Builder, str], str]] = {
    "assign": lambda op, x: x,
    "brelu": lambda op, x: _clip(op, x, op.number("t_min"), op.number("t_max")),
    "cast": lambda op, x: op.cast(x, op.named_dtype("out_dtype")),
    "clip": _clip_to_bounds,
    "dropout": _dropout,
    "gelu": lambda op, x: op.emit(
        "Gelu", x, approximate="tanh" if op.flag("approximate") else "none"
    ),
    "hard_swish": _hard_swish,
    "increment": lambda op, x: _plus(op, x, op.number("step" if op.has("step") else "value")),
    "isfinite_v2": lambda op, x: op.emit("Less", op.emit("Abs", x), op.constant(math.inf)),
    "log10": lambda op, x: _times(op, op.emit("Log", x), 1 / math.log(10)),
    "log1p": lambda op, x: op.emit("Log", _plus(op, x, 1)),
    "log2": lambda op, x: _times(op, op.emit("Log", x), 1 / math.log(2)),
    "log_softmax": lambda op, x: op.emit("LogSoftmax", x, axis=op.integer("axis", default=-1)),
    "logsigmoid": lambda op, x: op.emit("Neg", op.emit("Softplus", op.emit("Neg", x))),
    "pow": lambda op, x: op.emit("Pow", x, op.scalar("factor", "FactorTensor", dtype=op.dtype())),
    "prelu": _prelu,
    "relu6": lambda op, x: _clip(op, x, 0, op.number("threshold", default=6)),
    "round": _round,
    "round_to_even": _round,
    "rsqrt": lambda op, x: op.emit("Reciprocal", op.emit("Sqrt", x)),
    "scale": _scale,
    "share_data": lambda op, x: x,
    "silu": _swish,
    "softmax": lambda op, x: op.emit("Softmax", x, axis=op.integer("axis", default=-1)),
    "softplus": _softplus,
    "square": lambda op, x: op.emit("Mul", x, x),
    "stanh": _stanh,
    "swish": _swish,
    "tanh_shrink": lambda op, x: op.emit("Sub", x, op.emit("Tanh", x)),
    "thresholded_relu": _thresholded_relu,
}


@translates(*_FORMULAS)
def _formula(op: Builder) -> str:
    op.keep_lod()
    return _FORMULAS[op.kind](op, op.input())
