"""Each of Paddle-Lite's ops as the Paddle ops that it stands for, whose translations then serve."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tensortap.pipeline.frontends.lite.kernels import Kernel
from tensortap.pipeline.frontends.paddle.program import Op, Slots

# For each of an activation's attributes, the name that it has in a convolution.
_IN_A_CONVOLUTION: dict[str, dict[str, str]] = {
    **{name: {} for name in ("abs", "gelu", "relu", "sigmoid", "tanh")},
    "hard_sigmoid": {"slope": "slope", "offset": "offset"},
    "hard_swish": {name: f"hard_swish_{name}" for name in ("threshold", "scale", "offset")},
    "leaky_relu": {"alpha": "leaky_relu_alpha"},
    "prelu": {"mode": "prelu_mode"},
    "relu6": {"threshold": "fuse_brelu_threshold"},
    "swish": {"beta": "swish_scale"},
}
_IN_OTHER_OPS = _IN_A_CONVOLUTION | {
    "gelu": {"approximate": "approximate"},
    "leaky_relu": {"alpha": "alpha"},
    "relu6": {"threshold": "alpha"},
}
_CAST_TYPES = {"fp16": "float32", "fp32": "float32", "int32": "int32", "int64": "int64"}
_BYTE_IMAGES = 1  # a layout op's process_type


class _Step(NamedTuple):
    """An op whose X is the result so far."""

    kind: str
    attributes: Mapping[str, Any]
    inputs: Slots


def unfused(op: Op, kernel: Kernel) -> list[Op]:
    """In order, the last writing the op's outputs. Raises ValueError for an unknown form."""
    ops = [_head(op, kernel)]
    for number, (kind, attributes, inputs) in enumerate(_steps(op)):
        (slot,) = op.outputs.keys() & {"Out", "Output", "Y"}
        partial = (f"{op.outputs[slot][0]}#{number}",)
        ops[-1] = replace(ops[-1], outputs={slot: partial})
        ops.append(Op(op.type, kind, {"X": partial, **inputs}, op.outputs, attributes))
    return ops


def _head(op: Op, kernel: Kernel) -> Op:
    if op.attributes.get("padding_weights") or op.attributes.get("process_type") == _BYTE_IMAGES:
        raise ValueError("it takes padded weights or an image of bytes")
    source = {"X": op.inputs.get("Input", ())}
    if kernel.result_place:
        return replace(op, kind="assign", inputs=source)
    if kernel.op == "calib":
        if (dtype := _CAST_TYPES.get(kernel.alias.partition("_to_")[2])) is None:
            raise ValueError(f"its kernel is {kernel.alias!r}")
        return replace(op, kind="cast", inputs=source, attributes={"out_dtype": dtype})
    kind = re.sub(r"^fusion_(elementwise_\w+)_activation$", r"\1", op.type)
    return replace(op, kind=kind, attributes={**op.attributes, "activation_type": ""})


def _steps(op: Op) -> Iterator[_Step]:
    given = op.attributes
    if given.get("with_act"):
        yield _activation(op, "act_type", _IN_A_CONVOLUTION)
    elif op.type.startswith("fusion_elementwise_"):
        yield _activation(op, "act_type", _IN_OTHER_OPS)
    if given.get("scale_activation_type"):
        raise ValueError("it holds a scale op's activation, which the device may not apply")
    if residual := given.get("fuse_elementwise_op_type"):
        if residual not in ("elementwise_add", "fusion_elementwise_add_activation"):
            raise ValueError(f"it holds a {residual!r}")
        yield _Step("elementwise_add", {}, {"Y": op.inputs.get("SecondInput", ())})
        if residual != "elementwise_add":
            yield _Step("relu", {}, {})
    if given.get("fuse_scale"):
        yield _Step("scale", {"scale": given.get("scale"), "bias": given.get("bias")}, {})
    if given.get("activation_type"):
        yield _activation(op, "activation_type", _IN_OTHER_OPS)
    if given.get("fuse_scaleact"):
        yield _Step("scale", {"scale": given.get("scale1"), "bias": given.get("bias1")}, {})


def _activation(op: Op, key: str, known: Mapping[str, Mapping[str, str]]) -> _Step:
    if (kind := op.attributes.get(key, "")) not in known:
        raise ValueError(f"its {key} is {kind!r}")
    names = known[kind].items()
    attributes = {own: op.attributes[name] for own, name in names if name in op.attributes}
    slopes = op.inputs.get("Prelu_alpha") or op.inputs.get("Alpha")
    return _Step(kind, attributes, {"Alpha": slopes} if slopes else {})
