"""Measures every tensor's error in one run, and tries other sets of kept layers."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from tensortap.ops.buffers import contiguous, copy
from tensortap.ops.formats.floats import FloatFormat
from tensortap.ops.tensors import FLOAT32, Array, DType
from tensortap.pipeline.analysis.diagnosis.wiring import Wiring
from tensortap.pipeline.engine.execution import Execution, execute
from tensortap.pipeline.engine.executors import Executor
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.ir.sources import MemorySource, small_blocks
from tensortap.pipeline.numerics.policy import IN_FLOAT32, Numerics
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.runtime.block_values import BlockValues
from tensortap.pipeline.stats.deviation import Deviation

# Of a tensor that came out in another shape, or that could not be computed at all.
INCOMPARABLE = Deviation(noise=math.inf, largest_error=math.inf)

PRECISIONS = 3  # the copies of each tensor that an error profile holds

Outputs = dict[str, Deviation]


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
        return Errors(accumulated, _deviation(exact, local), _storage(exact, self.rounding))


class ErrorProfile:
    """One model on one set of inputs, in float32 and in `numerics`.

    `storage` covers the weights and inputs too. `failure` says why, if the model cannot be run to
    its end in low precision: an index that rounding has put out of range, say.
    """

    def __init__(
        self, plan: Plan, feeds: Mapping[str, Array], numerics: Numerics, executor: Executor
    ) -> None:
        self.plan, self.numerics, self.wiring = plan, numerics, Wiring(plan)
        self._feeds, self._executor = feeds, executor
        self.failure: str | None = None
        self.roundings = {
            tensor: rounding
            for name, layer in self.wiring.layers.items()
            for tensor, declared in layer.rounded.items()
            if isinstance(
                rounding := numerics.format(name, "outputs", tensor, declared), FloatFormat
            )
        }
        precisions = [Numerics(IN_FLOAT32), replace(numerics, local=True)]
        taps = {name: _ErrorTap(self.roundings.get(name)) for name in self.wiring.writers}
        try:
            run = execute(plan, feeds, [*precisions, numerics], taps, executor)
        except UserError as error:
            run = execute(plan, feeds, precisions, taps, executor)
            self.failure = str(error).partition("\n")[0]
        self.reference, _, *low = run.outputs
        records = run.records.tensors
        self.errors = {name: records[name] for name in self.wiring.writers if name in records}
        self.storage = self._scan_sources() | {n: e.storage for n, e in self.errors.items()}
        self.outputs = self._compared(low[0] if low else None)
        self._tried = {frozenset[str](): self.outputs}

    @property
    def experiments(self) -> int:
        return len(self._tried) - 1

    def outputs_keeping(self, layers: Iterable[str]) -> Outputs:
        """An experiment: the outputs' errors with these layers in float32 as well."""
        kept = frozenset(layers)
        if kept not in self._tried:
            numerics = self.numerics.keeping(kept)
            try:
                self._tried[kept] = self.outputs_of(self.plan, numerics)
            except UserError:
                self._tried[kept] = self._compared(None)
        return self._tried[kept]

    def outputs_of(self, plan: Plan, numerics: Numerics) -> Outputs:
        """The errors of any model that has the same inputs and outputs."""
        run: Execution[Errors] = execute(plan, self._feeds, [numerics], {}, self._executor)
        return self._compared(run.outputs[0])

    def _compared(self, outputs: Mapping[str, Array] | None) -> Outputs:
        return {
            name: INCOMPARABLE if outputs is None else _deviation(exact, outputs[name])
            for name, exact in self.reference.items()
        }

    def overflows(self, tensor: str) -> bool:
        """Whether a finite value of it lies past the format's range, and some layer rounds it."""
        measured = tensor in self.roundings and tensor in self.storage
        return measured and self.storage[tensor].peak > self.roundings[tensor].largest

    def _scan_sources(self) -> dict[str, Deviation]:
        sources = {name: MemorySource(value) for name, value in self._feeds.items()}
        return {
            name: functools.reduce(
                Deviation.merge,
                (_storage(source.read(block), rounding) for block in small_blocks(source.type)),
            )
            for name, source in {**sources, **self.plan.graph.weights}.items()
            if (rounding := self.roundings.get(name))
        }


def worst_snr(deviations: Iterable[Deviation]) -> float:
    return min((deviation.snr_db for deviation in deviations), default=math.inf)


def _deviation(exact: Array, other: Array) -> Deviation:
    return Deviation.of(exact, other) if exact.shape == other.shape else INCOMPARABLE


def _storage(exact: Array, rounding: FloatFormat | None) -> Deviation:
    if rounding is None:
        return Deviation()
    values = contiguous(exact, FLOAT32)
    return Deviation.of(values, rounding.round_in_place(copy(values)))
