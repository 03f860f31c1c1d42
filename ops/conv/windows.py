"""The geometry of a window that slides over the spatial axes, for convolution and pooling."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensortap.ops.jit.runs import run_inside
from tensortap.ops.tensors import Array, Shape

Ints = Sequence[int] | None


class Axis(NamedTuple):
    """Tap `k` of position `p` lies at `p * stride + k * dilation - before` in the image."""

    length: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    positions: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def is_pointwise(self) -> bool:
        return self.taps == self.stride == 1 and not (self.before or self.after)


Window = tuple[Axis, ...]
UNIT_AXIS = Axis(length=1, taps=1, stride=1, dilation=1, before=0, after=0, positions=1)


def sliding(
    image: Shape,
    kernel: Sequence[int],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    ceil_mode: int = 0,
) -> Window:
    """The window of a convolution or pool over `image`. Its positions are the output."""
    window = []
    for axis in _axes(image, kernel, strides, dilations, None if auto_pad == "VALID" else pads):
        if auto_pad.startswith("SAME"):
            last = (axis.length - 1) // axis.stride * axis.stride
            axis = _share_padding(axis, max(0, last + axis.reach - axis.length), auto_pad)
        room = axis.before + axis.length + axis.after - axis.reach
        steps = -(-room // axis.stride) if ceil_mode else room // axis.stride
        if ceil_mode and steps * axis.stride >= axis.before + axis.length:
            steps -= 1  # a window may not start in the trailing padding
        if steps < 0:
            raise ValueError(f"the input's size {image} is smaller than the window {tuple(kernel)}")
        window.append(axis._replace(positions=steps + 1))
    return tuple(window)


def transposed(
    positions: Shape,
    kernel: Sequence[int],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    output_padding: Ints,
    output_shape: Ints,
) -> Window:
    """The window of a transposed convolution. Its positions are the input, its image the output."""
    window = []
    for index, axis in enumerate(_axes(positions, kernel, strides, dilations, pads)):
        full = (axis.length - 1) * axis.stride + axis.reach
        full += output_padding[index] if output_padding else 0
        if output_shape:
            length = output_shape[index - len(positions)]
            axis = _share_padding(axis, max(0, full - length), auto_pad)
        elif auto_pad.startswith("SAME"):
            length = min(full, axis.length * axis.stride)
            axis = _share_padding(axis, full - length, auto_pad)
        else:
            length = full - axis.before - axis.after
        window.append(axis._replace(length=length, positions=axis.length))
    return tuple(window)


def tap_slices(window: Window) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """For each tap: the positions at which it falls inside the image, and where it falls."""
    per_axis = []
    for axis in window:
        pairs = []
        for shift in range(-axis.before, axis.reach - axis.before, axis.dilation):
            first, stop = run_inside(shift, axis.stride, axis.positions, axis.length)
            if first < stop:
                start, end = (p * axis.stride + shift for p in (first, stop - 1))
                pairs.append((slice(first, stop), slice(start, end + 1, axis.stride)))
        per_axis.append(pairs)
    for tap in itertools.product(*per_axis):
        yield tuple(pair[0] for pair in tap), tuple(pair[1] for pair in tap)


def as_volume(window: Window) -> Window:
    """The same window on exactly three axes, with the idle ones first so that rows are long."""
    busy = tuple(axis for axis in window if axis != UNIT_AXIS)
    if len(busy) > 3:
        raise ValueError(f"a window over {len(busy)} axes is not supported; the limit is 3")
    return (UNIT_AXIS,) * (3 - len(busy)) + busy


@functools.lru_cache(256)
def pointwise(positions: int) -> Window:
    """The volume of a 1x1 convolution, with all its positions in one row."""
    return as_volume(sliding((positions,), (1,), None, None, None, "VALID"))


def as_table(volume: Window) -> Array:
    """A row of `Axis` fields for each axis, which is the form that compiled loops take."""
    return np.array(volume, np.int64)


def _axes(
    lengths: Shape, kernel: Sequence[int], strides: Ints, dilations: Ints, pads: Ints
) -> list[Axis]:
    rank = len(lengths)
    pads = pads or (0,) * 2 * rank
    columns = (lengths, kernel, strides or (1,) * rank, dilations or (1,) * rank)
    if min((*columns[1], *columns[2], *columns[3]), default=1) < 1:
        raise ValueError("kernel sizes, strides and dilations must be positive")
    fields = zip(*columns, pads[:rank], pads[rank:], (0,) * rank, strict=True)
    return [Axis(*axis) for axis in fields]


def _share_padding(axis: Axis, total: int, auto_pad: str) -> Axis:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return axis._replace(before=before, after=total - before)
