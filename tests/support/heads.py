"""Detector heads that join boxes in pixels with scores, and ways to lose the scores."""

import numpy as np

from tests.support.faults import named, scalars
from tests.support.models import build, normal

FEEDS = {"x": normal(1, 16, 400)}
_WEIGHTS = {"box_w": normal(4, 16, 1) / 4, "score_w": normal(3, 16, 1) / 2, **scalars(size=640)}
_BOXES = [
    named("Conv", "x box_w", "box_logits"),
    named("Sigmoid", "box_logits", "unit_boxes"),
    named("Mul", "unit_boxes size", "boxes"),
    named("Conv", "x score_w", "logits"),
]
_SCORES = [named("Sigmoid", "logits", "scores")]
_VANISHING = [
    named("Sigmoid", "logits", "raw"),
    named("Mul", "raw tiny", "small"),
    named("Div", "small root", "less_small"),
    named("Div", "less_small root", "scores"),
]
_JOIN = [named("Concat", "boxes scores", "y", axis=1)]


def head(join=_JOIN, weights=None, vanishing=False):
    """With `vanishing`, the scores pass through a constant that fp16 flushes to zero."""
    constants = scalars(tiny=1e-8, root=1e-4) if vanishing else {}
    nodes = [*_BOXES, *(_VANISHING if vanishing else _SCORES), *join]
    return build(nodes, FEEDS, _WEIGHTS | constants | (weights or {}))


def head_in_int8():
    """One scale serves boxes and scores."""
    join = [
        named("Concat", "boxes scores", "joined", axis=1),
        named("QuantizeLinear", "joined step zero", "q"),
        named("DequantizeLinear", "q step zero", "y"),
    ]
    return head(join, scalars(step=640 / 255) | {"zero": np.uint8(0)})
