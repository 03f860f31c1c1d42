"""Reductions, running sums and ranking, on tensors of any rank."""

import math

import numpy as np

from tensortap.pipeline.frontends.paddle.builder import Builder, Operand, translates

_REDUCTIONS = {
    "frobenius_norm": "ReduceL2",
    "logsumexp": "ReduceLogSumExp",
    "mean": "ReduceMean",
    "reduce_all": "ReduceMin",
    "reduce_amax": "ReduceMax",
    "reduce_amin": "ReduceMin",
    "reduce_any": "ReduceMax",
    "reduce_max": "ReduceMax",
    "reduce_mean": "ReduceMean",
    "reduce_min": "ReduceMin",
    "reduce_prod": "ReduceProd",
    "reduce_sum": "ReduceSum",
}


@translates(*_REDUCTIONS)
def _reduction(op: Builder) -> str:
    x, axes = op.input(), op.integers("dim" if op.has("dim") else "axis", default=())
    if op.kind == "reduce_sum" and op.output_dtype not in (None, op.dtype()):
        x = op.cast(x, op.output_dtype or op.dtype())
    return _reduce(op, _REDUCTIONS[op.kind], x, [] if op.flag("reduce_all") else axes)


def _reduce(op: Builder, primitive: str, x: str, axes: list[int]) -> str:
    """No axes means all of them."""
    rank, keeps = op.rank(), op.flag("keep_dim") or op.flag("keepdim")
    if not (axes and rank):
        axes = list(range(rank))
    if not {0, -rank}.intersection(axes):
        op.keep_lod()
    out = op.emit(primitive, x, axes, keepdims=int(keeps))
    return op.as_declared(out, rank if keeps else rank - len(axes))


@translates("p_norm")
def _p_norm(op: Builder) -> str:
    x, order = op.input(), op.number("porder", default=2)
    axes = [] if op.flag("asvector") else [op.integer("axis", default=-1)]
    if order in (1, 2):
        return _reduce(op, f"ReduceL{order:.0f}", x, axes)
    size = op.emit("Abs", x)
    if math.isinf(order):
        return _reduce(op, "ReduceMax" if order > 0 else "ReduceMin", size, axes)
    if order == 0:
        return _reduce(op, "ReduceSum", op.emit("Sign", size), axes)
    total = _reduce(op, "ReduceSum", op.emit("Pow", size, op.constant(order)), axes)
    return op.emit("Pow", total, op.constant(1 / order))


@translates("arg_max", "arg_min")
def _arg_extreme(op: Builder) -> str:
    primitive, keeps = "ArgMax" if op.kind == "arg_max" else "ArgMin", op.flag("keepdims")
    if op.flag("flatten"):
        out = op.emit(primitive, op.emit("Reshape", op.input(), [-1]), axis=0)
        out = op.emit("Reshape", out, [] if op.output_rank == 0 else [1] * (op.output_rank or 1))
    else:
        out = op.emit(primitive, op.input(), axis=op.integer("axis"), keepdims=int(keeps))
        out = op.as_declared(out, op.rank() - (not keeps))
    dtype = op.named_dtype(default=np.dtype(np.int64))
    return out if dtype == np.int64 else op.cast(out, dtype)


@translates("cumsum")
def _cumsum(op: Builder) -> str:
    x = op.emit("Reshape", op.input(), [-1]) if op.flag("flatten") else op.input()
    if op.output_dtype not in (None, op.dtype()):
        x = op.cast(x, op.output_dtype or op.dtype())
    axis = op.constant(op.integer("axis", default=-1), np.int64)
    return op.emit("CumSum", x, axis, **{k: int(op.flag(k)) for k in ("exclusive", "reverse")})


@translates("top_k", "top_k_v2", "argsort")
def _top_k(op: Builder) -> dict[str, str]:
    x, axis = op.input(), op.integer("axis", default=-1) % op.rank()
    count: Operand
    if op.kind == "argsort":
        count, largest = op.emit("Shape", x, start=axis, end=axis + 1), op.flag("descending")
    else:
        count, largest = op.index_list("k", "K"), op.flag("largest", True)
    outputs = op.emit_several(2, "TopK", x, count, axis=axis, largest=int(largest))
    if axis:
        op.keep_lod()
    return dict(zip(("Out", "Indices"), outputs, strict=True))
