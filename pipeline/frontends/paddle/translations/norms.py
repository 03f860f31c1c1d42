"""Normalisation. The statistics that these ops save for training are unused."""

from tensortap.pipeline.frontends.paddle.builder import Builder, translates


def _epsilon(op: Builder) -> float:
    return op.number("epsilon", default=1e-5)


def _scale_and_bias(op: Builder, x: str, start: int = 1, end: int = 2) -> list[str]:
    """One that is left out changes nothing. It spans the axes of `x` from `start` to `end`."""
    return [
        op.optional(slot)
        or op.emit("Expand", op.constant(neutral), op.emit("Shape", x, start=start, end=end))
        for slot, neutral in (("Scale", 1), ("Bias", 0))
    ]


@translates("batch_norm", "sync_batch_norm")
def _batch_norm(op: Builder) -> str:
    op.keep_lod()
    x, moments = op.channels_first(), (op.input("Mean"), op.input("Variance"))
    out = op.emit("BatchNormalization", x, *_scale_and_bias(op, x), *moments, epsilon=_epsilon(op))
    return op.in_own_layout(out)


@translates("instance_norm")
def _instance_norm(op: Builder) -> str:
    x = op.input()
    return op.emit("InstanceNormalization", x, *_scale_and_bias(op, x), epsilon=_epsilon(op))


@translates("group_norm")
def _group_norm(op: Builder) -> str:
    x, groups = op.channels_first(), op.integer("groups")
    terms = _scale_and_bias(op, x)
    out = op.emit("GroupNormalization", x, *terms, epsilon=_epsilon(op), num_groups=groups)
    return op.in_own_layout(out)


@translates("layer_norm")
def _layer_norm(op: Builder) -> str:
    op.keep_lod()
    x, axis = op.input(), op.integer("begin_norm_axis", default=1)
    terms = _scale_and_bias(op, x, axis, op.rank())
    if axis != op.rank() - 1:  # Paddle keeps both flat
        terms = [op.emit("Reshape", term, op.emit("Shape", x, start=axis)) for term in terms]
    return op.emit("LayerNormalization", x, *terms, axis=axis, epsilon=_epsilon(op))


@translates("affine_channel")
def _affine_channel(op: Builder) -> str:
    shape = [-1, *[1] * (op.rank() - 2)]
    scale, bias = (op.reshaped(op.input(slot), shape) for slot in ("Scale", "Bias"))
    return op.in_own_layout(op.emit("Add", op.emit("Mul", op.channels_first(), scale), bias))


@translates("lrn")
def _lrn(op: Builder) -> str:
    """ONNX divides alpha by the window's size, and Paddle does not."""
    size, beta, bias = op.integer("n"), op.number("beta"), op.number("k")
    x, alpha = op.channels_first(), op.number("alpha") * size
    return op.in_own_layout(op.emit("LRN", x, size=size, alpha=alpha, beta=beta, bias=bias))


@translates("norm")
def _l2_normalise(op: Builder) -> str:
    squares = op.emit("ReduceSumSquare", op.input(), [op.integer("axis")])
    length = op.emit("Sqrt", op.emit("Add", squares, op.constant(_epsilon(op))))
    return op.emit("Div", op.input(), length)
