"""From a profile to its verdict, the layers to keep and the causes."""

import logging
from dataclasses import dataclass
from typing import Any

from tensortap.pipeline.analysis.diagnosis.causes import (
    ROUNDING,
    Cause,
    Fault,
    find_causes,
    find_hazards,
    infinity_trail,
)
from tensortap.pipeline.analysis.diagnosis.error_profile import ErrorProfile, Outputs, worst_snr
from tensortap.pipeline.analysis.diagnosis.search import SearchResult, search
from tensortap.pipeline.analysis.diagnosis.suspects import POOR_DB, local_snr, suspicion
from tensortap.pipeline.stats.deviation import Deviation
from tensortap.pipeline.store.strict_json import encode_number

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

    def to_dict(self) -> dict[str, Any]:
        profile = self.profile
        kept, needed = self.found or ([], [])
        causes = find_causes(profile, kept, needed)
        return {
            "verdict": "ok" if passes(profile.outputs, self.min_snr) else "degraded",
            "outputs": output_rows(profile.outputs),
            "causes": [self._cause(cause) for cause in causes],
            "spread": sum(cause.fault.kind == ROUNDING for cause in causes) >= _SPREAD_FROM,
            "keep_fp32": self.layers,
            "minimal": self.found is not None and self.found.minimal,
            "experiments": profile.experiments,
            "outputs_after": output_rows(profile.outputs_keeping(kept)),
            "hazards": [self._fault(*hazard) for hazard in find_hazards(profile, kept)],
            "tensors": [self._tensor(name) for name in profile.errors],
        }

    def _fault(self, layer: str, fault: Fault) -> dict[str, Any]:
        return {
            "layer": layer,
            "op": self.profile.wiring.layers[layer].op,
            "kind": fault.kind,
            "tensor": fault.tensor,
            "explanation": fault.words,
        }

    def _cause(self, cause: Cause) -> dict[str, Any]:
        profile, without = self.profile, cause.snr_without_db
        trail = infinity_trail(profile, cause) if cause.fault.kind.endswith("overflow") else ""
        return self._fault(cause.layer, cause.fault) | {
            "explanation": f"{cause.fault.words} {trail}".strip(),
            "kept_with": cause.companions,
            "local_snr_db": encode_number(local_snr(profile, profile.wiring.layers[cause.layer])),
            "snr_without_db": None if without is None else encode_number(without),
        }

    def _tensor(self, name: str) -> dict[str, Any]:
        (accumulated, local, storage), wiring = self.profile.errors[name], self.profile.wiring
        figures = _figures(accumulated)
        return {
            "name": name,
            "layer": wiring.writers[name],
            "op": wiring.layers[wiring.writers[name]].op,
            "peak": storage.peak if name in self.profile.roundings else None,
            **(dict.fromkeys(figures) if self.profile.failure else figures),
            **{f"local_{key}": value for key, value in _figures(local).items()},
        }


def passes(outputs: Outputs, min_snr: float) -> bool:
    """A new NaN or infinity gives an SNR of -inf, so it fails at any limit."""
    return worst_snr(outputs.values()) >= min_snr


def output_rows(outputs: Outputs) -> list[dict[str, Any]]:
    return [
        {"name": name, **_figures(deviation), "nan": deviation.nan, "inf": deviation.inf}
        for name, deviation in outputs.items()
    ]


def _figures(deviation: Deviation) -> dict[str, float | str]:
    return {
        "snr_db": encode_number(deviation.snr_db),
        "cosine": encode_number(deviation.cosine),
        "max_abs_error": encode_number(deviation.max_abs_error),
    }
