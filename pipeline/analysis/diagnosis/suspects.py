"""Orders the layers by the evidence against them, so that the search needs few experiments."""

import math

from tensortap.pipeline.analysis.diagnosis.error_profile import ErrorProfile, worst_snr
from tensortap.pipeline.analysis.diagnosis.wiring import WiredLayer

_MIN_SCORE_DB = -20.0
_SUDDEN_FALL_DB = 20.0
# A kept layer gains nothing from inputs that are already rounded, so their writers are suspects
# too, by this much less at each step upstream.
_STEP_DB = 12.0


def suspicion(profile: ErrorProfile) -> dict[str, float]:
    """A score in dB for each layer that rounds anything, the lowest and likeliest first."""
    wiring, scores = profile.wiring, dict[str, float]()
    for name, layer in reversed(wiring.layers.items()):
        readers = (reader for tensor in layer.writes for reader in wiring.readers[tensor])
        inherited = min((scores.get(reader, math.inf) for reader in readers), default=math.inf)
        scores[name] = min(max(_evidence(profile, layer), _MIN_SCORE_DB), inherited + _STEP_DB)
    rounding = (name for name, layer in wiring.layers.items() if layer.rounded)
    candidates = [name for name in rounding if name not in profile.numerics.kept]
    return {name: scores[name] for name in sorted(candidates, key=scores.__getitem__)}


def local_snr(profile: ErrorProfile, layer: WiredLayer) -> float:
    return worst_snr(profile.errors[name].local for name in layer.writes if name in profile.errors)


def _evidence(profile: ErrorProfile, layer: WiredLayer) -> float:
    """Its local error, what storage does to its tensors, and any sudden fall in accuracy at it."""
    stored = worst_snr(profile.storage[name] for name in layer.rounded if name in profile.storage)
    before, after = (
        worst_snr(profile.errors[name].accumulated for name in names if name in profile.errors)
        for names in (layer.reads, layer.writes)
    )
    fell = math.isfinite(before) and after < before - _SUDDEN_FALL_DB
    return min(local_snr(profile, layer), stored + _STEP_DB, after if fell else math.inf)
