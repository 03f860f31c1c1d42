"""Cases written with Paddle's public functions, which both major versions export."""

import math
from functools import partial

import paddle as p
from paddle import nn
from paddle.nn import functional as F

CASES = {}
LAYERS = {"saved_lstm": partial(nn.LSTM, 3, 2)}


def each(functions, *shapes, suffix="", low=-3, high=3, **options):
    """A case for each function, on random inputs of these shapes."""
    for name in functions.split():
        function = getattr(F, name, None) or getattr(p, name)
        CASES[name + suffix] = partial(_call, function, shapes, low, high, options)


def _call(function, shapes, low, high, options, x):
    return function(*(x(*shape, low=low, high=high) for shape in shapes), **options)


def _recurrent(kind, x, lengths=None, **options):
    out, states = kind(3, 2, **options)(x(2, 4, 3), sequence_length=lengths)
    return [out, *(states if isinstance(states, tuple) else [states])]


def _encoder(x):
    layer = nn.TransformerEncoderLayer(4, 2, 6, activation="gelu")
    layer.eval()
    return layer(F.embedding(x.ints(2, 5), x.weight(3, 4)))


each("abs asinh atan ceil celu cos cosh elu erf exp floor gelu hardshrink hardsigmoid", (3, 6))
each("hardtanh leaky_relu log_sigmoid log_softmax mish relu selu sigmoid sign silu sin", (3, 6))
each("sinh softmax softplus softshrink softsign square stanh swish tan tanh tanhshrink", (3, 6))
each("thresholded_relu assign ones_like numel shape tril triu nonzero argsort", (3, 6))
each("hardswish relu6", (3, 6), low=-8, high=8)
each("acos asin atanh", (3, 6), low=-0.9, high=0.9)
each("acosh log log10 log1p log2 reciprocal rsqrt sqrt", (3, 6), low=1, high=9)
each("gelu", (3, 6), suffix="_tanh", approximate=True)
each("softplus", (3, 6), suffix="_steep", beta=3, threshold=4)
each("softmax log_softmax cumsum argmax argmin unbind unstack", (2, 3, 4), suffix="_axis", axis=1)
each("add subtract multiply divide maximum minimum remainder", (2, 3, 4), (3, 1))
each("equal not_equal less_than less_equal greater_than greater_equal", (2, 3), (2, 1))
each("sum mean max min prod amax amin logsumexp argmax cumsum", (2, 3, 2), suffix="_all")
each("sum mean max min prod", (2, 3, 2, 2, 2), suffix="_axes", axis=[1, -1])
each("sum mean argmax logsumexp", (2, 3, 4), suffix="_kept", axis=-2, keepdim=True)
each("mean", (5,), suffix="_vector", axis=0)
each("matmul", (2, 4, 3), (2, 5, 4), suffix="_transposed", transpose_x=True, transpose_y=True)
each("matmul", (4,), (4,), suffix="_vectors")
each("bmm", (2, 3, 4), (2, 4, 2))
each("normalize", (2, 3, 4))
each("pixel_shuffle", (1, 8, 2, 3), upscale_factor=2)
each("pixel_shuffle", (1, 2, 3, 8), suffix="_nhwc", upscale_factor=2, data_format="NHWC")
each("channel_shuffle", (1, 6, 2, 2), groups=2)
each("grid_sample", (1, 2, 3, 4), (1, 2, 3, 2), low=-1.2, high=1.2)

IMAGE = (2, 2, 5, 7)
for label, options in {
    "plain": {"kernel_size": 2},
    "padded": {"kernel_size": 3, "stride": 2, "padding": 1},
    "uneven": {"kernel_size": 3, "stride": 1, "padding": [0, 1, 2, 1]},
    "ceil": {"kernel_size": 2, "ceil_mode": True},
    "same": {"kernel_size": 4, "stride": 2, "padding": "SAME"},
    "valid": {"kernel_size": 2, "padding": "VALID", "data_format": "NHWC"},
}.items():
    each("max_pool2d avg_pool2d", IMAGE, suffix=f"_{label}", **options)
