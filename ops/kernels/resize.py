"""Resize, by nearest neighbour or by a linear or cubic filter, one axis at a time."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from onnx import numpy_helper

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.conv.windows import Ints
from tensortap.ops.kernels.registry import Attributes, op
from tensortap.ops.kernels.rules import Needs, whole_axes
from tensortap.ops.tensors import FLOAT32, Array, Shape, TensorType, integers

_CROP = "tf_crop_and_resize"


class _Axis(NamedTuple):
    """`length` values become `size`. A crop takes them from `start` to `end`, as shares."""

    length: int
    size: int
    scale: np.float32
    start: float = 0.0
    end: float = 1.0

    @property
    def changes(self) -> bool:
        return self != _Axis(self.length, self.length, np.float32(1))


def _cropped(i: Array, axis: _Axis) -> Array:
    last = axis.length - 1
    if axis.size == 1:
        return i + (axis.start + axis.end) * last / 2
    return axis.start * last + i * (axis.end - axis.start) * last / (axis.size - 1)


def _half_pixel(i: Array, axis: _Axis) -> Array:
    return (i + 0.5) / axis.scale - 0.5


# Where each output index falls in the input.
# These are float32, as on devices: which neighbour is nearest can turn on the last bit.
_COORDINATES: dict[str, Callable[[Array, _Axis], Array]] = {
    "align_corners": lambda i, axis: i * (axis.length - 1) / max(axis.size - 1, 1),
    "asymmetric": lambda i, axis: i / axis.scale,
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda i, axis: (
        _half_pixel(i, axis) + axis.length / 2 * (1 - axis.size / (axis.scale * axis.length))
    ),
    "pytorch_half_pixel": lambda i, axis: _half_pixel(i, axis) * (axis.size > 1),
    "tf_half_pixel_for_nn": lambda i, axis: (i + 0.5) / axis.scale,
    _CROP: _cropped,
}
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
}


def _implemented(given: Attributes) -> bool:
    return (
        given.get("mode", "nearest") in ("nearest", "linear", "cubic")
        and given.get("coordinate_transformation_mode", "half_pixel") in _COORDINATES
        and given.get("nearest_mode", "floor") in _NEAREST
    )


def _changing_axes(
    shape: Shape,
    roi: Array | None,
    scales: Array | None,
    sizes: Array | None,
    axes: Ints = None,
    policy: str = "stretch",
) -> dict[int, _Axis]:
    chosen = normalize_axis_tuple(axes or range(len(shape)), len(shape))
    lengths = np.array([shape[axis] for axis in chosen], FLOAT32)
    if sizes is not None and sizes.size:
        scales = sizes.astype(FLOAT32) / np.maximum(lengths, 1)
        if policy != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            sizes = np.floor(scales * lengths + 0.5)
    elif scales is None or not scales.size:
        raise ValueError("it has neither scales nor sizes")
    else:
        scales = scales.astype(FLOAT32)
        sizes = scales * lengths
    crops = [(0.0, 1.0)] * len(chosen) if roi is None else roi.reshape(2, -1).T.tolist()
    fields = zip(chosen, integers(sizes.astype(int)), scales, crops, strict=True)
    resized = {at: _Axis(shape[at], size, scale, *crop) for at, size, scale, crop in fields}
    # Under a policy, each chosen axis has a say in the scale, even one that stays as it is.
    return {at: axis for at, axis in resized.items() if axis.changes or policy != "stretch"}


def _resize_blocks(
    block: Block,
    x: TensorType,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    axes: Ints = None,
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    **_: object,
) -> Needs | None:
    crop = roi if coordinate_transformation_mode == _CROP else None
    changing = _changing_axes(x.shape, crop, scales, sizes, axes, keep_aspect_ratio_policy)
    needs = whole_axes(block, x, *changing)
    if needs is None or sizes is None or not sizes.size or keep_aspect_ratio_policy != "stretch":
        return needs
    return *needs, None, None, np.take(block.shape, axes or range(x.ndim))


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
    axes: Ints = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:
    crop = roi if coordinate_transformation_mode == _CROP else None
    changing = _changing_axes(x.shape, crop, scales, sizes, axes, keep_aspect_ratio_policy)
    cubic = functools.partial(cubic_filter, a=cubic_coeff_a)
    weigh, radius = (cubic, 2) if mode == "cubic" else (linear_filter, 1)
    out, outside = x, []
    # The last axis goes first: it is gathered value by value, and the others a row at a time.
    for index, axis in sorted(changing.items(), reverse=True):
        at = _COORDINATES[coordinate_transformation_mode](np.arange(axis.size, dtype=FLOAT32), axis)
        if mode == "nearest":
            out = _take(out, _NEAREST[nearest_mode](at), index)
        else:
            shrink = min(float(axis.scale), 1.0) if antialias else 1.0
            reach = int(np.ceil(radius / shrink))
            taps = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
            weights = weigh(np.abs(taps - at) * shrink)
            if exclude_outside:
                weights *= (taps >= 0) & (taps < axis.length)
            out = _blend(out, taps, weights / weights.sum(axis=0), index)
        if crop is not None:
            outside.append((slice(None),) * index + ((at < 0) | (at > axis.length - 1),))
    for region in outside:
        out[region] = extrapolation_value
    return out if out.dtype == x.dtype else numpy_helper.saturate_cast(out, x.dtype)


def _upsample_blocks(block: Block, x: TensorType, scales: Array, **_: object) -> Needs | None:
    return _resize_blocks(block, x, None, scales)


@op("Resize", since=10, blocks=_upsample_blocks, settings=("scales",))
@op("Upsample", since=7, blocks=_upsample_blocks, settings=("scales",))
def upsample(x: Array, scales: Array, *, mode: str = "nearest") -> Array:
    """The operator before opset 11. As in ONNX Runtime, an axis that shrinks rounds up."""
    for rounding, chosen in (("ceil", scales < 1), ("floor", scales > 1)):
        x = resize(
            x,
            scales=np.where(chosen, scales, 1),
            coordinate_transformation_mode="asymmetric",
            mode=mode,
            nearest_mode=rounding,
        )
    return x


def linear_filter(distance: Array) -> Array:
    return np.asarray(np.maximum(1 - distance, 0))


def cubic_filter(distance: Array, a: float = -0.75) -> Array:
    """Keys' cubic convolution."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _take(x: Array, indices: Array, axis: int) -> Array:
    out = empty((*x.shape[:axis], indices.size, *x.shape[axis + 1 :]), x.dtype)
    return x.take(indices.astype(np.intp), axis, out=out, mode="clip")


def _blend(x: Array, taps: Array, weights: Array, axis: int) -> Array:
    """`taps` and `weights` have a row for each neighbour. Those past an edge read the edge."""
    x = x if x.dtype.kind == "f" else x.astype(FLOAT32)
    weights = weights.astype(x.dtype).reshape(*weights.shape, *(1,) * (x.ndim - axis - 1))
    out = _take(x, taps[0], axis)
    out *= weights[0]
    for indices, weight in zip(taps[1:], weights[1:], strict=True):
        term = _take(x, indices, axis)
        term *= weight
        out += term
    return out
