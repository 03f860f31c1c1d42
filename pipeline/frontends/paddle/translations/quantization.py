"""PaddleSlim's ops. Each is arithmetic in float, and a grid that goes into the run's numerics.

Paddle's scale is the largest magnitude, and its codes are floats.
"""

import numpy as np

from tensortap.ops.formats.grids import Grid
from tensortap.ops.tensors import Array
from tensortap.pipeline.frontends.paddle.builder import Builder, Result, translates

_STORED = ("moving_average_abs_max", "range_abs_max")


def _codes(op: Builder) -> np.dtype[np.generic]:
    return np.dtype(op.choice("bit_length", {"8": np.int8, "16": np.int16}, "8"))


def _by_channel(op: Builder, values: Array, axis: int) -> str:
    shape = (-1, *(1,) * (op.rank() - 1 - axis)) if values.size > 1 else ()
    return op.constant(values.reshape(shape), np.float32)


def _steps(op: Builder, peaks: Array) -> Array:
    return np.asarray(np.maximum(peaks, 1e-30) / np.iinfo(_codes(op).name).max, np.float32)


def _peaks(op: Builder) -> tuple[Array, int]:
    """Those that were learnt, or else those of the weight that it rounds; and their axis."""
    axis = op.integer("quant_axis", default=0)
    if op.kind.endswith(_STORED):
        return op.stored_value("InScale").reshape(()), axis
    others = tuple(at for at in range(op.rank()) if at != axis or "channel" not in op.kind)
    return np.asarray(np.abs(op.stored_value("X")).max(others)), axis


@translates(
    "fake_quantize_dequantize_moving_average_abs_max",
    "fake_quantize_dequantize_abs_max",
    "fake_channel_wise_quantize_dequantize_abs_max",
)
def _round_trip(op: Builder) -> Result:
    peaks, axis = _peaks(op)
    op.keep_lod()
    op.output_grid = Grid(_steps(op, peaks), np.zeros(peaks.shape, _codes(op)), axis, narrow=True)
    return {"Out": op.input()}


@translates(
    *(f"fake_quantize_{kind}" for kind in (*_STORED, "abs_max")),
    "fake_channel_wise_quantize_abs_max",
)
def _fake_quantize(op: Builder) -> Result:
    peaks, axis = _peaks(op)
    codes = _to_codes(op, peaks, axis, narrow=True)
    return {"Out": codes} | (
        {} if op.kind.endswith(_STORED) else {"OutScale": op.constant(peaks.ravel())}
    )


def _to_codes(op: Builder, peaks: Array, axis: int, narrow: bool) -> str:
    op.keep_lod()
    op.output_grid = Grid(np.ones((), np.float32), np.zeros((), _codes(op)), narrow=narrow)
    return op.emit("Div", op.input(), _by_channel(op, _steps(op, peaks), axis))


@translates("quantize_linear", "dequantize_linear")
def _linear(op: Builder) -> Result:
    peaks, axis = op.stored_value("Scale"), op.integer("quant_axis", default=0)
    if op.optional("ZeroPoint") and op.stored_value("ZeroPoint").any():
        raise ValueError("its zero point is not 0")
    op.keep_lod()
    if op.flag("only_observer"):
        return op.input()
    if op.kind == "quantize_linear":
        return _to_codes(op, peaks, axis, narrow=op.integer("round_type", default=0) == 1)
    return op.emit("Mul", _as_floats(op), _by_channel(op, _steps(op, peaks), axis))


def _as_floats(op: Builder) -> str:
    return op.input() if op.dtype() == np.float32 else op.cast(op.input(), np.float32)


@translates("fake_dequantize_max_abs")
def _dequantize(op: Builder) -> str:
    op.keep_lod()
    step = op.emit("Div", op.input("Scale"), op.constant(op.number("max_range"), np.float32))
    return op.emit("Mul", _as_floats(op), step)


@translates("fake_channel_wise_dequantize_max_abs")
def _dequantize_channels(op: Builder) -> str:
    """Of a weight, or of a product's result with the scale of its input as well."""
    channels, *others = op.inputs("Scales")
    axis = (
        op.integer("x_num_col_dims", default=1) if others else op.integer("quant_axis", default=0)
    )
    levels = np.prod([2 ** (bits - 1) - 1 for bits in op.integers("quant_bits")[: 1 + len(others)]])
    steps = op.emit(
        "Div",
        op.reshaped(channels, [-1, *[1] * (op.rank() - 1 - axis)]),
        op.constant(levels, np.float32),
    )
    op.keep_lod()
    return op.emit("Mul", _as_floats(op), op.emit("Mul", steps, others[0]) if others else steps)


@translates("moving_average_abs_max_scale")
def _observe(op: Builder) -> Result:
    op.keep_lod()
    return {"Out": op.input()}
