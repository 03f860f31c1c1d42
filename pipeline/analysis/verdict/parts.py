"""Divides an output into parts, so that large values cannot hide what happens to small ones."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.verdict.origins import Kind, Origin

# A part that is this much smaller than the rest could be lost whole at 20 dB.
SCALE_GAP = 10.0
_MIN_VALUES = 4  # of a channel, for its peak to tell its scale
# Few channels may be the fields of a detection, whose scores lie beside coordinates in pixels.
_MAX_FIELDS, _MIN_PIXELS = 16, 100.0
_MAX_RUNS = 16  # more are interleaved, and are judged together


@dataclass(frozen=True, slots=True)
class Part:
    """It lies from `start` to before `stop` along `axis`, though it need not fill that span."""

    name: str | None
    kind: Kind
    axis: int
    start: int
    stop: int
    reference: Array
    other: Array


def parts_of(reference: Array, other: Array, origin: Origin) -> list[Part]:
    """Those that the graph joined, each divided further where its channels differ in scale."""
    reference, other = np.atleast_1d(reference, other)
    if origin.labels is None or origin.labels.shape != reference.shape:
        kind = origin.sources[0].kind if origin.labels is None else "values"
        axis = min(1, reference.ndim - 1)
        return [*_by_scale(Part(None, kind, axis, 0, reference.shape[axis], reference, other), {})]
    return [*_joined(reference, other, origin.labels, origin)]


def _joined(reference: Array, other: Array, labels: Array, origin: Origin) -> Iterator[Part]:
    for number, (name, kind) in enumerate(origin.sources):
        if not (inside := labels == number).any():
            continue
        used = [np.flatnonzero(_along(np.any, inside, axis)) for axis in range(labels.ndim)]
        box = tuple(slice(int(places[0]), int(places[-1]) + 1) for places in used)
        cut = [axis for axis, places in enumerate(used) if places.size < labels.shape[axis]]
        axis = min(
            cut or range(labels.ndim), key=lambda at: (labels.shape[at] == 1, labels.shape[at])
        )
        index: Any = box if inside[box].all() else inside
        part = Part(
            name, kind, axis, box[axis].start, box[axis].stop, reference[index], other[index]
        )
        yield from _by_scale(part, {axis: span.start for axis, span in enumerate(box)})


def _by_scale(part: Part, offsets: dict[int, int]) -> Iterator[Part]:
    """Along the axis on which the scales differ most."""
    x = part.reference
    longest = max(_MAX_FIELDS, x.size // _MIN_VALUES) if x.size else 0
    axes = [at for at, length in enumerate(x.shape) if 1 < length <= longest]
    if part.kind in ("indices", "probabilities") or not axes:
        yield part
        return
    finite = np.nan_to_num(
        np.asarray(x, np.float64 if x.itemsize > 4 else np.float32), True, 0, 0, 0
    )
    (_, groups, in_unit), axis = max(
        ((_groups(finite, at), at) for at in axes), key=lambda x: x[0][0]
    )
    if not groups.any():
        yield part
        return
    ends = [0, *np.flatnonzero(np.diff(groups)) + 1, len(groups)]
    runs = [np.arange(start, stop) for start, stop in itertools.pairwise(ends)]
    if len(runs) > _MAX_RUNS:
        runs = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
    for run in runs:
        start, stop = (offsets.get(axis, 0) + int(at) for at in (run[0], run[-1] + 1))
        kind: Kind = "probabilities" if in_unit[run].all() else "values"
        yield Part(
            part.name, kind, axis, start, stop, x.take(run, axis), part.other.take(run, axis)
        )


def _groups(x: Array, axis: int) -> tuple[float, Array, Array]:
    """The widest gap between scales, each channel's group, and whether it lies within 0 to 1.

    Such channels may be the scores of classes, which share a scale however low most of them are.
    """
    low, high = _along(np.min, x, axis), _along(np.max, x, axis)
    in_unit = (low >= 0) & (high <= 1)
    scales = np.where(in_unit, high[in_unit].max(initial=0), np.maximum(-low, high))
    scales = np.where(scales > 0, scales, scales[scales > 0].min(initial=math.inf))  # zeros fit any
    levels = np.unique(scales)
    gaps = np.diff(np.log(levels)) * (x.size >= _MIN_VALUES * len(scales))
    if len(scales) <= _MAX_FIELDS and high[in_unit].any() and levels[-1] >= _MIN_PIXELS:
        # Neither a column of classes in between nor the want of rows hides the scores.
        above = np.searchsorted(levels, high[in_unit].max())
        gaps[above] = math.log(levels[-1]) - math.log(levels[above])
    borders = levels[1:][gaps >= math.log(SCALE_GAP)]
    return gaps.max(initial=0), np.searchsorted(borders, scales, "right"), in_unit


def _along(reduce: Any, x: Array, axis: int) -> Array:
    return np.asarray(reduce(x, tuple(at for at in range(x.ndim) if at != axis)))
