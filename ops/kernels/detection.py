"""Paddle's suppressions of overlapping boxes. ONNX's own measures and orders them otherwise."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.sequence import DOMAIN, check_offsets
from tensortap.ops.tensors import FLOAT32, Array

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_MAX_MATRIX_SIDE = 1 << 13

# From one class's boxes and scores, the best first: the places that stay, and their new scores.
Suppression = Callable[[Array, Array], tuple[Array, Array]]


def _overlaps(first: Array, second: Array, pixel: int) -> Array:
    """Intersection over union, of boxes that broadcast. A box in pixels includes its last one."""

    def area(box: Array) -> Array:
        sides = box[..., 2:] - box[..., :2]
        return np.asarray((sides + pixel).prod(-1) * (sides >= 0).all(-1))

    low, high = np.maximum(first, second)[..., :2], np.minimum(first, second)[..., 2:]
    apart = ((first[..., :2] > second[..., 2:]) | (second[..., :2] > first[..., 2:])).any(-1)
    shared = (high - low + pixel).prod(-1)
    return np.where(apart, 0, shared / (area(first) + area(second) - shared))


def _greedy(
    boxes: Array, scores: Array, *, pixel: int, limit: float, eta: float
) -> tuple[Array, Array]:
    kept, worst, at, threshold = list[int](), np.zeros(len(boxes), FLOAT32), 0, np.float32(limit)
    while (passing := np.flatnonzero(worst[at:] <= threshold)).size:
        kept.append(at + passing[0])
        at = kept[-1] + 1
        worst[at:] = np.maximum(worst[at:], _overlaps(boxes[at - 1], boxes[at:], pixel))
        threshold *= np.float32(eta if eta < 1 and threshold > 0.5 else 1)
    return np.array(kept, np.intp), scores[kept]


def _decayed(
    boxes: Array, scores: Array, *, pixel: int, limit: float, sigma: float | None
) -> tuple[Array, Array]:
    if len(boxes) > _MAX_MATRIX_SIDE:
        raise ValueError(f"{len(boxes):,} boxes of one class are past the limit; set nms_top_k")
    overlaps = np.tril(_overlaps(boxes[:, None], boxes, pixel), -1)
    own = overlaps.max(1, initial=0)
    decays = (1 - overlaps) / (1 - own) if sigma is None else np.exp((own**2 - overlaps**2) * sigma)
    scores = scores * np.fmin.reduce(
        decays, 1, initial=1, where=np.tri(len(boxes), k=-1, dtype=bool)
    )
    return np.flatnonzero(scores > limit), scores[scores > limit]


def _of_image(
    boxes: Array, scores: Array, suppress: Suppression, background: int, least: float, top: int
) -> Array:
    """Rows of class, score, corners and the box's place. Boxes are by class, as the scores are."""
    rows = [np.empty((0, 7))]
    for label in (label for label in range(len(scores)) if label != background):
        over = np.flatnonzero(scores[label] > np.float32(least))
        ranked = over[np.argsort(-scores[label, over], kind="stable")][: top if top >= 0 else None]
        places, kept = suppress(boxes[label, ranked], scores[label, ranked])
        places = ranked[places]
        rows.append(
            np.column_stack([np.full(len(kept), label), kept, boxes[label, places], places])
        )
    return np.vstack(rows)


@op(
    "Detections", domain=DOMAIN, outputs=4, types=lambda *_, **__: (FLOAT32, _INT32, _INT32, _INT64)
)
def detections(
    boxes: Array,
    scores: Array,
    offsets: Array | None = None,
    *,
    background: int,
    keep_top: int,
    least: float,
    suppression: dict[str, Any],
    top: int,
    marks_none: bool = False,
) -> tuple[Array, ...]:
    """The rows of all images, the places of their boxes, each image's count, and its offsets.

    With `offsets`, each box is a region, with corners and a score for each class. With
    `marks_none`, no detection at all is given as [[-1]].
    """
    is_matrix = "sigma" in suppression
    suppress = functools.partial(_decayed if is_matrix else _greedy, **suppression)
    if boxes.shape[-1] != 4:
        raise ValueError(f"its boxes have {boxes.shape[-1]} coordinates, and only 4 are supported")
    if offsets is not None:
        check_offsets(offsets, len(boxes))
    found = [np.empty((0, 7))]
    for image in range(len(boxes) if offsets is None else len(offsets) - 1):
        if offsets is None:
            own = np.broadcast_to(boxes[image], (*scores.shape[1:], 4)), scores[image]
        else:
            span = slice(*offsets[image : image + 2])
            own = boxes[span].swapaxes(0, 1), scores[span].T
        rows = _of_image(*own, suppress, background, least, top)
        best = np.argsort(-rows[:, 1], kind="stable")[: keep_top if keep_top >= 0 else None]
        rows = rows[best if is_matrix else np.sort(best)]
        if offsets is None:
            rows[:, 6] += image * boxes.shape[1]
        else:
            rows = rows[np.lexsort((rows[:, 6], rows[:, 0]))]
            rows[:, 6] = (offsets[image] + rows[:, 6]) * scores.shape[1] + rows[:, 0]
        found.append(rows)
    rows, counts = np.vstack(found), np.array([len(rows) for rows in found])
    if marks_none and not len(rows):
        return (
            np.array([[-1]], FLOAT32),
            rows[:, 6:].astype(_INT32),
            counts[1:].astype(_INT32),
            np.arange(2),
        )
    return (
        rows[:, :6].astype(FLOAT32),
        rows[:, 6:].astype(_INT32),
        counts[1:].astype(_INT32),
        counts.cumsum(),
    )
