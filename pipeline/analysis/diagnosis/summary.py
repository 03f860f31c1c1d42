"""A diagnosis as it is printed and stored. The fields are the JSON keys of docs/diagnose.md."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensortap.pipeline.store.reader import FORMAT_VERSION
from tensortap.pipeline.store.strict_json import Number

ROUNDING = "rounding"


@dataclass(frozen=True, slots=True)
class OutputError:
    name: str
    snr_db: float
    cosine: float
    max_abs_error: float
    nan: int
    inf: int


@dataclass(frozen=True, slots=True)
class TensorError:
    """The accumulated errors are None where the model stops in low precision."""

    name: str
    layer: str
    op: str
    peak: float | None
    snr_db: float | None
    cosine: float | None
    max_abs_error: float | None
    local_snr_db: float
    local_cosine: float
    local_max_abs_error: float


@dataclass(frozen=True, slots=True)
class Fault:
    layer: str
    op: str
    kind: str
    tensor: str
    explanation: str


@dataclass(frozen=True, slots=True)
class Cause(Fault):
    """`snr_without_db` is the outputs' when every kept layer but this one stays in float32."""

    kept_with: Sequence[str]
    local_snr_db: float
    snr_without_db: float | None


@dataclass(frozen=True, slots=True)
class FixedModel:
    path: str
    verdict: str
    keep_fp32: Sequence[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class DiagnosisSummary:
    format_version: int = FORMAT_VERSION
    model: str
    target: str
    precision: str
    overflow: str
    min_snr_db: Number
    warnings: Sequence[str]
    fix: FixedModel | None = None
    verdict: str
    outputs: Sequence[OutputError]
    causes: Sequence[Cause]
    spread: bool
    keep_fp32: Sequence[str]
    minimal: bool
    experiments: int
    outputs_after: Sequence[OutputError]
    hazards: Sequence[Fault]
    tensors: Sequence[TensorError]

    @property
    def main_causes(self) -> list[Cause]:
        """Without the many layers that merely share a loss. Those come last in `causes`."""
        return [cause for cause in self.causes if not (self.spread and cause.kind == ROUNDING)]
