"""Ranks layers by the noise that each alone puts in the outputs, and picks those to raise."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.verdict.cases import Case, Reference
from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.analysis.verdict.metrics import are_probabilities
from tensortap.pipeline.analysis.verdict.records import Judgement
from tensortap.pipeline.engine.execution import Execution, execute
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.numerics.policy import Numerics

_MAX_DB = 120.0  # float32 itself gives little more
_MIN_DB = -20.0
_MIN_PROBABILITY = 1e-30


def judgements(
    judge: Judge, experiments: Sequence[Numerics], case: Case, executor: Executor
) -> list[Judgement]:
    """Of one sample, whose float32 outputs are computed once."""
    reference = case.reference or Reference.of(case.plan, case.feeds, executor)
    return [case._replace(reference=reference).judged(judge, x, executor) for x in experiments]


def judgements_of_logs(
    experiments: Sequence[Numerics], case: Case, executor: Executor
) -> list[Judgement]:
    """With probabilities as their logarithms, which still move where a model is sure of itself."""
    exact, known = Reference.of(case.plan, case.feeds, executor)
    logged = {n for n, x in known.items() if {s.kind for s in x.sources} == {"probabilities"}}
    logged |= {n for n, x in exact.items() if are_probabilities(x)}  # a softmax that is written out

    def seen(outputs: Mapping[str, Array]) -> dict[str, Array]:
        return {
            n: np.log(x.clip(_MIN_PROBABILITY)) if n in logged else x for n, x in outputs.items()
        }

    runs: Iterator[Execution[Any]] = (
        execute(case.plan, case.feeds, [x], {}, executor) for x in experiments
    )
    others = {name: origin for name, origin in known.items() if name not in logged}
    return [Judge().sample(seen(exact), seen(run.outputs[0]), others) for run in runs]


def mean_snr_db(samples: Sequence[Judgement]) -> float:
    """A mean in decibels, so that one unlucky sample does not decide."""
    return statistics.fmean(-10 * math.log10(noise) for noise in _noises(samples))


def mean_noise(samples: Sequence[Judgement]) -> float:
    """As a share of the signal. Those of several layers add up, roughly."""
    return statistics.fmean(_noises(samples))


def affordable(noises: Mapping[str, float], macs: Mapping[str, int], budget: float) -> list[str]:
    """The layers within a budget of work that hold the most noise, the best bargain first."""

    def taken(order: Iterable[str]) -> list[str]:
        chosen, left = [], budget
        for name in order:
            if macs[name] <= left:
                chosen.append(name)
                left -= macs[name]
        return chosen

    def cost(name: str) -> float:
        return -noises[name] / max(macs[name], 1)

    bargains = sorted(noises, key=cost)
    # Small bargains can leave no room for one large layer that holds more noise than they do.
    fitting = (name for name in noises if macs[name] <= budget)
    worst = sorted(fitting, key=noises.__getitem__)[-1:]
    choices = taken(bargains), taken(dict.fromkeys([*worst, *bargains]))
    return sorted(max(choices, key=lambda names: sum(map(noises.__getitem__, names))), key=cost)


def _noises(samples: Sequence[Judgement]) -> list[float]:
    """Of each sample: the mean over its outputs, each by its worst part."""
    records = [x.records for x in samples if x.records] or [x.faint for x in samples]
    levels = ([min(max(r.snr_db, _MIN_DB), _MAX_DB) for r in some.values()] for some in records)
    return [statistics.fmean(10 ** (-level / 10) for level in some) for some in levels]
