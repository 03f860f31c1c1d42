"""What the classifier knows of a model or a profile: steps, and who reads each one's result."""

import functools
import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from tensortap.ops.tensors import Shape


class Family(Enum):
    """Formats within a family differ in rank or block size, and serve the same operators."""

    PLAIN = auto()
    CHANNEL_BLOCKS = auto()  # the vendor's 5HD and 6HD
    MATRIX_BLOCKS = auto()  # NZ
    FILTERS = auto()
    OTHER = auto()  # an OpenCL image, for one


class Role(Enum):
    VIEW = auto()  # rearranges its values
    COPY = auto()  # casts or moves them
    HEAVY = auto()  # needs a heavy format
    POINTWISE = auto()
    OTHER = auto()


_FAMILIES = {
    Family.PLAIN: r"[NCDHWL]+|DefaultFormat",
    Family.CHANNEL_BLOCKS: r"ND?C1HWC0.*",
    Family.MATRIX_BLOCKS: r"FRACTAL_NZ.*",
    Family.FILTERS: r"FRACTAL_Z.*|C1HWNCoC0",
}
# Operators as ONNX, Paddle and CANN name them. CANN adds a version, and D for constant operands.
_ROLES = {
    Role.VIEW: (
        r"(reshape|flatten|flatten_contiguous_range|(un)?squeeze|expand_?dims|view|as_?strided"
        r"|(confusion)?transpose|permute)(v?\d)?d?"
    ),
    Role.COPY: r"cast(like)?|calib(_once)?|io_copy(_once)?|identity|dropout|assign|tensormove",
    Role.HEAVY: r"(?!global).*(conv(?!ert)|matmul|gemm|pool|resize|interp|fullyconnection).*|fc",
    Role.POINTWISE: (
        r"(hard_?)?(sigmoid|swish)|(leaky_?|p)?relu6?|tanh|exp|log|sqrt|neg|abs|clip|erf|gelu|silu"
        r"|softplus|scale|(elementwise_)?(add|sub|mul|div|pow)|realdiv|muls|adds"
    ),
}


@functools.lru_cache(256)
def family_of(layout: str) -> Family:
    matches = (key for key, names in _FAMILIES.items() if re.fullmatch(names, layout, re.I))
    return next(matches, Family.OTHER)


@functools.lru_cache(4096)
def role_of(op: str) -> Role:
    matches = (key for key, names in _ROLES.items() if re.fullmatch(names, op, re.I))
    return next(matches, Role.OTHER)


class Repacking(NamedTuple):
    """`shape` is the plain side's. `bytes` are those read and written, padding included."""

    input_format: str
    output_format: str
    shape: Shape | None
    bytes: int | None

    @property
    def leaves(self) -> Family:
        return family_of(self.input_format)

    @property
    def enters(self) -> Family:
        return family_of(self.output_format)


@dataclass(slots=True, eq=False)
class Step:
    """A layer or a task. A flow is a list of them in execution order."""

    name: str
    op: str
    repacking: Repacking | None = None
    is_output: bool = False
    readers: list["Step"] = field(default_factory=list)

    @property
    def passes_values_on(self) -> bool:
        if self.repacking:
            return self.repacking.leaves is self.repacking.enters is Family.PLAIN
        return role_of(self.op) in (Role.VIEW, Role.COPY)
