"""The sequence ops. Their offsets are ordinary int64 tensors, which the scope keeps track of."""

import numpy as np

from tensortap.ops.kernels.sequence import DOMAIN, POOLS
from tensortap.pipeline.frontends.paddle.builder import Builder, translates


def _levels(op: Builder, slot: str) -> tuple[str, ...]:
    if not op.lod(slot):
        raise ValueError(f"its input {op.input(slot)!r} has no LoD")
    return op.lod(slot)


@translates("sequence_pool")
def _pool(op: Builder) -> str:
    *outer, offsets = _levels(op, "X")
    op.output_lod = tuple(outer)
    mode = op.choice("pooltype", {name: name for name in POOLS}, "AVERAGE")
    empty = op.number("pad_value", default=0)
    return op.emit("SequencePool", op.input(), offsets, domain=DOMAIN, mode=mode, pad_value=empty)


@translates("sequence_softmax")
def _softmax(op: Builder) -> str:
    op.keep_lod()
    return op.emit("SequenceSoftmax", op.input(), _levels(op, "X")[-1], domain=DOMAIN)


@translates("sequence_expand_as")
def _expand_as(op: Builder) -> str:
    op.keep_lod("Y")
    return op.emit(
        "SequenceExpandAs", op.input(), op.input("Y"), _levels(op, "Y")[0], domain=DOMAIN
    )


@translates("sequence_expand")
def _expand(op: Builder) -> str:
    repeats = _levels(op, "Y")[op.integer("ref_level", default=-1)]
    own = op.lod()[0] if op.lod() and op.declared().lod_levels else ""
    out, offsets = op.emit_several(2, "SequenceExpand", op.input(), repeats, own, domain=DOMAIN)
    op.output_lod = (offsets,) if own else ()
    return out


@translates("lod_reset")
def _lod_reset(op: Builder) -> str:
    """The new offsets are Y's LoD, or else Y's values, or else an attribute."""
    if not op.optional("Y"):
        levels: tuple[str, ...] = (op.constant(op.integers("target_lod"), np.int64),)
    elif op.declared("Y").lod_levels or op.dtype("Y").kind not in "iu":
        levels = _levels(op, "Y")
    else:
        levels = (op.emit("Reshape", op.cast(op.input("Y"), np.int64), [-1]),)
    op.output_lod = (*_levels(op, "X"), *levels) if op.flag("append") else levels
    return op.emit("LodReset", op.input(), levels[-1], domain=DOMAIN)
