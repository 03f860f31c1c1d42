"""Operators that pick values or boxes by rank or by a condition."""

import numpy as np

from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import along_axis
from tensortap.ops.tensors import Array


@op("TopK", blocks=along_axis, settings=("k",), outputs=2)
def top_k(
    x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """Among equal values the first wins, and NaN comes last."""
    count, rows = k.item(), np.moveaxis(x, axis, -1)
    if not 0 <= count <= rows.shape[-1]:
        raise ValueError(f"it cannot take the top {count} of {rows.shape[-1]} values")
    if largest:
        rows = -rows if x.dtype.kind == "f" else ~rows
    indices = np.moveaxis(_smallest(rows, count), -1, axis)
    return np.take_along_axis(x, indices, axis), indices


def _smallest(rows: Array, count: int) -> Array:
    """Sorts only what a partition leaves, unless a tie at the cut makes its choice arbitrary."""
    if 0 < count < rows.shape[-1]:
        chosen = rows <= np.partition(rows, count - 1)[..., count - 1 : count]
        if (chosen.sum(axis=-1) == count).all():
            indices = np.nonzero(chosen)[-1].reshape(*rows.shape[:-1], count)
            order = np.take_along_axis(rows, indices, -1).argsort(kind="stable")
            return np.take_along_axis(indices, order, -1)
    return rows.argsort(kind="stable")[..., :count]


@op("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T


@op("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return np.compress(condition, x, axis)


@op("NonMaxSuppression", settings=("max_boxes", "iou_threshold", "score_threshold"))
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_boxes: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    """A row of (sample, class, box) for each box that is kept."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    limit, threshold = (0 if x is None else x.item() for x in (max_boxes, iou_threshold))
    kept = []
    for sample, label in np.ndindex(scores.shape[:2]):
        ranked = np.argsort(-scores[sample, label], kind="stable")
        if score_threshold is not None:
            ranked = ranked[scores[sample, label, ranked] > score_threshold.item()]
        survivors = _suppress(low[sample], high[sample], ranked, limit, threshold)
        kept += [(sample, label, box) for box in survivors]
    return np.array(kept, np.int64).reshape(-1, 3)


def _suppress(low: Array, high: Array, ranked: Array, limit: int, threshold: float) -> list[int]:
    areas, kept = (high - low).prod(axis=1), list[int]()
    while ranked.size and len(kept) < limit:
        best, rest = ranked[0], ranked[1:]
        kept.append(best)
        sides = np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest])
        shared = sides.clip(0).prod(axis=1)
        ranked = rest[~(shared / (areas[best] + areas[rest] - shared) > threshold)]
    return kept
