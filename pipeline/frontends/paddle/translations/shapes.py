"""Ops that change a shape, join or part tensors, or make one from nothing."""

import math

import numpy as np

from tensortap.ops.tensors import DType
from tensortap.pipeline.frontends.paddle.builder import Builder, Operand, translates
from tensortap.pipeline.ir.sources import SMALL_VALUES

_VALUE_LISTS = (
    "values",
    "fp32_values",
    "fp64_values",
    "int32_values",
    "int64_values",
    "bool_values",
)


def _regrouped(op: Builder, out: str) -> str:
    if op.keeps_rows():
        op.keep_lod()
    return out


@translates("reshape", "reshape2")
def _reshape(op: Builder) -> str:
    shape = op.index_list("shape", "ShapeTensor", "Shape")
    return _regrouped(op, op.emit("Reshape", op.input(), shape))


@translates("flatten", "flatten2")
def _flatten(op: Builder) -> str:
    return _regrouped(op, op.emit("Flatten", op.input(), axis=op.integer("axis", default=1)))


@translates("flatten_contiguous_range")
def _flatten_range(op: Builder) -> str:
    x, rank = op.input(), max(op.rank(), 1)
    start, stop = (op.integer(name) % rank for name in ("start_axis", "stop_axis"))
    rest: Operand = op.emit("Shape", x, start=stop + 1) if stop + 1 < rank else []
    return _regrouped(op, op.emit("Reshape", x, op.join([0] * start, [-1], rest)))


@translates("squeeze", "squeeze2")
def _squeeze(op: Builder) -> str:
    """Paddle passes over a named axis whose length is not 1."""
    dims, named = op.dims(), op.integers("axes", default=())
    if not named:
        return _regrouped(op, op.emit("Squeeze", op.input()))
    axes = sorted({axis % len(dims) for axis in named if dims and dims[axis] in (1, -1)})
    if len(dims) - len(axes) < (op.output_rank or 0):  # the open ones stay, too
        axes = [axis for axis in axes if dims[axis] == 1]
    out = op.emit("Squeeze", op.input(), axes) if axes else op.input()
    return _regrouped(op, op.as_declared(out, len(dims) - len(axes)))


@translates("unsqueeze", "unsqueeze2")
def _unsqueeze(op: Builder) -> str:
    """Each axis counts in the shape that the one before it left."""
    is_new = [False] * op.rank()
    for axis in op.integers("axes", "AxesTensorList", "AxesTensor"):
        is_new.insert(axis % (len(is_new) + 1), True)
    axes = [axis for axis, new in enumerate(is_new) if new]
    return _regrouped(op, op.emit("Unsqueeze", op.input(), axes))


@translates("transpose", "transpose2")
def _transpose(op: Builder) -> str:
    return op.emit("Transpose", op.input(), perm=[a % op.rank() for a in op.integers("axis")])


@translates("concat")
def _concat(op: Builder) -> str:
    if axis := op.integer("axis", "AxisTensor", default=0) % op.rank():
        op.keep_lod()
    return op.emit("Concat", *op.inputs(), axis=axis)


@translates("stack")
def _stack(op: Builder) -> str:
    axis = op.integer("axis", default=0)
    return op.emit("Concat", *(op.emit("Unsqueeze", x, [axis]) for x in op.inputs()), axis=axis)


@translates("split")
def _split(op: Builder) -> list[str]:
    x, count = op.input(), op.output_count
    if axis := op.integer("axis", "AxisTensor", default=0) % op.rank():
        op.keep_lod()
    if not op.has("sections", "SectionsTensorList"):
        return op.emit_several(count, "Split", x, axis=axis, num_outputs=count)
    sections = op.index_list("sections", "SectionsTensorList")
    if isinstance(sections, str) or -1 in sections:  # which stands for the rest
        length = op.emit("Shape", x, start=axis, end=axis + 1)
        rest = op.emit("Sub", length, op.emit("ReduceSum", op.emit("Max", sections, [0])))
        sections = op.emit("Where", op.emit("Less", sections, [0]), rest, sections)
    return op.emit_several(count, "Split", x, sections, axis=axis)


@translates("unstack", "unbind")
def _unstack(op: Builder) -> list[str]:
    axis, indices = op.integer("axis", default=0), range(op.output_count)
    parts = (op.emit("Gather", op.input(), op.constant(i, np.int64), axis=axis) for i in indices)
    return [op.as_declared(part, op.rank() - 1) for part in parts]


