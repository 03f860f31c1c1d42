"""Trial runs of vision operators, which load and compile whatever a first call needs."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np

from tensortap.ops.tensors import TensorType
from tensortap.ops.vision import geometry, pixels
from tensortap.ops.vision.operators import VISION_OPS
from tensortap.pipeline.errors import dims

_MAX_BYTES = 1 << 30


@dataclass(frozen=True, slots=True)
class Trial:
    """`calls` has the attributes of each call that turns such inputs into such outputs."""

    op: str
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    calls: tuple[dict[str, Any], ...]

    @classmethod
    def checked(
        cls,
        op: str,
        inputs: tuple[TensorType, ...],
        outputs: tuple[TensorType, ...],
        attributes: Mapping[str, Any],
    ) -> Self:
        """A ValueError says why no call can give these outputs."""
        operator = VISION_OPS[op]
        attributes = operator.with_outputs(attributes, len(outputs))
        calls = [arguments | attributes for arguments in _arguments(op, inputs[0], outputs[0])]
        results = [operator.types(*inputs, **call) for call in calls]
        fitting = [call for call, result in zip(calls, results, strict=True) if result == outputs]
        if not fitting:
            possible = " or ".join(dict.fromkeys(map(described, results)))
            raise ValueError(f"{described(inputs)} gives {possible}, not {described(outputs)}")
        if sum(tensor.nbytes for tensor in inputs + outputs) > _MAX_BYTES:
            raise ValueError(f"its tensors take more than the limit of {_MAX_BYTES >> 30} GiB")
        return cls(op, inputs, outputs, tuple(fitting))

    def run(self) -> float:
        """The seconds that its calls take together."""
        arrays = [np.ones(tensor.shape, tensor.dtype) for tensor in self.inputs]
        start = time.perf_counter()
        with np.errstate(all="ignore"):
            for call in self.calls:
                VISION_OPS[self.op].kernel(*arrays, **call)
        return time.perf_counter() - start


def described(tensors: Sequence[Any]) -> str:
    runs = ((f"{x.dtype} {dims(x.shape)}", len([*run])) for x, run in itertools.groupby(tensors))
    return ", ".join(text if count == 1 else f"{count} x {text}" for text, count in runs)


def _arguments(op: str, x: TensorType, out: TensorType) -> Iterator[dict[str, Any]]:
    """Candidates for the attributes that a preload file does not hold."""
    match op:
        case "ConvertTo":
            names = get_args(pixels.TypeName)
            yield from ({"dtype": name} for name in names if pixels.named_type(name) == out.dtype)
        case "Reduce":
            choices = itertools.product(get_args(geometry.Reduction), get_args(geometry.Side))
            yield from ({"operation": operation, "over": over} for operation, over in choices)
        case "Rotate":
            yield from ({"angle": angle} for angle in get_args(geometry.Angle))
        case "ThresholdBinary":
            yield {"thresh": 0.0}
        case "Tile":
            pairs = itertools.zip_longest(out.shape[: x.ndim], x.shape, fillvalue=1)
            yield {"repeats": [max(1, length // own) for length, own in pairs]}
        case "Transpose":
            if sorted(x.shape) != sorted(out.shape):
                raise ValueError(f"{dims(out.shape)} is no rearrangement of {dims(x.shape)}")
            unused = list(range(x.ndim))[::-1]  # among equal lengths, the default order: reversed
            yield {"axes": [_taken(unused, x, length) for length in out.shape]}
        case _:
            yield {}


def _taken(unused: list[int], x: TensorType, length: int) -> int:
    return unused.pop([x.shape[axis] for axis in unused].index(length))
