"""Writes patterns.pdmodel: a chain of what Paddle-Lite fuses, and of near misses.

Run in this folder with paddlepaddle 2.6.2.
"""

from pathlib import Path

import paddle
from paddle import static
from paddle.nn import functional as nn

SHAPE = [1, 8, 4, 4]
ACTIVATIONS = (
    *(nn.relu, nn.relu6, nn.leaky_relu, nn.hardswish, nn.hardsigmoid, nn.sigmoid, nn.tanh),
    *(nn.swish, paddle.abs, nn.gelu, lambda x: nn.prelu(x, weight(8))),
)
# Attributes that Paddle 2.6 no longer writes, and Paddle-Lite 2.12 still reads.
OLD_ATTRIBUTES = {"relu6": {"threshold": 6.0}, "swish": {"beta": 1.0}}


def weight(*shape):
    return static.create_parameter(shape, "float32")


def conv(x, channels=8, size=1, bias=False, groups=1):
    bias_attr = paddle.nn.initializer.Normal() if bias else False
    return static.nn.conv2d(x, channels, size, 1, size // 2, groups=groups, bias_attr=bias_attr)


def norm(x):
    return static.nn.batch_norm(x, is_test=True)


def scale(x):
    return paddle.scale(x, 0.5, 0.25)


def dense(x, activation):
    rows = nn.linear(paddle.reshape(x, [8, 16]), weight(16, 16), weight(16))
    return paddle.reshape(activation(rows), SHAPE)


PATTERNS = (
    *(lambda x, f=f: f(conv(x)) for f in ACTIVATIONS),
    *(lambda x, f=f: f(x + paddle.exp(x)) for f in ACTIVATIONS),
    lambda x: nn.hardswish(norm(conv(x, size=3, groups=8))),
    lambda x: nn.relu6(nn.relu(conv(x))),
    lambda x: nn.relu(norm(static.nn.conv2d_transpose(x, 8, filter_size=1))),
    lambda x: nn.relu(conv(conv(x, 6, 3))),
    lambda x: scale(conv(x, bias=True)),
    lambda x: scale(conv(x)),
    lambda x: scale(nn.relu(conv(x, bias=True))),
    lambda x: scale(scale(x)),
    lambda x: nn.relu(scale(x)),
    lambda x: scale(nn.relu6(scale(x))),
    lambda x: scale(x * nn.tanh(x)),
    lambda x: nn.tanh(paddle.scale(nn.tanh(x))),
    lambda x: nn.relu(x - paddle.exp(x)),
    lambda x: nn.relu(x * paddle.exp(x)),
    lambda x: nn.relu(x / paddle.exp(x)),
    lambda x: x + conv(x),
    lambda x: x + conv(nn.tanh(x)),
    lambda x: conv(nn.tanh(x)) + x,
    lambda x: x + conv(nn.tanh(x), size=3),
    lambda x: x + conv(nn.tanh(x), groups=8),
    lambda x: x + nn.relu(conv(nn.tanh(x))),
    lambda x: nn.relu(x + conv(nn.tanh(x))),
    lambda x: nn.relu6(x + conv(nn.tanh(x))),
    lambda x: dense(x, nn.relu),
    lambda x: dense(x, nn.relu6),
    lambda x: dense(x, nn.softmax),
    lambda x: weight(1) * x,
    lambda x: x * weight(1),
    lambda x: paddle.concat(paddle.split(x, 4, 1), 1),
    lambda x: paddle.concat(paddle.split(x, 2, 1), 1),
    lambda x: nn.relu(static.nn.fc(x, 8)),
)

if __name__ == "__main__":
    paddle.enable_static()
    paddle.seed(0)
    y = x = static.data("x", SHAPE)
    for pattern in PATTERNS:
        y = pattern(paddle.sin(y))  # nothing fuses with a sine
    static.Executor().run(static.default_startup_program())
    program = static.normalize_program(static.default_main_program(), [x], [y])
    program = program._remove_training_info(clip_extra=True)
    for op in program.global_block().ops:
        op.desc.remove_attr("op_callstack")
        for name, value in OLD_ATTRIBUTES.get(op.type, {}).items():
            op._set_attr(name, value)
    Path("patterns.pdmodel").write_bytes(program.desc.serialize_to_string())
    weights = static.serialize_persistables([x], [y], static.Executor())
    Path("patterns.pdiparams").write_bytes(weights)
