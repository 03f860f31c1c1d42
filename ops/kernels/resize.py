"""Resize, by nearest neighbour or linear interpolation, one axis at a time."""

from collections.abc import Callable

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.registry import Attributes, op
from tensortap.ops.rules import Needs, leading
from tensortap.ops.tensors import FLOAT32, Array, TensorType, integers

# Where each output index falls in the input, from the indices, the scale and the input's length.
# These are float32, as on devices: which neighbour is nearest can turn on the last bit.
_COORDINATES: dict[str, Callable[[Array, np.float32, int], Array]] = {
    "align_corners": lambda i, scale, length: i * (length - 1) / max(i.size - 1, 1),
    "asymmetric": lambda i, scale, length: i / scale,
    "half_pixel": lambda i, scale, length: (i + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda i, scale, length: ((i + 0.5) / scale - 0.5) * (i.size > 1),
    "tf_half_pixel_for_nn": lambda i, scale, length: (i + 0.5) / scale,
}
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
}


def _implemented(given: Attributes) -> bool:
    return (
        given.get("mode", "nearest") in ("nearest", "linear")
        and given.get("coordinate_transformation_mode", "half_pixel") in _COORDINATES
        and given.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        and not given.get("antialias")
    )


def _resize_blocks(
    block: Block,
    x: TensorType,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    **_: object,
) -> Needs | None:
    scaled = (axis for axis, (scale, _) in enumerate(_targets(x, scales, sizes)) if scale != 1)
    first = next(scaled, x.ndim)
    if block.cuts_from(first):
        return None
    by_size = sizes is not None and sizes.size > 0
    return leading(block, x, first), None, None, np.array(block.shape) if by_size else None


@op(
    "Resize",
    since=11,
    blocks=_resize_blocks,
    settings=("roi", "scales", "sizes"),
    when=_implemented,
)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:
    out = x
    # The last axis goes first: it is gathered value by value, and the others a row at a time.
    for axis, (scale, size) in reversed(list(enumerate(_targets(x, scales, sizes)))):
        if scale == 1:
            continue
        locate = _COORDINATES[coordinate_transformation_mode]
        at = locate(np.arange(size, dtype=FLOAT32), scale, x.shape[axis])
        if mode == "nearest":
            out = _take(out, _NEAREST[nearest_mode](at), axis)
        else:
            out = _blend(out, at.clip(0, x.shape[axis] - 1), axis)
    return out.astype(x.dtype, copy=False)


def _targets(
    x: Array | TensorType, scales: Array | None, sizes: Array | None
) -> list[tuple[np.float32, int]]:
    """The scale and the output's length on each axis."""
    if sizes is not None and sizes.size:
        pairs = zip(integers(sizes), x.shape, strict=True)
        return [(np.float32(size / max(length, 1)), size) for size, length in pairs]
    if scales is None:
        raise ValueError("it has neither scales nor sizes")
    return [(scale, int(scale * length)) for scale, length in zip(scales, x.shape, strict=True)]


def _take(x: Array, indices: Array, axis: int) -> Array:
    out = empty((*x.shape[:axis], indices.size, *x.shape[axis + 1 :]), x.dtype)
    return x.take(indices.astype(np.intp), axis, out=out, mode="clip")


def _blend(x: Array, at: Array, axis: int) -> Array:
    x = x if x.dtype.kind == "f" else x.astype(FLOAT32)
    below = np.floor(at)
    share = (at - below).reshape(-1, *(1,) * (x.ndim - axis - 1))
    out, above = _take(x, below, axis), _take(x, below + 1, axis)
    out *= 1 - share
    above *= share
    out += above
    return out
