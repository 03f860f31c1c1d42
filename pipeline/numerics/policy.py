"""The numeric policy: a format for each tensor of each layer, and each layer's arithmetic."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self, TypeAlias

from tensortap.ops.arithmetic.schemes import Arithmetic
from tensortap.ops.formats.floats import BF16, FLOAT_FORMATS, FP16, FP32, TF32, FloatFormat
from tensortap.ops.formats.grids import Grid
from tensortap.ops.tensors import FLOAT32, DType
from tensortap.pipeline.errors import UserError, listing

Format: TypeAlias = FloatFormat | Grid
Role: TypeAlias = Literal["inputs", "weights", "outputs"]

INT8 = "int8"

_HALF_FORMATS = {form.dtype: form for form in (FP16, BF16)}
_UNBOUNDED = {FP16.name: TF32, BF16.name: BF16._replace(saturate=True)}
_OVERFLOWS = ("inf", "saturate")


def _is_fp16(form: Format | None) -> bool:
    return isinstance(form, FloatFormat) and form.name == FP16.name


class LayerNumerics(NamedTuple):
    """None is the type that the model declares. `tensors` has any that differ from their role.

    A layer with no `arithmetic`, or that does not store fp16, computes in float32.
    """

    inputs: Format | None = None
    weights: Format | None = None
    outputs: Format | None = None
    arithmetic: Arithmetic | None = None
    tensors: tuple[tuple[str, Format], ...] = ()


IN_FLOAT32 = LayerNumerics(FP32, FP32, FP32)


@dataclass(frozen=True)
class Numerics:
    """An argument of a run, and never part of a plan. `layers` are those that differ.

    `saturate` is the overflow of the half types that the model itself declares. With `local`, it
    runs beside float32, which must come first, and each layer takes its inputs from there. With
    `unbounded`, a half type keeps its digits but nothing overflows or underflows. One that is
    `integer` comes from a calibration or from the model, and names its grids layer by layer.
    """

    default: LayerNumerics = field(default_factory=LayerNumerics)
    layers: Mapping[str, LayerNumerics] = field(default_factory=dict)
    saturate: bool = False
    local: bool = False
    unbounded: bool = False
    integer: bool = False

    @classmethod
    def named(cls, precision: str, overflow: str = "inf", keep: Iterable[str] = ()) -> Self:
        """As the flags give it: one float format, and the layers that are kept in float32."""
        if precision not in (names := [form.name for form in FLOAT_FORMATS]):
            raise UserError(
                f"There is no precision {precision!r}. Choose from {listing([*names, INT8])}."
            )
        if overflow not in _OVERFLOWS:
            raise UserError(
                f"There is no overflow {overflow!r}. Choose from {listing(_OVERFLOWS)}."
            )
        saturate = overflow == "saturate"
        form = None if precision == FP32.name else FloatFormat(precision, saturate)
        return cls(LayerNumerics(form, form, form), saturate=saturate).keeping(keep)

    def computing(self, arithmetic: Arithmetic | None) -> Self:
        """With this arithmetic in every layer that has no numerics of its own."""
        return replace(self, default=self.default._replace(arithmetic=arithmetic))

    def with_grids(self, grids: Mapping[str, Mapping[str, Grid]]) -> Self:
        """For these tensors of these layers, unless they are kept."""
        layers = {
            name: self.default._replace(tensors=(*own.items(),)) for name, own in grids.items()
        }
        return replace(
            self, layers={**layers, **self.layers}, integer=bool(grids) and not self.rounds
        )

    def keeping(self, layers: Iterable[str]) -> Self:
        """With these layers in float32 as well."""
        return replace(self, layers={**self.layers, **dict.fromkeys(layers, IN_FLOAT32)})

    @cached_property
    def kept(self) -> frozenset[str]:
        return frozenset(name for name, layer in self.layers.items() if layer == IN_FLOAT32)

    @property
    def precision(self) -> str:
        form = self.default.outputs
        return INT8 if self.integer else form.name if isinstance(form, FloatFormat) else FP32.name

    @property
    def rounds(self) -> bool:
        """Whether it asks for anything but the types that the model declares."""
        return self.integer or self.default.outputs is not None

    @property
    def overflow(self) -> str:
        return "saturate" if self.saturate else "inf"

    @property
    def arithmetic_name(self) -> str:
        """As `--arithmetic` has it."""
        return "target" if self.default.arithmetic else FP32.name

    def of(self, layer: str) -> LayerNumerics:
        return self.layers.get(layer, self.default)

    def arithmetic(self, layer: str, output: str, declared: DType) -> Arithmetic | None:
        arithmetic = self.of(layer).arithmetic
        return (
            arithmetic
            if arithmetic and _is_fp16(self.format(layer, "outputs", output, declared))
            else None
        )

    def converted(self, layer: str, role: Role, form: Format | None) -> Format | None:
        """The format in which a layer takes a tensor that is in float32 until then."""
        arithmetic = self.of(layer).arithmetic
        return (
            FP16._replace(saturate=True)
            if arithmetic and role in arithmetic.clamps and _is_fp16(form)
            else form
        )

    def format(self, layer: str, role: Role, tensor: str, declared: DType) -> Format | None:
        """What the layer rounds a tensor to, if anything.

        One that the model declares as half stays in that type rather than in another half type.
        """
        chosen = self.of(layer)
        form: Format | None = getattr(chosen, role)
        if chosen.tensors:
            form = dict(chosen.tensors).get(tensor, form)
        if form == FP32 or not (declared == FLOAT32 or declared in _HALF_FORMATS):
            return None
        if declared != FLOAT32 and not isinstance(form, Grid):
            form = _HALF_FORMATS[declared]._replace(saturate=self.saturate)
        return _UNBOUNDED[form.name] if self.unbounded and isinstance(form, FloatFormat) else form
