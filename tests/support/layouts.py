"""Seeded small models, each with a pattern that costs layout conversions.

Every tensor that a pattern's rewrite must remove is called `middle`.
"""

import itertools

import numpy as np
from onnx import helper

from tests.support.models import build, ints, node
from tests.support.oracles import session


class Net:
    """Its input is `x`, and its batch, and perhaps its other lengths, are open."""

    def __init__(self, seed, opset=18):
        self.random, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.weights, self.channels = [], {}, {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def input(self, *dims, channels=None):
        self.dims, self.channels["x"] = ("n", *dims), channels or dims[0]
        return "x"

    def stored(self, values):
        self.weights[name := f"w{len(self.weights)}"] = values
        return name

    def weight(self, *shape):
        values = self.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        return self.stored(values.astype(np.float32))

    def add(self, op, *inputs, name=None, channels=None, **attributes):
        name = name or f"t{len(self.nodes)}"
        inputs = [x if isinstance(x, str) else self.stored(ints(*x)) for x in inputs]
        self.nodes.append(node(op, inputs, [name], name=name, **attributes))
        self.channels[name] = channels or self.channels.get(inputs[0])
        return name

    def conv(self, x, channels, kernel=None, group=1, rank=2, **attributes):
        kernel = kernel or self.pick(1, 3)
        filters = self.weight(channels, self.channels[x] // group, *[kernel] * rank)
        bias = self.pick((), (self.weight(channels),))
        window = {"pads": [kernel // 2] * 2 * rank, "group": group} | attributes
        return self.add("Conv", x, filters, *bias, channels=channels, **window)

    def pointwise(self, x):
        return self.add(self.pick("Relu", "Sigmoid", "Tanh", "LeakyRelu"), x)

    def by_channel(self, x):
        count = self.channels[x]
        match self.pick("norm", "pool", "scale", "depthwise", "gate", "pointwise"):
            case "gate":
                return self.add("Mul", x, self.add("Sigmoid", x))
            case "norm":
                terms = [self.weight(count) for _ in range(3)]
                return self.add("BatchNormalization", x, *terms, self.stored(np.ones(count, "f4")))
            case "pool":
                return self.add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
            case "scale":
                return self.add("Mul", x, self.weight(count, 1, 1))
            case "depthwise":
                return self.conv(x, count, 3, group=count)
        return self.pointwise(x)

    def model(self, *more_outputs):
        outputs = [self.last, *more_outputs]
        model = build(self.nodes, {"x": self.dims}, self.weights, outputs, self.opset)
        results = session(model, False).run(None, self.feeds())
        for output, result in zip(model.graph.output, results, strict=True):
            output.type.CopyFrom(helper.make_tensor_type_proto(1, [None] * result.ndim))
        return model

    def feeds(self, factor=1):
        shape = [n if isinstance(n, int) else factor * (1 if n == "n" else 12) for n in self.dims]
        return {"x": self.random.standard_normal(shape).astype(np.float32)}


def concat(net):
    x = net.input(16, "h", "w")
    parts = [net.conv(x, net.pick(6, 24, 10)) for _ in range(net.pick(2, 3))]
    total = sum(net.channels[part] for part in parts)
    x = net.add("Concat", *parts, axis=net.pick(1, -3), name="middle", channels=total)
    x = net.by_channel(x) if net.pick(0, 1) else x
    return net.conv(x, 16, group=net.pick(1, 2), strides=[net.pick(1, 2)] * 2)


def split(net):
    sizes = net.pick(6, 24), net.pick(10, 8)
    x = net.by_channel(net.conv(net.input(16, "h", "w"), sum(sizes), group=net.pick(1, 2)))
    x = net.add("Relu", x, name="middle")
    if net.pick(0, 1):
        net.nodes.append(node("Split", [x, net.stored(ints(*sizes))], "a b", axis=1))
    else:
        net.add("Slice", x, [0], sizes[:1], [1], name="a")
        net.add("Slice", x, [-sizes[1]], [2**40], [-3], name="b")
    net.channels |= dict(zip("ab", sizes, strict=True))
    return net.add("Add", net.conv("a", 16), net.conv("b", 16))


def _dense(net, x, inputs, outputs):
    if net.pick(0, 1):
        product = net.add("MatMul", x, net.weight(inputs, outputs))
        return net.add("Add", product, net.weight(outputs))
    turned = net.pick(0, 1)
    matrix = net.weight(*((outputs, inputs) if turned else (inputs, outputs)))
    factors = {"alpha": net.pick(1.0, 0.5), "beta": net.pick(1.0, 2.0)}
    return net.add("Gemm", x, matrix, net.weight(outputs), transB=turned, **factors)


def _pooled(net, x):
    if net.pick(0, 0, 1):
        return net.add("ReduceMean", x, [2, 3], keepdims=0, name="middle")
    x = net.add("GlobalAveragePool", x)
    op, *shape = net.pick(("Flatten",), ("Reshape", [0, -1]), ("Squeeze", [2, 3]))
    return net.add(op, x, *shape, name="middle")


def pooled_product(net):
    count = net.pick(16, 24)
    x = _dense(net, _pooled(net, net.conv(net.input(16, "h", "w"), count)), count, 12)
    return net.add("Softmax", _dense(net, net.pointwise(x), 12, 5))


def flattened_product(net):
    x = net.add("Flatten", net.conv(net.input(16, 3, 2), 16), name="middle")
    return _dense(net, net.pointwise(_dense(net, x, 96, 12)), 12, 5)


def squeeze_and_excite(net):
    x = net.conv(net.input(16, "h", "w"), 24)
    gate = _dense(net, net.pointwise(_dense(net, _pooled(net, x), 24, 6)), 6, 24)
    gate = net.add("Reshape", net.add("Sigmoid", gate), [-1, 24, 1, 1])
    return net.conv(net.add("Mul", x, gate), 16)


def shuffle(net):
    groups, each = net.pick(2, 4), net.pick(6, 8)
    count = groups * each
    x = net.by_channel(net.conv(net.input(16, 5, 4), count, group=net.pick(1, groups)))
    x = net.add("Reshape", x, [0, groups, each, 5, 4])
    x = net.add(
        "Reshape", net.add("Transpose", x, perm=[0, 2, 1, 3, 4], name="middle"), [0, count, 5, 4]
    )
    return net.conv(net.by_channel(x), 16, group=net.pick(1, groups))


def channels_last_block(net):
    count = net.pick(16, 24)
    x = net.conv(net.input(16, "h", "w"), count)
    y = net.add("Transpose", x, perm=[0, 2, 3, 1], name="middle")
    terms = [net.weight(count) for _ in range(net.pick(1, 2))]
    y = net.add("LayerNormalization", y, *terms, epsilon=net.pick(1e-6, 0.1))
    y = net.add("Add", net.add("MatMul", y, net.weight(count, 32)), net.weight(32))
    y = net.add(
        "Mul", net.add("MatMul", net.pointwise(y), net.weight(32, count)), net.weight(count)
    )
    return net.conv(net.add("Add", x, net.add("Transpose", y, perm=[0, 3, 1, 2])), 16)


def from_tensorflow(net):
    def around(layer, x, name=None):
        y = layer(net.add("Transpose", x, perm=[0, 3, 1, 2]))
        return net.add("Transpose", y, perm=[0, 2, 3, 1], name=name)

    x = around(lambda x: net.conv(x, 16), net.input("h", "w", 3, channels=3), "middle")
    x = net.pointwise(net.add("Add", x, net.weight(16)))
    x = net.add("Pad", x, [0, net.pick(0, 1), 0, 0, 0, 1, net.pick(1, 2), 0])
    y = around(net.by_channel, x)
    joins = net.pick(0, 1)
    x = (
        net.add("Concat", x, y, axis=net.pick(3, -1), channels=32)
        if joins
        else net.add("Sub", x, y)
    )
    return around(lambda x: net.conv(x, 8), x)


def space_to_depth(net):
    side, x = net.pick(2, 3), net.conv(net.input(16, "h", "w"), 4)
    if net.pick(0, 1):
        x = net.add("SpaceToDepth", x, blocksize=side, channels=4 * side**2)
    else:
        phases = net.random.permutation(list(itertools.product(range(side), repeat=2)))
        parts = [net.add("Slice", x, at, [2**40] * 2, [2, 3], [side] * 2) for at in phases]
        x = net.add("Concat", *parts, axis=1, channels=4 * side**2)
    return net.conv(x, 16)


def depth_to_space(net):
    side, count = net.pick(2, 3), net.pick(3, 16)
    x = net.conv(net.input(16, "h", "w"), count * side**2)
    x = net.add("DepthToSpace", x, blocksize=side, mode=net.pick("CRD", "DCR"), channels=count)
    return net.conv(net.pointwise(x), 16)


def rows(net):
    x = net.conv(net.input(16, "t"), 24, rank=1, strides=[net.pick(1, 2)])
    x = net.add("Relu", x, name="middle")
    x = net.add("Add", x, net.conv(x, 24, 3, rank=1, dilations=[2], pads=[2, 2]))
    x = net.add(net.pick("MaxPool", "AveragePool"), x, kernel_shape=[2], strides=[2])
    x = net.add("ConvTranspose", x, net.weight(24, 16, 3), strides=[2], pads=[0, 1], channels=16)
    return net.conv(net.add("Mul", x, net.weight(16, 1)), 8, rank=1, group=net.pick(1, 2))


def box_head(net):
    x, classes, scales = net.input(16, "h", "w"), net.pick(1, 5, 16), []
    for _ in range(net.pick(2, 3)):
        x = net.conv(x, 16, strides=[2, 2])
        both = net.add("Concat", net.conv(x, 64, 1), net.conv(x, classes, 1), axis=1)
        scales.append(net.add("Reshape", both, [0, 64 + classes, -1]))
    joined = net.add("Concat", *scales, axis=2)
    net.nodes.append(node("Split", [joined, net.stored(ints(64, classes))], "boxes scores", axis=1))
    x = net.add("Reshape", "boxes", [0, 4, 16, -1], name="middle")
    x = net.add("Softmax", net.add("Transpose", x, perm=[0, 2, 1, 3]), axis=1)
    x = net.add("Conv", x, net.stored(np.arange(16, dtype="f4").reshape(1, 16, 1, 1)))
    sides = net.add("Reshape", x, [0, 4, -1])
    return net.add("Concat", sides, net.add("Sigmoid", "scores"), axis=1)


# Each with the module whose rewrite it needs.
PATTERNS = {
    concat: "concat",
    split: "split",
    pooled_product: "products",
    flattened_product: "products",
    squeeze_and_excite: "products",
    shuffle: "shuffle",
    channels_last_block: "transposes",
    from_tensorflow: "transposes",
    space_to_depth: "space_to_depth",
    depth_to_space: "depth_to_space",
    rows: "rows",
    box_head: "box_head",
}


def net_with(pattern, seed):
    net = Net(seed)
    net.last = pattern(net)
    return net
