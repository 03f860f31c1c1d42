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


_UNARY = ["Erf", "Gelu", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Relu", "Sigmoid"]
_UNARY += ["Sqrt", "Tanh"]  # the machine has no tanh
_BINARY = ["Add", "Sub", "Mul", "Div", "Sum", "PRelu"]
_SPECIAL = np.array([np.nan, np.inf, -np.inf, 7e4, -7e4, 3e38, 1e-7, 1e-41, 0], np.float32)


@st.composite
def pointwise_networks(draw):
    """Operands broadcast in every way, as inputs and as weights, over one strip or many."""
    shape = [draw(st.sampled_from(sides)) for sides in ([1, 2, 3], [1, 5], [1, 7, 50], [1, 3, 47])]
    x, channels = normal(*shape), np.abs(normal(shape[1])) + 0.5
    places = draw(st.lists(st.integers(0, x.size - 1), max_size=3))
    x.flat[places] = [draw(st.sampled_from(_SPECIAL)) for _ in places]
    feeds, tensors, nodes = {"x": x}, ["x"], []
    weights = {"c": channels, "low": np.float32(-0.5), "two": np.float32(2)}
    weights |= {"flat": ints(0, -1), "shape": ints(*shape)}
    for number in range(draw(st.integers(1, 14))):
        y, a = f"t{number}", draw(st.sampled_from(tensors[:-4:-1]))
        kind = draw(st.integers(0, 9))
        if kind < 3:
            nodes.append(node(draw(st.sampled_from(_UNARY)), [a], [y]))
        elif kind < 8:
            op, b = draw(st.sampled_from(_BINARY)), draw(st.sampled_from(tensors))
            if kind < 6:
                kept = [side if draw(st.booleans()) else 1 for side in shape]
                b, operand = f"b{number}", normal(*kept[draw(st.integers(0, 3)) :], seed=number)
                draw(st.sampled_from([feeds, weights]))[b] = operand
            nodes.append(node(op, [b, a] if op != "PRelu" and draw(st.booleans()) else [a, b], [y]))
        else:
            others = [
                [node("BatchNormalization", [a, "c", "c", "c", "c"], [y])],
                [node("Clip", [a, "low", "two"], [y])],
                [node("Clip", [a, "_", "low"], [y])],
                [node("Pow", [a, "two"], [y])],
                [node("Reshape", [a, "flat"], [f"{y}f"]), node("Reshape", [f"{y}f", "shape"], [y])],
            ]
            nodes += draw(st.sampled_from(others))
        tensors.append(y)
    outputs = dict.fromkeys([y, *draw(st.lists(st.sampled_from(tensors[1:]), max_size=4))])
    return build(nodes, feeds, weights, list(outputs), opset=20), feeds
