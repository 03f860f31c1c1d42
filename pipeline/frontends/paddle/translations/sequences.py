"""The sequence ops. Their offsets are ordinary int64 tensors, which the scope keeps track of."""

import numpy as np

from tensortap.ops.kernels.sequence import DOMAIN, POOLS
from tensortap.pipeline.frontends.paddle.builder import Builder, Result, translates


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


@translates("sequence_reverse")
def _reverse(op: Builder) -> str:
    op.keep_lod()
    return op.emit("SequenceReverse", op.input(), _levels(op, "X")[-1], domain=DOMAIN)


@translates("sequence_pad")
def _pad(op: Builder) -> Result:
    inputs = op.input(), _levels(op, "X")[0], op.input("PadValue")
    length = op.integer("padded_length", default=-1)
    out, lengths = op.emit_several(2, "SequencePad", *inputs, domain=DOMAIN, length=length)
    return {"Out": out, "Length": lengths}


def _unpadded(op: Builder, slot: str) -> list[str]:
    lengths = op.cast(op.input("Length"), np.int64)
    return op.emit_several(2, "SequenceUnpad", op.input(slot), lengths, domain=DOMAIN)


@translates("sequence_unpad")
def _unpad(op: Builder) -> str:
    out, offsets = _unpadded(op, "X")
    op.output_lod = (offsets,)
    return out


@translates("sequence_conv")
def _conv(op: Builder) -> str:
    if op.flag("paddingTrainable") or op.integer("contextStride", default=1) != 1:
        raise ValueError("it has trainable padding or a stride")
    op.keep_lod()
    window = {"start": op.integer("contextStart", default=0), "length": op.integer("contextLength")}
    rows = op.emit("SequenceWindows", op.input(), _levels(op, "X")[-1], domain=DOMAIN, **window)
    return op.emit("MatMul", rows, op.input("Filter"))


@translates("crf_decoding")
def _crf_decoding(op: Builder) -> Result:
    """With a Label, it gives 1 where the best tag is that label. Padding gets 0."""
    is_padded = bool(op.optional("Length"))
    rows, offsets = (
        _unpadded(op, "Emission")
        if is_padded
        else (op.input("Emission"), _levels(op, "Emission")[0])
    )
    tags = op.emit("Viterbi", rows, offsets, op.input("Transition"), domain=DOMAIN)
    if op.optional("Label"):
        labels = _unpadded(op, "Label")[0] if is_padded else op.input("Label")
        tags = op.cast(op.emit("Equal", tags, labels), np.int64)
    if not is_padded:
        op.keep_lod("Emission")
        return {"ViterbiPath": tags}
    zero = op.constant(0, np.int64)
    tags, _ = op.emit_several(
        2, "SequencePad", op.emit("Reshape", tags, [-1]), offsets, zero, domain=DOMAIN
    )
    missing = op.emit("Sub", op.emit("Shape", op.input("Emission"), end=2), op.emit("Shape", tags))
    return {"ViterbiPath": op.emit("Pad", tags, op.join([0, 0], missing))}


def _recurrent(
    op: Builder, operator: str, gates: str, r: str, peepholes: str, *names: tuple[str, str]
) -> list[str]:
    known = {"identity": "Affine", "relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh"}
    op.keep_lod("Input")
    return op.emit_several(
        1 + (operator == "LSTM"),
        "SequenceRecurrent",
        *(gates, _levels(op, "Input")[0], op.emit("Transpose", r)),
        *(op.optional("H0"), op.optional("C0"), peepholes),
        domain=DOMAIN,
        operator=operator,
        activations=[op.choice(name, known, default) for name, default in names],
        reverse=op.flag("is_reverse"),
    )


@translates("gru")
def _gru(op: Builder) -> Result:
    """Its weights are two matrices end to end: those of both gates, then the candidate's."""
    size, flat = op.dims("Weight")[0], op.emit("Reshape", op.input("Weight"), [-1])
    ends = (0, 2 * size**2), (2 * size**2, 3 * size**2)
    parts = (op.emit("Reshape", op.emit("Slice", flat, [a], [b]), [size, -1]) for a, b in ends)
    gates, r = op.input("Input"), op.emit("Concat", *parts, axis=1)
    gates = op.emit("Add", gates, op.input("Bias")) if op.optional("Bias") else gates
    if not op.flag("origin_mode"):  # its update gate admits what ONNX's keeps
        op.choice("gate_activation", {"sigmoid": True}, "sigmoid")
        signs = op.constant(np.repeat([-1, 1, 1], size), op.dtype("Input"))
        gates, r = op.emit("Mul", gates, signs), op.emit("Mul", r, signs)
    functions = ("gate_activation", "sigmoid"), ("activation", "tanh")
    return {"Hidden": _recurrent(op, "GRU", gates, r, "", *functions)[0]}


@translates("lstm")
def _lstm(op: Builder) -> Result:
    """Its gates are candidate, input, forget and output. Three peepholes follow the bias."""
    size = op.dims("Weight")[0]

    def ordered(x: str, *gates: int) -> str:
        return op.emit("Gather", x, [g * size + at for g in gates for at in range(size)], axis=1)

    gates = op.emit("Add", *(ordered(op.input(slot), 1, 3, 2, 0) for slot in ("Input", "Bias")))
    peepholes = ordered(op.input("Bias"), 4, 6, 5) if op.flag("use_peepholes", True) else ""
    functions = (
        ("gate_activation", "sigmoid"),
        ("candidate_activation", "tanh"),
        ("cell_activation", "tanh"),
    )
    hidden, cell = _recurrent(
        op, "LSTM", gates, ordered(op.input("Weight"), 1, 3, 2, 0), peepholes, *functions
    )
    return {"Hidden": hidden, "Cell": cell}
