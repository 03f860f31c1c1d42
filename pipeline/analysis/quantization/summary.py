"""What `quantize` reports. The fields are the JSON keys."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensortap.pipeline.analysis.verdict.records import Failure, OutputVerdict
from tensortap.pipeline.store.reader import FORMAT_VERSION


@dataclass(frozen=True, slots=True)
class StepResult:
    """`snr_db` is with this step and those kept before it, on samples that none was fitted to."""

    name: str
    kept: bool
    snr_db: float


@dataclass(frozen=True, slots=True)
class LayerResult:
    """`noise_share` is its part of the outputs' noise, when every layer is quantized.

    `step` is its place among the products. `snr_db` of its result and the `clipped` share of its
    input are those of the written model.
    """

    name: str
    format: str
    noise_share: float
    macs: int
    op: str
    step: int
    snr_db: float | None
    clipped: float | None
    explanation: str


@dataclass(frozen=True, slots=True)
class TradeOff:
    """An experiment of the search: the quantized share of the work, and the mean SNR."""

    share: float
    snr_db: float
    ok: bool


@dataclass(frozen=True, slots=True)
class SparedTensor:
    """One that the scheme would round, and that stays in float32."""

    name: str
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class QuantizationSummary:
    """`verdict` and `outputs` are of the written file, on the samples that were `held_out`.

    `int8_share` is of the multiply-accumulates whose two operands have 8 bits. `quantized_share`
    is the same or, with `weights`, the share of the work on weights that is on quantized ones.
    """

    format_version: int = FORMAT_VERSION
    model: str
    dataset: str
    path: str
    bytes: int
    scheme: str
    weights: str | None
    verdict: str
    outputs: Sequence[OutputVerdict]
    int8_share: float
    quantized_share: float
    min_int8: float
    plain_snr_db: float
    steps: Sequence[StepResult]
    layers: Sequence[LayerResult]
    trade_offs: Sequence[TradeOff]
    spared: Sequence[SparedTensor]
    fitting_samples: int
    choosing_samples: int
    held_out: Sequence[str]
    degraded_samples: int
    failed: Sequence[Failure]
    warnings: Sequence[str]

    @property
    def is_under_share(self) -> bool:
        return self.quantized_share < self.min_int8 - 1e-9
