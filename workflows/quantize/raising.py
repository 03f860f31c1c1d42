"""Ranks the layers, and raises the fewest to float32 that make the outputs pass."""

import logging
from collections.abc import Collection, Sequence
from functools import reduce

from tensortap.pipeline.analysis.diagnosis.search import search
from tensortap.pipeline.analysis.quantization.products import total_macs
from tensortap.pipeline.analysis.quantization.quantizer import Quantizer
from tensortap.pipeline.analysis.quantization.ranking import affordable, mean_noise, mean_snr_db
from tensortap.pipeline.analysis.quantization.summary import TradeOff
from tensortap.pipeline.analysis.verdict.records import Judgement
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.workflows.quantize.trials import Trials, spread

_log = logging.getLogger(__name__)
_RANKING_RUNS, _MIN_RANKING_SAMPLES = 512, 2  # a run is one layer on one sample
_RANKED_AT_ONCE = 32
_MAX_FITTING = 32
_MAX_EXPERIMENTS = 10


class Raising:
    """`noises` has what each layer alone puts in the outputs."""

    def __init__(self, trials: Trials, quantizer: Quantizer) -> None:
        self._trials, self._quantizer = trials, quantizer
        self._model, candidates = trials.model(quantizer.graph), quantizer.candidates
        self._macs = {name: site.product.macs for name, site in quantizer.sites.items()}
        self._total = total_macs(quantizer.graph, candidates.facts)
        if candidates.scheme.weights:
            self._total = sum(product.macs for product in candidates.products)
        self._searched = sorted([*trials.choosing, *spread(trials.fitting, _MAX_FITTING)])
        self._tried: dict[frozenset[str], TradeOff] = {}
        self.noises = self._ranked()

    @property
    def trade_offs(self) -> list[TradeOff]:
        return sorted(self._tried.values(), key=lambda x: -x.share)

    def share(self, raised: Collection[str]) -> float:
        return sum(n for name, n in self._macs.items() if name not in raised) / max(self._total, 1)

    def numerics(self, raised: Collection[str]) -> Numerics:
        return self._quantizer.numerics(name for name in self._macs if name not in raised)

    def raised(self, min_share: float) -> Collection[str]:
        """All that the share allows, unless fewer pass both the search and the held-out samples."""
        budget = sum(self._macs.values()) - min_share * self._total
        most, fewest = affordable(self.noises, self._macs, budget), list[str]()
        if not self._experiment(()).ok:
            if not self._experiment(most).ok:
                return max((), most, key=lambda raised: self._experiment(raised).snr_db)
            found = search(most, 0, lambda raised: self._experiment(raised).ok, _MAX_EXPERIMENTS)
            fewest = found.layers if found else most
        if len(fewest) == len(most) or _passes(self._judged(fewest, self._trials.held_out)):
            return fewest
        _log.info("The held-out samples need more than the search did, so the whole share is used.")
        return most

    def _experiment(self, raised: Collection[str]) -> TradeOff:
        if (key := frozenset(raised)) not in self._tried:
            found = self._judged(key, self._searched)
            tried = self._tried[key] = TradeOff(self.share(key), mean_snr_db(found), _passes(found))
            state = "ok" if tried.ok else "degraded"
            _log.info(f"With {len(key):,} in float32: {tried.snr_db:.1f} dB, {state}.")
        return self._tried[key]

    def _judged(self, raised: Collection[str], numbers: Sequence[int]) -> Sequence[Judgement]:
        return self._trials.judged(self._model, [self.numerics(raised)], numbers)[0]

    def _ranked(self) -> dict[str, float]:
        names, noises = list(self._macs), dict[str, float]()
        count = max(_RANKING_RUNS // len(names), _MIN_RANKING_SAMPLES)
        for start in range(0, len(names), _RANKED_AT_ONCE):
            some = names[start : start + _RANKED_AT_ONCE]
            _log.info(f"Ranking layers {start + 1:,} to {start + len(some):,} of {len(names):,}.")
            experiments = [self._quantizer.numerics([name]) for name in some]
            found = self._trials.measured(self._model, experiments, self._trials.choosing[:count])
            noises |= zip(some, map(mean_noise, found), strict=True)
        return noises


def _passes(samples: Sequence[Judgement]) -> bool:
    return reduce(Judgement.merge, samples).ok
