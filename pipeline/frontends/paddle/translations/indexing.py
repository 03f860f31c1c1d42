"""Slices, gathers and embeddings."""

import numpy as np

from tensortap.pipeline.frontends.paddle.builder import Builder, Operand, translates

_BEFORE_THE_START = np.iinfo(np.int64).min
_PAST_THE_END = np.iinfo(np.int64).max


def _sliced(op: Builder, x: str, steps_name: str) -> str:
    def bound(name: str) -> Operand:
        return op.index_list(name, f"{name.title()}Tensor", f"{name.title()}TensorList")

    ends, steps = bound("ends"), steps_name and bound(steps_name)
    if steps and (isinstance(steps, str) or min(steps) < 0):
        # Going backwards, an end of -1 lies before the first value.
        is_open = op.emit("And", op.emit("Less", steps, [0]), op.emit("Equal", ends, [-1]))
        ends = op.emit("Where", is_open, [_BEFORE_THE_START], ends)
    return op.emit("Slice", x, bound("starts"), ends, op.integers("axes"), steps)


@translates("slice", "strided_slice")
def _slice(op: Builder) -> str:
    if 0 not in op.integers("axes"):
        op.keep_lod("Input")
    out = _sliced(op, op.input("Input"), "" if op.kind == "slice" else "strides")
    if dropped := op.integers("decrease_axis", default=()):
        out = op.as_declared(op.emit("Squeeze", out, dropped), op.rank("Input") - len(dropped))
    return out


@translates("set_value")
def _set_value(op: Builder) -> str:
    """The same slice of the values' numbers says where the new ones go."""
    x, zero, one = op.input("Input"), op.constant(0, np.int64), op.constant(1, np.int64)
    shape = op.emit("Shape", x)
    places = op.emit("Reshape", op.emit("Range", zero, op.emit("Size", x), one), shape, allowzero=1)
    places = _sliced(op, places, "steps") if op.has("axes") else places
    dropped, added = (op.integers(f"{kind}_axes", default=()) for kind in ("decrease", "none"))
    added = [axis + at - sum(x < axis for x in dropped) for at, axis in enumerate(added)]
    for primitive, axes in (("Squeeze", dropped), ("Unsqueeze", added)):
        places = op.emit(primitive, places, axes) if axes else places
    if not (values := op.optional("ValueTensor")):
        names = (
            "values",
            *(f"{kind}_values" for kind in ("fp32", "fp64", "int32", "int64", "bool")),
        )
        listed = op.value(next(filter(op.has, names), "values"))
        values = op.constant(
            np.reshape(listed, op.integers("shape", default=())), op.dtype("Input")
        )
    flat = (
        op.emit("Reshape", y, [-1])
        for y in (x, places, op.emit("Expand", values, op.emit("Shape", places)))
    )
    return op.emit("Reshape", op.emit("ScatterElements", *flat), shape, allowzero=1)


@translates("select_input")
def _select_input(op: Builder) -> str:
    """The inputs may differ in shape and in rank, so each is chosen from all of them end to end."""
    number = op.emit("Reshape", op.cast(op.input("Mask"), np.int64), [1])

    def chosen(vectors: list[str]) -> str:
        sizes = op.join([0], *(op.emit("Shape", vector) for vector in vectors))
        ends = op.emit("CumSum", sizes, op.constant(0, np.int64))
        span = (op.emit("Gather", ends, at) for at in (number, op.emit("Add", number, [1])))
        return op.emit("Slice", op.emit("Concat", *vectors, axis=0), *span)

    values = chosen([op.emit("Reshape", x, [-1]) for x in op.inputs()])
    return op.emit(
        "Reshape", values, chosen([op.emit("Shape", x) for x in op.inputs()]), allowzero=1
    )


@translates("print")
def _print(op: Builder) -> str:
    op.keep_lod("In")
    return op.input("In")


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