each("avg_pool2d", IMAGE, suffix="_inclusive", kernel_size=3, padding=1, exclusive=False)
each("avg_pool2d", IMAGE, suffix="_inclusive_ceil", kernel_size=2, ceil_mode=True, exclusive=False)
each("avg_pool2d", IMAGE, suffix="_inclusive_same", kernel_size=4, padding="SAME", exclusive=False)
each("max_pool2d", IMAGE, suffix="_ceil_padded", kernel_size=3, stride=2, padding=1, ceil_mode=True)
each("max_pool1d avg_pool1d", (2, 2, 7), kernel_size=3)
each("max_pool3d avg_pool3d", (1, 2, 4, 4, 4), kernel_size=2)
each("adaptive_avg_pool2d adaptive_max_pool2d", IMAGE, output_size=[3, 4])
each("adaptive_avg_pool2d", IMAGE, suffix="_global", output_size=1)
each("adaptive_avg_pool2d", IMAGE, suffix="_larger", output_size=[6, 2])

for mode in ("nearest", "bilinear", "bicubic"):
    for label, options in {
        "size": {"size": [4, 9]},
        "scale": {"scale_factor": [1.5, 0.7]},
        "corners": {"size": [4, 9], "align_corners": mode != "nearest"},
        "corners_scale": {"scale_factor": 1.5, "align_corners": mode != "nearest"},
        "mode1": {"size": [4, 9], "align_mode": 1},
        "nhwc": {"scale_factor": 2, "data_format": "NHWC"},
    }.items():
        each("interpolate", (1, 2, 3, 5), suffix=f"_{mode}_{label}", mode=mode, **options)
each("interpolate", (1, 2, 3, 5), suffix="_one_row", mode="bilinear", size=[1, 3])
each("interpolate", (1, 2, 3, 5), suffix="_half", scale_factor=0.5)
each("interpolate", (1, 2, 5), suffix="_linear", mode="linear", size=[8], data_format="NCW")
each("interpolate", (1, 1, 14, 6), suffix="_nearest_ties", size=[46, 74])
for mode in ("constant", "reflect", "replicate", "circular"):
    each("pad", (1, 2, 3, 4), suffix=f"_{mode}", pad=[1, 2, 0, 1], mode=mode, value=1.5)
each("pad", (1, 3, 4, 2), suffix="_nhwc", pad=[1, 2, 0, 1], data_format="NHWC")
each("pad", (2, 3), suffix="_every_axis", pad=[1, 0, 2, 3], value=-1.0)
for label, options in {
    "strided": {"stride": 2, "padding": [1, 0]},
    "uneven": {"padding": [0, 1, 2, 1], "dilation": 2},
    "same": {"stride": 2, "padding": "SAME", "dilation": 2},
    "valid": {"padding": "VALID"},
}.items():
    for conv in (F.conv2d, F.conv2d_transpose):
        CASES[f"{conv.__name__}_{label}"] = lambda x, conv=conv, options=options: conv(
            x(1, 2, 5, 6), x.weight(2, 2, 3, 3), x.weight(2), **options
        )
for order in (1, 2, 3, 0, math.inf, -math.inf):
    CASES[f"norm_{order}"] = lambda x, order=order: p.linalg.norm(x(2, 3, 4), order, 1)
for mode in ("upscale_in_train", "downscale_in_infer"):
    each("dropout", (3, 6), suffix=f"_{mode}", p=0.3, training=False, mode=mode)

