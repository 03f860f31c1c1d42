"""Which layers are emulated in low precision, and how they round."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from tensortap.ops.buffers import copy
from tensortap.ops.formats import FORMATS, Format
from tensortap.ops.tensors import FLOAT32, Array, DType
from tensortap.pipeline.errors import UserError, listing

_BY_NAME: dict[str, Format | None] = {"fp32": None} | {form.name: form for form in FORMATS}
_BY_DTYPE = {form.dtype: form for form in FORMATS}
_OVERFLOWS = ("inf", "saturate")


class Rounding(NamedTuple):
    format: Format
    saturate: bool

    def in_place(self, x: Array) -> Array:
        self.format.round_in_place(x, self.saturate)
        return x

    def copied(self, x: Array) -> Array:
        return self.in_place(copy(x))


@dataclass(frozen=True, slots=True)
class Precision:
    """Kernels compute in float32; `format` is what layers outside `keep` store. None is float32.

    A `local` precision runs beside float32, which must come first, and takes each layer's inputs
    from there. Its tensors are those of each layer alone in low precision.
    """

    format: Format | None = None
    saturate: bool = False
    keep: frozenset[str] = frozenset()
    local: bool = False

    @classmethod
    def named(cls, name: str, overflow: str = "inf", keep: frozenset[str] = frozenset()) -> Self:
        if name not in _BY_NAME:
            raise UserError(f"There is no precision {name!r}. Choose from {listing(_BY_NAME)}.")
        if overflow not in _OVERFLOWS:
            raise UserError(
                f"There is no overflow {overflow!r}. Choose from {listing(_OVERFLOWS)}."
            )
        return cls(_BY_NAME[name], overflow == "saturate", keep)

    @property
    def name(self) -> str:
        return "fp32" if self.format is None else self.format.name

    @property
    def overflow(self) -> str:
        return "saturate" if self.saturate else "inf"

    def rounding(self, layer: str, declared: DType) -> Rounding | None:
        """How `layer` stores a tensor. One that the model declares as half keeps that format."""
        form = self.format if declared == FLOAT32 else _BY_DTYPE.get(declared)
        return None if form is None or layer in self.keep else Rounding(form, self.saturate)
