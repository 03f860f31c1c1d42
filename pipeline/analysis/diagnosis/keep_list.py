"""From a model's errors to its verdict, the layers to keep and the causes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from tensortap.pipeline.analysis.diagnosis.causes import find_causes, find_hazards
from tensortap.pipeline.analysis.diagnosis.error_profile import ErrorProfile, Outputs, worst_snr
from tensortap.pipeline.analysis.diagnosis.search import SearchResult, search
from tensortap.pipeline.analysis.diagnosis.summary import (
    ROUNDING,
    DiagnosisSummary,
    OutputError,
    TensorError,
)
from tensortap.pipeline.analysis.diagnosis.suspects import POOR_DB, suspicion
from tensortap.pipeline.stats.deviation import Deviation

_log = logging.getLogger(__name__)
# The limit grows with the evidence, so it cuts short a loss that is spread, and not many faults.
_EXPERIMENTS = 48
_EXPERIMENTS_PER_SUSPECT = 4
_EXPERIMENTS_PER_NOTE = 25
_SPREAD_FROM = 4


@dataclass(frozen=True, slots=True)
class KeepList:
    """`found` is None where no set of kept layers restores the outputs."""

    profile: ErrorProfile
    min_snr: float
    found: SearchResult | None

    @classmethod
    def of(cls, profile: ErrorProfile, min_snr: float) -> "KeepList":
        if passes(profile.outputs, min_snr):
            return cls(profile, min_snr, SearchResult([], []))
        scores = suspicion(profile)
        suspects = sum(score < POOR_DB for score in scores.values())
        limit = _EXPERIMENTS + _EXPERIMENTS_PER_SUSPECT * suspects

        def restores(kept: frozenset[str]) -> bool:
            outputs = profile.outputs_keeping(kept)
            if profile.experiments % _EXPERIMENTS_PER_NOTE == 0:
                _log.info(f"{profile.experiments} experiments are done; the limit is {limit}.")
            return passes(outputs, min_snr)

        return cls(profile, min_snr, search(list(scores), suspects, restores, limit))

    @property
    def layers(self) -> list[str]:
        """In execution order, and with the layers that were kept from the start."""
        kept = self.profile.numerics.kept.union(self.found.layers if self.found else ())
        return [name for name in self.profile.wiring.layers if name in kept]

    def summary(self, model: str, target: str, warnings: Sequence[str]) -> DiagnosisSummary:
        profile = self.profile
        kept, needed = self.found or ([], [])
        causes = find_causes(profile, kept, needed)
        return DiagnosisSummary(
            model=model,
            target=target,
            precision=profile.numerics.precision,
            overflow=profile.numerics.overflow,
            min_snr_db=self.min_snr,
            warnings=warnings,
            verdict="ok" if passes(profile.outputs, self.min_snr) else "degraded",
            outputs=output_errors(profile.outputs),
            causes=causes,
            spread=sum(cause.kind == ROUNDING for cause in causes) >= _SPREAD_FROM,
            keep_fp32=self.layers,
            minimal=self.found is not None and self.found.minimal,
            experiments=profile.experiments,
            outputs_after=output_errors(profile.outputs_keeping(kept)),
            hazards=find_hazards(profile, kept),
            tensors=[_tensor_error(profile, name) for name in profile.errors],
        )


def passes(outputs: Outputs, min_snr: float) -> bool:
    """A new NaN or infinity gives an SNR of -inf, so it fails at any limit."""
    return worst_snr(outputs.values()) >= min_snr


def output_errors(outputs: Outputs) -> list[OutputError]:
    return [OutputError(name, *_metrics(d), d.nan, d.inf) for name, d in outputs.items()]


def _tensor_error(profile: ErrorProfile, name: str) -> TensorError:
    (accumulated, local, storage), layer = profile.errors[name], profile.wiring.writers[name]
    peak = storage.peak if name in profile.roundings else None
    snr, cosine, error = (None, None, None) if profile.failure else _metrics(accumulated)
    op = profile.wiring.layers[layer].op
    return TensorError(name, layer, op, peak, snr, cosine, error, *_metrics(local))


def _metrics(deviation: Deviation) -> tuple[float, float, float]:
    return deviation.snr_db, deviation.cosine, deviation.max_abs_error