CASES |= {
    "all_any": lambda x: (lambda f: [p.all(f, 1), p.any(f, 0), p.sum(f)])(x.flags(4, 2)),
    "add_n": lambda x: p.add_n([x(2, 3), x(2, 3), x(2, 3)]),
    "arange": lambda x: p.arange(1, p.shape(x(2, 7))[1], 2, dtype="int64"),
    "assign_value": lambda x: x(2, 3) + p.assign(p.to_tensor([1.5, 2.0, -3.0])),
    "batch_norm_nhwc": lambda x: F.batch_norm(
        x(2, 2, 2, 3),
        x.weight(3),
        x.weight(3, low=0.5),
        x.weight(3, high=3),
        x.weight(3, low=-4),
        data_format="NHWC",
    ),
    "bitwise": lambda x: (lambda a, b: [a & b, a | b, a ^ b, ~a])(x.flags(6), x.flags(6)),
    "bitwise_ints": lambda x: p.bitwise_and(x.ints(6, high=9), x.ints(6, high=9)),
    "cast": lambda x: (lambda v: [v.astype("int32"), v.astype("bool")])(x(2, 3)),
    "clip": lambda x: (lambda v: [p.clip(v, -1, 0.5), p.clip(v, min=0.0)])(x(2, 5)),
    "clip_fed": lambda x: p.clip(x(2, 5), x.of([-1], dtype="float32", fixed=True), 2.0),
    "concat": lambda x: p.concat([x(2, 3), x(2, 1)], -1),
    "conv1d": lambda x: F.conv1d(x(2, 2, 6), x.weight(3, 2, 3), padding=1),
    "conv2d_groups": lambda x: F.conv2d(x(1, 4, 4, 4), x.weight(6, 2, 3, 3), groups=2),
    "conv2d_nhwc": lambda x: F.conv2d(x(1, 4, 4, 2), x.weight(3, 2, 3, 3), data_format="NHWC"),
    "conv2d_transpose_extra": lambda x: F.conv2d_transpose(
        x(1, 4, 2, 3), x.weight(4, 1, 3, 3), stride=2, padding=1, output_padding=1, groups=2
    ),
    "conv2d_transpose_size": lambda x: F.conv2d_transpose(
        x(1, 2, 2, 3), x.weight(2, 1, 3, 3), stride=2, output_size=[6, 7]
    ),
    "conv3d": lambda x: F.conv3d(x(1, 2, 3, 3, 3), x.weight(2, 2, 2, 2, 2), padding=[1, 0, 1]),
    "conv3d_transpose": lambda x: F.conv3d_transpose(x(1, 2, 2, 2, 2), x.weight(2, 1, 2, 2, 2)),
    "depthwise_conv2d": lambda x: F.conv2d(x(1, 4, 4, 4), x.weight(8, 1, 3, 3), groups=4),
    "depthwise_conv2d_transpose": lambda x: F.conv2d_transpose(
        x(1, 4, 2, 2), x.weight(4, 1, 3, 3), stride=2, groups=4
    ),
    "einsum": lambda x: p.einsum("bij,bkj->bik", x(2, 3, 4), x(2, 2, 4)),
    "embedding": lambda x: F.embedding(x.ints(2, 4), x.weight(3, 2), padding_idx=1),
    "encoder": _encoder,
    "expand": lambda x: p.expand(x(3, 1), [2, -1, 4]),
    "expand_as": lambda x: p.expand_as(x.weight(1, 3), x.of([[1.0] * 3] * 2, fixed=True)),
    "expand_fed": lambda x: p.expand(x(3, 1), x.setting([2, 3, 4])),
    "finite": lambda x: (lambda v: [p.isfinite(v), p.isinf(v), p.isnan(v)])(
        x.of([1, math.inf, -math.inf, math.nan], dtype="float32")
    ),
    "flatten": lambda x: (lambda v: [p.flatten(v), p.flatten(v, 1, 2)])(x(2, 3, 2, 2)),
    "flip": lambda x: p.flip(x(2, 3, 2), [0, -2]),
    "floor_divide": lambda x: x.ints(12, low=-9, high=9) // x.ints(12, low=2, high=5),
    "full": lambda x: x(2, 3) + p.full([2, 3], 0.1) * p.full([40, 40], 2.0).mean(),
    "full_fed": lambda x: p.full([p.shape(x(2, 3))[0], 4], -math.inf),
    "gather": lambda x: p.gather(x(2, 3, 2), x.ints(4), axis=1),
    "gather_nd": lambda x: p.gather_nd(x(3, 3, 2), x.ints(4, 2)),
    "getitem": lambda x: (lambda v: [v[1], v[:, -1, 1:], v[..., ::2], v[:, None]])(x(2, 3, 4)),
    "getitem_back": lambda x: (lambda v: [v[:, ::-1], v[:, 3:0:-2], v[:, 2::-1]])(x(2, 5)),
    "getitem_scalar": lambda x: x(4)[2],
    "group_norm": lambda x: nn.GroupNorm(2, 4, weight_attr=nn.initializer.Normal())(x(2, 4, 2, 3)),
    "gru": partial(_recurrent, nn.GRU, direction="bidirect"),
    "increment": lambda x: p.increment(x.of([1.0], fixed=True) * 2, 1.5),
    "index_sample": lambda x: p.index_sample(x(2, 3), x.ints(2, 4)),
    "index_select": lambda x: p.index_select(x(2, 3), x.ints(4), 1),
    "instance_norm": lambda x: F.instance_norm(x(2, 3, 2, 3), weight=x.weight(3), bias=x.weight(3)),
    "instance_norm_bare": lambda x: F.instance_norm(x(2, 3, 2, 3)),
    "interpolate_fed": lambda x: F.interpolate(x(1, 2, 3, 3), x.setting([4, 5]), mode="bilinear"),
    "interpolate_like": lambda x: F.interpolate(x(1, 2, 2, 3), [p.shape(x(4, 1))[0], 6]),
    "interpolate_trilinear": lambda x: F.interpolate(
        x(1, 1, 2, 2, 3), [3, 4, 2], mode="trilinear", data_format="NCDHW"
    ),
    "layer_norm": lambda x: F.layer_norm(x(2, 3, 4), [3, 4], x.weight(12), x.weight(12, low=0)),
    "layer_norm_bare": lambda x: F.layer_norm(x(2, 3, 4), 4),
    "linear": lambda x: F.linear(x(2, 3, 4), x.weight(4, 2), x.weight(2)),
    "logical": lambda x: (
        lambda a, b: [
            p.logical_and(a, b),
            p.logical_or(a, b),
            p.logical_xor(a, b),
            p.logical_not(a),
        ]
    )(x.flags(6), x.flags(6)),
    "lstm": partial(_recurrent, nn.LSTM, num_layers=2, direction="bidirect"),
    "lstm_lengths": lambda x: _recurrent(nn.LSTM, x, x.of([4, 2])),
    "masked_select": lambda x: p.masked_select(x(3, 4), x.flags(3, 4)),
    "meshgrid": lambda x: p.meshgrid(x(2), x(3)),
    "one_hot": lambda x: F.one_hot(x.ints(2, 3), 4),
    "pad_fed": lambda x: F.pad(
        x(1, 1, 2, 2, 3), x.setting([1, 0, 2, 1, 0, 1]), data_format="NCDHW"
    ),
    "pow": lambda x: (lambda v: [p.pow(v, 2.5), v**v])(x(2, 3, low=0.1)),
    "norm_frobenius": lambda x: p.linalg.norm(x(2, 3, 4), "fro", [1, 2]),
    "prelu": lambda x: (lambda v: [F.prelu(v, x.weight(3)), F.prelu(v, x.weight(1))])(
        x(2, 3, 2, 2)
    ),
    "remainder_ints": lambda x: x.ints(12, low=-9, high=9) % x.ints(12, low=2, high=5),
    "reshape": lambda x: p.reshape(x(2, 3, 4), [0, -1, 2]),
    "reshape_like": lambda x: (lambda v: p.reshape(v, [p.shape(v)[0] * 3, 4]))(x(2, 3, 4)),
    "rnn": partial(_recurrent, nn.SimpleRNN, activation="relu"),
    "roll": lambda x: (lambda v: [p.roll(v, [1, -4], [0, 1]), p.roll(v, 2)])(x(2, 3)),
    "round": lambda x: p.round(x.of([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2.6], dtype="float32")),
    "scale": lambda x: (lambda v: [p.scale(v, 2, 1), p.scale(v, 2, 1, False)])(x(2, 3)),
    "scale_ints": lambda x: x.ints(2, 3) * 3 - 1,
    "slice_fed": lambda x: p.slice(x(3, 4), [1], x.setting([1]), x.setting([3])),
    "split": lambda x: (lambda v: p.split(v, 3, 1) + p.split(v, [1, -1, 2], -1))(x(2, 6)),
    "squeeze": lambda x: (lambda v: [p.squeeze(v, [1, 2]), p.squeeze(v, -1)])(x(2, 1, 3, 1)),
    "stack": lambda x: p.stack([x(2, 3), x(2, 3)], -1),
    "strided_slice": lambda x: p.strided_slice(x(2, 6), [1], [-1], [-5], [-2]),
    "take_along_axis": lambda x: p.take_along_axis(
        x.of([[1.0, 2, 3], [4, 5, 6]], fixed=True), x.of([[2, 0], [1, 1]], fixed=True), 1
    ),
    "tile": lambda x: (lambda v: [p.tile(v, [2]), p.tile(v, [2, 1, 2])])(x(2, 3)),
    "tile_fed": lambda x: p.tile(x(2, 3), x.setting([2])),
    "topk": lambda x: (lambda v: [*p.topk(v, 2), *p.topk(v, 1, 0, largest=False)])(x(3, 4)),
    "transpose": lambda x: p.transpose(x(2, 3, 4), [2, 0, 1]),
    "unsqueeze": lambda x: (lambda v: [p.unsqueeze(v, [2, 0]), p.unsqueeze(v, -1)])(x(2, 3)),
    "where": lambda x: p.where(x.flags(2, 3), x(2, 3), x(2, 3)),
}
