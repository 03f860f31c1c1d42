"""Slices, gathers and embeddings."""

import numpy as np

from tensortap.pipeline.frontends.paddle.builder import Builder, Operand, translates

_BEFORE_THE_START = np.iinfo(np.int64).min
_PAST_THE_END = np.iinfo(np.int64).max


@translates("slice", "strided_slice")
def _slice(op: Builder) -> str:
    def bound(name: str) -> Operand:
        return op.index_list(name, f"{name.title()}Tensor", f"{name.title()}TensorList")

    axes, dropped = op.integers("axes"), op.integers("decrease_axis", default=())
    ends, steps = bound("ends"), "" if op.kind == "slice" else bound("strides")
    if steps and (isinstance(steps, str) or min(steps) < 0):
        # Going backwards, an end of -1 lies before the first value.
        is_open = op.emit("And", op.emit("Less", steps, [0]), op.emit("Equal", ends, [-1]))
        ends = op.emit("Where", is_open, [_BEFORE_THE_START], ends)
    if 0 not in axes:
        op.keep_lod("Input")
    out = op.emit("Slice", op.input("Input"), bound("starts"), ends, axes, steps)
    if dropped:
        out = op.as_declared(op.emit("Squeeze", out, dropped), op.rank("Input") - len(dropped))
    return out


@translates("flip", "reverse")
def _flip(op: Builder) -> str:
    axes = op.integers("axis")
    back = [-1] * len(axes)
    return op.emit("Slice", op.input(), back, [_BEFORE_THE_START] * len(axes), axes, back)


@translates("roll")
def _roll(op: Builder) -> str:
    x, axes = op.input(), op.integers("axis", default=())
    out = x if axes else op.emit("Reshape", x, [-1])
    for axis, shift in zip(axes or [0], op.integers("shifts", "ShiftsTensor"), strict=True):
        cut = op.emit("Mod", [-shift], op.emit("Gather", op.emit("Shape", out), [axis]))
        tail = op.emit("Slice", out, cut, [_PAST_THE_END], [axis])
        out = op.emit("Concat", tail, op.emit("Slice", out, [0], cut, [axis]), axis=axis)
    return out if axes else op.emit("Reshape", out, op.emit("Shape", x))


@translates("gather")
def _gather(op: Builder) -> str:
    index = op.input("Index")
    if op.rank("Index") == 2:  # a column, which Paddle takes as a list
        index = op.emit("Squeeze", index, [1])
    return op.emit("Gather", op.input(), index, axis=op.integer("axis", "Axis", default=0))


@translates("index_select")
def _index_select(op: Builder) -> str:
    return op.emit("Gather", op.input(), op.input("Index"), axis=op.integer("dim", default=0))


@translates("gather_nd")
def _gather_nd(op: Builder) -> str:
    return op.emit("GatherND", op.input(), op.cast(op.input("Index"), np.int64))


@translates("take_along_axis")
def _take_along_axis(op: Builder) -> dict[str, str]:
    out = op.emit("GatherElements", op.input("Input"), op.input("Index"), axis=op.integer("Axis"))
    return {"Out": out, "Result": out}


@translates("index_sample")
def _index_sample(op: Builder) -> str:
    return op.emit("GatherElements", op.input(), op.input("Index"), axis=1)


@translates("masked_select")
def _masked_select(op: Builder) -> str:
    return op.emit("Compress", op.input(), op.emit("Reshape", op.input("Mask"), [-1]))


@translates("where_index")
def _where_index(op: Builder) -> str:
    return op.emit("Transpose", op.emit("NonZero", op.input("Condition")), perm=[1, 0])


@translates("tril_triu", "tril", "triu")
def _triangle(op: Builder) -> str:
    diagonal = op.constant(op.integer("diagonal", default=0), np.int64)
    lower = op.flag("lower", default=op.kind == "tril")
    return op.emit("Trilu", op.input(), diagonal, upper=int(not lower))


def _ids(op: Builder, slot: str) -> str:
    """The first versions take their ids with a last axis of length 1."""
    op.keep_lod(slot)
    return op.input(slot) if op.kind.endswith("_v2") else op.emit("Squeeze", op.input(slot), [-1])


@translates("lookup_table", "lookup_table_v2")
def _embedding(op: Builder) -> str:
    ids, padding = _ids(op, "Ids"), op.integer("padding_idx", default=-1)
    rows = op.emit("Gather", op.input("W"), ids)
    if padding == -1:
        return rows
    is_padding = op.emit("Equal", ids, op.constant(padding, op.dtype("Ids")))
    zero = op.constant(0, op.dtype("W"))
    return op.emit("Where", op.emit("Unsqueeze", is_padding, [-1]), zero, rows)


@translates("one_hot", "one_hot_v2")
def _one_hot(op: Builder) -> str:
    depth = op.scalar("depth", "depth_tensor", dtype=np.dtype(np.int64))
    return op.emit("OneHot", _ids(op, "X"), depth, op.constant([0, 1], np.float32))
