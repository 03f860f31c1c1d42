"""A small Paddle model in which Paddle-Lite makes each of its fusions and conversions."""

import numpy as np

from tests.support.paddle import op, write_model

_WINDOW = {"strides": [1, 1], "paddings": [0, 0], "dilations": [1, 1], "groups": 1}
_ACTIVATIONS = {
    "relu": {},
    "relu6": {"threshold": 0.75},
    "leaky_relu": {"alpha": 0.125},
    "hard_swish": {"threshold": 5.0, "scale": 4.0, "offset": 2.0},
    "hard_sigmoid": {"slope": 0.75, "offset": 0.25},
    "swish": {"beta": 1.5},
    "tanh": {},
    "sigmoid": {},
}
IMAGE = (2, 4, 3, 3)
FEEDS = {"x": np.random.default_rng(0).normal(size=IMAGE).astype(np.float32)}


def write_network(folder):
    ops, weights, shapes, draw = [], {}, {}, np.random.default_rng(1)

    def weight(*shape):
        name = f"w{len(weights)}"
        weights[name] = draw.normal(0, 0.5, shape).astype(np.float32)
        return name

    def add(kind, inputs, dims=IMAGE, slot="Out", **attributes):
        name = f"{kind}_{len(ops)}"
        ops.append(op(kind, inputs, f"{slot}={name}", **attributes))
        shapes[name] = dims
        return name

    def conv(x):
        y = add("conv2d", f"Input={x} Filter={weight(4, 4, 1, 1)}", slot="Output", **_WINDOW)
        return add("elementwise_add", f"X={y} Y={weight(4)}", axis=1)

    def scale(x, factor, bias):
        return add("scale", f"X={x}", scale=factor, bias=bias, bias_after_scale=True)

    def dense(x, rows, columns, *leading):
        shape, flags = (*leading, columns), {"trans_x": False, "trans_y": False}
        y = add("matmul_v2", f"X={x} Y={weight(rows, columns)}", shape, **flags)
        return add("elementwise_add", f"X={y} Y={weight(columns)}", shape, axis=-1)

    # Each branch reaches the output, so that a wrong one shows there.
    ends = [add(kind, f"X={conv('x')}", **given) for kind, given in _ACTIVATIONS.items()]
    ends.append(add("prelu", f"X={conv('x')} Alpha={weight(4)}", mode="channel"))
    ends.append(add("relu", f"X={add('elementwise_add', f'X=x Y={conv(ends[0])}', axis=-1)}"))
    ends.append(add("relu", f"X={add('elementwise_sub', f'X=x Y={ends[1]}', axis=-1)}"))
    ends.append(scale(add("elementwise_mul", f"X=x Y={ends[2]}", axis=-1), 0.5, 0.25))
    ends.append(add("leaky_relu", f"X={scale('x', 2.0, 0.5)}", alpha=0.25))
    ends.append(scale(add("relu6", f"X={scale('x', 8.0, 1.0)}", threshold=6.0), 0.25, -1.0))
    ends.append(weight(*IMAGE))
    joined = add("concat", f"X={','.join(ends)}", (2, 4 * len(ends), 3, 3), axis=1)
    tokens = add("reshape", f"X={joined}", (2, len(ends), 36), shape=[0, -1, 36])
    hidden = add(
        "relu6", f"X={dense(tokens, 36, 8, 2, len(ends))}", (2, len(ends), 8), threshold=6.0
    )
    # A buffer that held images now holds a matrix, whose rank the sum must know.
    rows = add("elementwise_add", f"X={hidden} Y={weight(len(ends))}", shapes[hidden], axis=1)
    flat = add("reshape", f"X={rows}", (2, 8 * len(ends)), shape=[0, -1])
    dense(flat, 8 * len(ends), 5, 2)
    return write_model(folder, ops, FEEDS, weights, shapes)
