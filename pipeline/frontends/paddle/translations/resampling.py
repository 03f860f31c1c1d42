"""Interpolation, padding, and the other ops that move an image's values about."""

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.frontends.paddle.builder import Builder, Operand, translates

_MODES = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}
_PAD_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "edge": "edge",
    "replicate": "edge",
    "circular": "wrap",
}


@translates(*(f"{name}_interp{version}" for name in _MODES for version in ("", "_v2")))
def _interpolate(op: Builder) -> str:
    x, mode = op.channels_first(), _MODES[op.kind.partition("_")[0]]
    scales, coordinates = _scales(op), _coordinates(op, mode)
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        if op.flag("align_corners") or scales is None or (np.log2(scales) % 1 != 0).any():
            return op.in_own_layout(_nearest(op, x, scales))
        attributes["nearest_mode"] = "floor"
    if scales is not None and _samples_by_scale(op, scales):
        target: tuple[Operand, ...] = (op.constant(scales, np.float32),)
    else:
        target = ("", _sizes(op, x, scales))
    out = op.emit("Resize", x, "", *target, axes=list(range(2, op.rank())), **attributes)
    return op.in_own_layout(out)


def _coordinates(op: Builder, mode: str) -> str:
    if op.flag("align_corners"):
        return "align_corners"
    if mode == "nearest" or (mode == "linear" and op.integer("align_mode", default=1) == 1):
        return "asymmetric"
    return "pytorch_half_pixel"


def _scales(op: Builder) -> Array | None:
    """None where the op gives a size."""
    if op.has("size", "SizeTensor", "OutSize"):
        return None
    given = np.asarray(op.value("scale", "Scale", default=0), np.float32)
    return np.broadcast_to(given, op.rank() - 2) if given.size and given.min() > 0 else None


def _samples_by_scale(op: Builder, scales: Array) -> bool:
    """The first version takes only the size from the scale, and samples by the sizes' ratio."""
    return op.kind.endswith("_v2") or bool((scales == np.floor(scales)).all())


def _lengths(op: Builder, x: str) -> str:
    return op.cast(op.emit("Shape", x, start=2), np.float32)


def _sizes(op: Builder, x: str, scales: Array | None) -> Operand:
    if scales is not None:
        return op.cast(op.emit("Mul", _lengths(op, x), op.constant(scales, np.float32)), np.int64)
    if op.has("size", "SizeTensor", "OutSize"):
        return op.index_list("size", "SizeTensor", "OutSize")
    return [op.integer(name) for name in ("out_d", "out_h", "out_w")[2 - op.rank() :]]


def _nearest(op: Builder, x: str, scales: Array | None) -> str:
    """Paddle multiplies by a rounded ratio where Resize divides, and so parts ties another way."""
    zero, half, one = (op.constant(value, np.float32) for value in (0, 0.5, 1))
    lengths, sizes = _lengths(op, x), op.cast(_sizes(op, x, scales), np.float32)
    if corners := op.flag("align_corners"):
        steps = op.emit("Max", op.emit("Sub", sizes, one), one)
        ratios = op.emit("Div", op.emit("Sub", lengths, one), steps)
    elif scales is not None and op.kind.endswith("_v2"):
        ratios = op.constant(1 / scales, np.float32)
    else:
        ratios = op.emit("Div", lengths, sizes)
    for axis in reversed(range(op.rank() - 2)):
        size, ratio = (op.emit("Gather", v, op.constant(axis, np.int64)) for v in (sizes, ratios))
        places = op.emit("Mul", op.emit("Range", zero, size, one), ratio)
        indices = op.cast(op.emit("Add", places, half) if corners else places, np.int64)
        x = op.emit("Gather", x, indices, axis=2 + axis)
    return x


@translates("pad")
def _pad(op: Builder) -> str:
    pairs = op.integers("paddings")
    value = op.scalar("pad_value", dtype=op.dtype(), default=0)
    return op.emit("Pad", op.input(), pairs[::2] + pairs[1::2], value)


@translates("pad2d", "pad3d")
def _pad_image(op: Builder) -> str:
    """pad2d lists its pairs from the first spatial axis on, and pad3d from the last."""
    count = op.rank() - 2
    pairs = range(count) if op.kind == "pad2d" else range(count - 1, -1, -1)
    zero = 2 * count
    starts = [2 * pair for pair in pairs]
    sides = (starts, [start + 1 for start in starts])
    outer = ([zero], [zero]) if op.is_channels_last() else ([zero, zero], [])
    order = [at for side in sides for at in (*outer[0], *side, *outer[1])]
    given = op.join(op.index_list("paddings", "Paddings"), [0])
    pads = op.emit("Gather", given, order) if isinstance(given, str) else [given[i] for i in order]
    value = op.constant(op.number("pad_value" if op.kind == "pad2d" else "value", default=0))
    return op.emit("Pad", op.input(), pads, value, mode=op.choice("mode", _PAD_MODES, "constant"))


@translates("pixel_shuffle")
def _pixel_shuffle(op: Builder) -> str:
    x, factor = op.channels_first(), op.integer("upscale_factor")
    return op.in_own_layout(op.emit("DepthToSpace", x, blocksize=factor, mode="CRD"))


@translates("shuffle_channel", "channel_shuffle")
def _shuffle_channels(op: Builder) -> str:
    x, groups = op.channels_first(), op.integer("group" if op.has("group") else "groups")
    grouped = op.emit("Reshape", x, op.join([0, groups, -1], op.emit("Shape", x, start=2)))
    swapped = op.emit("Transpose", grouped, perm=[0, 2, 1, 3, 4])
    return op.in_own_layout(op.emit("Reshape", swapped, op.emit("Shape", x)))


@translates("grid_sampler")
def _grid_sample(op: Builder) -> str:
    paddings = {name: name for name in ("zeros", "border", "reflection")}
    return op.emit(
        "GridSample",
        op.input(),
        op.input("Grid"),
        align_corners=int(op.flag("align_corners", True)),
        mode=op.choice("mode", _MODES, "bilinear"),
        padding_mode=op.choice("padding_mode", paddings, "zeros"),
    )
