"""Random networks with branches, skips and every kind of block rule."""

import numpy as np
from hypothesis import strategies as st

from tests.support.models import build, ints, node, normal

_SIDE = 6
_WEIGHTS = {
    "dense": normal(_SIDE, _SIDE, 3, 3) / 7,
    "planes": normal(_SIDE, 1, 3, 3) / 3,
    "grouped": normal(_SIDE, 2, 1, 1),
    "matrix": normal(_SIDE, _SIDE) / 2,
    "last": ints(-1),
    "rows": ints(0, -1, _SIDE),
    "order": np.array([3, 1, 5, 0, 0, 2]),
}
_PADS = {"pads": [1] * 4}
_LAYERS = [
    lambda a, b, y: [node("Conv", [a, "dense"], [y], **_PADS)],
    lambda a, b, y: [node("Conv", [a, "planes"], [y], group=_SIDE, **_PADS)],
    lambda a, b, y: [node("Conv", [a, "grouped"], [y], group=3)],
    lambda a, b, y: [node("MatMul", [a, "matrix"], [y])],
    lambda a, b, y: [node("Add", [a, b], [y])],
    lambda a, b, y: [node("Relu", [a], [y])],
    lambda a, b, y: [node("Identity", [a], [y])],
    lambda a, b, y: [node("Softmax", [a], [y], axis=1)],
    lambda a, b, y: [node("Transpose", [a], [y], perm=[0, 3, 1, 2])],
    lambda a, b, y: [node("Gather", [a, "order"], [y], axis=1)],
    lambda a, b, y: [node("ReduceMax", [a, "last"], [f"{y}m"]), node("Sub", [b, f"{y}m"], [y])],
    lambda a, b, y: [
        node("Concat", [a, b], [f"{y}c"], axis=1),
        node("Split", [f"{y}c"], [f"{y}s", y], axis=1, num_outputs=2),
    ],
    lambda a, b, y: [
        node("Reshape", [a, "rows"], [f"{y}r"]),
        node("Shape", [b], [f"{y}s"]),
        node("Reshape", [f"{y}r", f"{y}s"], [y]),
    ],
]


@st.composite
def networks(draw):
    """A model and its feeds. Names are in no order, since the memory plan sorts them."""
    feeds = {"x": normal(draw(st.integers(1, 5)), _SIDE, _SIDE, _SIDE)}
    tensors, nodes = ["x"], []
    for number in draw(st.lists(st.integers(0, 99), min_size=2, max_size=12, unique=True)):
        a, b = draw(st.sampled_from(tensors[:-4:-1])), draw(st.sampled_from(tensors))
        tensors.append(f"t{number}")
        nodes += draw(st.sampled_from(_LAYERS))(a, b, tensors[-1])
    outputs = dict.fromkeys([tensors[-1], draw(st.sampled_from(tensors[1:]))])
    return build(nodes, feeds, _WEIGHTS, list(outputs)), feeds
