"""Reads a detector's output as detections, and matches those of two runs in any order."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensortap.ops.tensors import Array

_MIN_OVERLAP = 0.5
_SLACK = 0.8  # a detection just over the threshold is not lost by falling just under it
_ROUNDING = 0.01  # by which a score may pass 1
# Beside an objectness, even the background has a likely class. The objectness is far lower there.
_LIKELY_CLASS, _OBJECTNESS_GAP = 0.05, 100


class Detections(NamedTuple):
    """Of one image. A box is its two corners."""

    boxes: Array
    scores: Array
    classes: Array


def matched(reference: Array, other: Array, threshold: float) -> tuple[int, int]:
    """How many detections the two sides share, and how many either has."""
    # Paddle's first multiclass_nms gives [[-1]] where it finds nothing.
    reference, other = (
        np.empty((0, 6)) if x.shape == (1, 1) and x < 0 else x for x in (reference, other)
    )
    read, shared, total = _reader(reference, other), 0, 0
    for images in zip(_images(reference), _images(other), strict=True):
        ours, theirs = (_over(read(image), _SLACK * threshold) for image in images)
        free = np.ones(len(theirs.scores), np.bool)
        for at in np.argsort(-ours.scores):
            overlaps = _overlaps(ours.boxes[at], theirs.boxes) * (
                free & (theirs.classes == ours.classes[at])
            )
            if found := overlaps.max(initial=0) >= _MIN_OVERLAP:
                free[overlaps.argmax()] = False
            shared, total = shared + found, total + (found or ours.scores[at] >= threshold)
        total += int(np.count_nonzero(theirs.scores[free] >= threshold))
    return int(shared), int(total)


def _images(output: Array) -> Array:
    return np.asarray(output if output.ndim == 3 else output[None], np.float64)


def _reader(reference: Array, other: Array) -> Callable[[Array], Detections]:
    """The reference tells the layout, or the other side where the reference has found nothing."""
    known = _images(reference if reference.size else other)
    rows = known.reshape(-1, known.shape[-1]) if known.ndim == 3 else np.empty((0, 0))
    if rows.shape[1] == 6 and _are_scores(rows[:, 4]) and not (rows[:, 5] % 1).any():
        return lambda x: Detections(x[:, :4], x[:, 4], x[:, 5])
    if rows.shape[1] == 6 and _are_scores(rows[:, 1]) and not (rows[:, 0] % 1).any():
        return lambda x: Detections(x[:, 2:], x[:, 1], x[:, 0])
    for axis in sorted((1, 2), key=known.shape.__getitem__) if known.ndim == 3 else ():
        fields = np.moveaxis(known, axis, 0)
        if len(fields) > 4 and _are_scores(fields[4:]):
            has_corners = bool((fields[2:4] >= fields[:2]).all())
            layout = has_corners, _has_objectness(fields[4:])
            return lambda x: _candidates(np.moveaxis(x, axis - 1, 1), *layout)
    raise ValueError(
        "it is neither rows of (x1, y1, x2, y2, score, class) or (class, score, x1, y1, x2, y2), "
        "nor four coordinates followed by scores from 0 to 1"
    )


def _has_objectness(scores: Array) -> bool:
    if len(scores) < 2 or not scores.size:
        return False
    usual = np.median(scores[1:].max(axis=0))
    return bool(usual > max(_LIKELY_CLASS, _OBJECTNESS_GAP * np.median(scores[0])))


def _candidates(rows: Array, has_corners: bool, has_objectness: bool) -> Detections:
    """A head before its suppression: each candidate's best class."""
    centres, halves = rows[:, :2], rows[:, 2:4] / 2
    boxes = rows[:, :4] if has_corners else np.hstack([centres - halves, centres + halves])
    scores = rows[:, 4:5] * rows[:, 5:] if has_objectness else rows[:, 4:]
    return Detections(boxes, scores.max(axis=1), scores.argmax(axis=1))


def _are_scores(values: Array) -> bool:
    return bool(((values >= 0) & (values <= 1 + _ROUNDING)).all())


def _over(found: Detections, threshold: float) -> Detections:
    return Detections(*(field[found.scores >= threshold] for field in found))


def _overlaps(box: Array, boxes: Array) -> Array:
    """Intersection over union. Equal boxes overlap wholly, even with no area."""
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    common = sides.clip(0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) - common
    return np.where((boxes == box).all(axis=1), 1, np.nan_to_num(common / union))