@translates("expand", "tile")
def _tile(op: Builder) -> str:
    """The first version of expand repeats, as tile does."""
    if op.kind == "expand":
        times = op.index_list("expand_times", "ExpandTimes", "expand_times_tensor")
    else:
        times = op.index_list("repeat_times", "RepeatTimes", "repeat_times_tensor")
    x = op.input()
    rank = op.output_rank or max(op.rank(), 0 if isinstance(times, str) else len(times))
    if rank > op.rank():
        x = op.emit("Unsqueeze", x, range(rank - op.rank()))
    elif isinstance(times, str):
        times = op.emit("Slice", op.join([1] * rank, times), [-rank], [2 * rank])
    else:
        times = op.join([1] * (rank - len(times)), times)
    return op.emit("Tile", x, times)


@translates("expand_v2")
def _expand(op: Builder) -> str:
    """-1 keeps an axis as it is, which 1 does in a broadcast."""
    shape = op.index_list("shape", "Shape", "expand_shapes_tensor")
    shape = op.emit("Abs", shape) if isinstance(shape, str) else [abs(n) for n in shape]
    return op.emit("Expand", op.input(), shape)


@translates("expand_as", "expand_as_v2")
def _expand_as(op: Builder) -> str:
    x, like = op.input(), op.optional("Y") or op.optional("target_tensor")
    shape = op.emit("Shape", like) if like else op.integers("target_shape")
    if op.kind == "expand_as":
        return op.emit("Tile", x, op.emit("Div", shape, op.emit("Shape", x)))
    return op.emit("Expand", x, shape)


@translates("meshgrid")
def _meshgrid(op: Builder) -> list[str]:
    vectors = op.inputs()
    shape = op.join(*(op.emit("Shape", vector) for vector in vectors))
    columns = ([-1, *[1] * trailing] for trailing in reversed(range(len(vectors))))
    pairs = zip(vectors, columns, strict=True)
    return [op.emit("Expand", op.emit("Reshape", *pair), shape) for pair in pairs]


@translates("shape")
def _shape(op: Builder) -> str:
    shape = op.emit("Shape", op.input("Input"))
    return shape if op.output_dtype == np.int64 else op.cast(shape, np.int32)


@translates("size")
def _size(op: Builder) -> str:
    return op.as_declared(op.emit("Size", op.input("Input")), 0)


@translates("fill_constant")
def _fill_constant(op: Builder) -> str:
    return _filled(op, op.index_list("shape", "ShapeTensor", "ShapeTensorList"), op.named_dtype())


@translates("fill_any_like", "fill_zeros_like")
def _fill_like(op: Builder) -> str:
    op.keep_lod()
    return _filled(op, op.emit("Shape", op.input()), op.named_dtype(default=op.dtype()))


@translates("fill_constant_batch_size_like")
def _fill_batch(op: Builder) -> str:
    shape, at = op.integers("shape"), op.integer("output_dim_idx", default=0)
    axis = op.integer("input_dim_idx", default=0)
    length = op.emit("Shape", op.input("Input"), start=axis, end=axis + 1)
    return _filled(op, op.join(shape[:at], length, shape[at + 1 :]), op.named_dtype())


def _filled(op: Builder, shape: Operand, dtype: DType) -> str:
    if op.is_computed("value", "ValueTensor"):
        return op.emit("Expand", op.scalar("value", "ValueTensor", dtype=dtype), shape)
    value: float = op.number("value", "ValueTensor", default=0)
    if op.has("str_value") and not op.optional("ValueTensor"):  # exact, where `value` is float32
        text = str(op.value("str_value"))
        value = int(text) if text.lstrip("-").isdecimal() else float(text)
    if isinstance(shape, str) or math.prod(shape) > SMALL_VALUES:
        return op.emit("Expand", op.constant(value, dtype), shape)
    return op.constant(np.full(tuple(shape), value), dtype)


@translates("assign_value")
def _assign_value(op: Builder) -> str:
    values = next((op.value(name) for name in _VALUE_LISTS if op.has(name)), ())
    return op.constant(np.reshape(values, op.integers("shape", default=[-1])), op.named_dtype())


@translates("range")
def _range(op: Builder) -> str:
    dtype = op.dtype("Start")
    return op.emit("Range", *(op.scalar(slot, dtype=dtype) for slot in ("Start", "End", "Step")))
