"""A diagnosis as it is printed and stored. The fields are the JSON keys of docs/diagnose.md."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensortap.pipeline.analysis.verdict.records import Failure, OutputVerdict
from tensortap.pipeline.store.reader import FORMAT_VERSION
from tensortap.pipeline.store.strict_json import Number

ROUNDING, CONVERSION = "rounding", "conversion"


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
    """`snr_without_db` is the outputs' when every kept layer but this one stays in float32.

    `samples` counts those of a dataset that are degraded if its layers are not kept. The same
    fault is `repeated_in` other layers, and `repeats` has words for them all.
    """

    kept_with: Sequence[str]
    local_snr_db: float
    snr_without_db: float | None = None
    samples: int | None = None
    repeated_in: Sequence[str] = ()
    repeats: str | None = None


@dataclass(frozen=True, slots=True)
class MoreLayers:
    """The outputs' SNR with these layers kept as well."""

    keep_fp32: Sequence[str]
    snr_db: float


@dataclass(frozen=True, slots=True)
class Change:
    """One step of a rescaling: a weight, an epsilon or a new layer with its `factor`, or a mask."""

    kind: str
    name: str
    factor: float | None = None
    limit: float | None = None


@dataclass(frozen=True, slots=True)
class FixedModel:
    """The shares are of the arithmetic, and of the weights' bytes, that are in low precision.

    `unfixed` are the layers that a model which is only rescaled would still need in float32.
    """

    path: str
    verdict: str
    keep_fp32: Sequence[str]
    low_work_share: float | None = None
    low_bytes_share: float | None = None
    method: str = "keep"
    changes: Sequence[Change] = ()
    float32_snr_db: float | None = None
    unfixed: Sequence[str] = ()
    keep_dtype_path: str | None = None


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
    outputs: Sequence[OutputVerdict]
    causes: Sequence[Cause]
    spread: bool
    keep_fp32: Sequence[str]
    minimal: bool
    experiments: int
    outputs_after: Sequence[OutputVerdict]
    hazards: Sequence[Fault]
    tensors: Sequence[TensorError]
    arithmetic: str = "fp32"
    as_declared: bool = False
    reference: str | None = None
    dataset: str | None = None
    samples: int = 1
    degraded_samples: int | None = None
    worst_sample: str | None = None
    failed: Sequence[Failure] = ()
    more_layers: Sequence[MoreLayers] = ()
    keep_patterns: Sequence[str] = ()
    stopped: bool = False

    @property
    def keep_flags(self) -> Sequence[str]:
        """Older stores have no patterns."""
        return self.keep_patterns or self.keep_fp32

    @property
    def is_fixable(self) -> bool:
        """By keeping layers. That cannot undo what a conversion did to the weights."""
        return any(cause.kind != CONVERSION for cause in self.causes)

    @property
    def main_causes(self) -> list[Cause]:
        """Without the many layers that merely share a loss. Those come last in `causes`."""
        return [cause for cause in self.causes if not (self.spread and cause.kind == ROUNDING)]
