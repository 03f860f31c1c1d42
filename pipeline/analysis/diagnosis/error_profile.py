"""Measures every tensor's error in one run, and tries other sets of kept layers."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tensortap.ops.formats.floats import FloatFormat
from tensortap.ops.tensors import Array, DType
from tensortap.pipeline.analysis.diagnosis.ranges import Ranges
from tensortap.pipeline.analysis.diagnosis.weights import (
    roundings_of,
    storage_error,
    storage_errors,
)
from tensortap.pipeline.analysis.diagnosis.wiring import PlanWiring
from tensortap.pipeline.analysis.verdict.cases import EXACT, Case, Reference
from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.analysis.verdict.origins import origins
from tensortap.pipeline.analysis.verdict.records import Judgement
from tensortap.pipeline.engine.execution import execute
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.ir.sources import MemorySource
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.runtime.block_values import BlockValues
from tensortap.pipeline.runtime.records import Records
from tensortap.pipeline.stats.deviation import INCOMPARABLE, Deviation

PRECISIONS = 3  # the copies of each tensor that an error profile holds


class Errors(NamedTuple):
    """With every layer in low precision; with its own layer alone; and from being stored so."""

    accumulated: Deviation
    local: Deviation
    storage: Deviation

    def merge(self, following: "Errors") -> "Errors":
        return Errors(*map(Deviation.merge, self, following))


@dataclass(frozen=True, slots=True)
class _ErrorTap:
    rounding: FloatFormat | None

    def __call__(self, seen: BlockValues, stored: tuple[DType, ...]) -> Errors:
        exact, local, *low = seen.values
        accumulated = _deviation(exact, low[0]) if low else INCOMPARABLE
        return Errors(accumulated, _deviation(exact, local), storage_error(exact, self.rounding))


class ErrorProfile:
    """One model on a few samples, in float32 and in `numerics`.

    `storage` covers the weights and inputs too. `failure` says why, if the model cannot be run to
    its end in low precision: an index that rounding has put out of range, say.
    """

    def __init__(
        self, cases: Sequence[Case], numerics: Numerics, judge: Judge, executor: Executor
    ) -> None:
        self.numerics, self.judge, self._executor = numerics, judge, executor
        self.graph, self.wiring = cases[0].plan.graph, PlanWiring(cases[0].plan)
        self.roundings = roundings_of(self.wiring, numerics)
        self.failure: str | None = None
        self.cases, self.outputs, self.experiments = list[Case](), Judgement(), 0
        records, sources = Records[Errors](), Records[Deviation]()
        for case in cases:
            records.update(self._measure(case))
            inputs = {name: MemorySource(value) for name, value in case.feeds.items()}
            sources.update(Records(storage_errors(inputs, self.roundings)))
        self.errors = {n: records.tensors[n] for n in self.wiring.writers if n in records.tensors}
        self.storage = storage_errors(self.graph.weights, self.roundings) | sources.tensors
        self.storage |= {name: errors.storage for name, errors in self.errors.items()}
        self.ranges = Ranges(self.graph, self.wiring, self.roundings, self.storage)
        self.inside = records.inside
        self.tried = {frozenset[str](): self.outputs}

    def outputs_keeping(self, layers: Iterable[str]) -> Judgement:
        """An experiment: the outputs with these layers in float32 as well."""
        if (kept := frozenset(layers)) not in self.tried:
            self.tried[kept] = self.outputs_with(self.numerics.keeping(kept))
        return self.tried[kept]

    def outputs_with(self, numerics: Numerics) -> Judgement:
        self.experiments += 1
        found = (case.judged(self.judge, numerics, self._executor) for case in self.cases)
        return functools.reduce(Judgement.merge, found)

    def _measure(self, case: Case) -> Records[Errors]:
        plan, feeds, reference = case
        precisions = [EXACT, replace(self.numerics, local=True)]
        taps = {name: _ErrorTap(self.roundings.get(name)) for name in self.wiring.writers}
        try:
            run = execute(plan, feeds, [*precisions, self.numerics], taps, self._executor)
        except UserError as error:
            run = execute(plan, feeds, precisions, taps, self._executor)
            self.failure = str(error).partition("\n")[0]
        exact, _, *low = run.outputs
        reference = reference or Reference(exact, origins(plan))
        judged = self.judge.sample(reference.outputs, low[0] if low else None, reference.origins)
        self.outputs = self.outputs.merge(judged)
        self.cases.append(Case(plan, feeds, reference))
        return run.records


def worst_snr(deviations: Iterable[Deviation]) -> float:
    return min((deviation.snr_db for deviation in deviations), default=math.inf)


def _deviation(exact: Array, other: Array) -> Deviation:
    return Deviation.of(exact, other) if exact.shape == other.shape else INCOMPARABLE
