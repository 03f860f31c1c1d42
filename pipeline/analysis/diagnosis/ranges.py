"""Says which tensors of a layer leave their format's range, at either end."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import ml_dtypes

from tensortap.ops.formats.floats import FloatFormat
from tensortap.pipeline.analysis.diagnosis.summary import Fault
from tensortap.pipeline.analysis.diagnosis.weights import roundings_of, storage_errors
from tensortap.pipeline.analysis.diagnosis.wiring import PlanWiring
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.numerics.policy import Numerics
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.stats.deviation import Deviation

# Below this, a layer's error is far more than its format's rounding: bf16 gives about 55 dB.
POOR_DB = 30.0
_RESULTS = {"Add": "sum", "ReduceSum": "sum", "Sum": "sum", "CumSum": "sum", "ReduceMean": "mean"}
_RESULTS |= {"Mul": "product", "MatMul": "product", "Pow": "power", "Div": "quotient"}


@dataclass(frozen=True, slots=True)
class Ranges:
    """`storage` has what rounding alone does to each tensor that was measured."""

    graph: Graph
    wiring: PlanWiring
    roundings: Mapping[str, FloatFormat]
    storage: Mapping[str, Deviation]

    def faults(self, name: str, any_zero: bool = False) -> Iterator[Fault]:
        """Reads come before writes, so that a fault is laid to the tensor where it starts.

        Most large tensors have a few values that are flushed to zero. `any_zero` counts those.
        """
        layer = self.wiring.layers[name]
        tensors = [t for t in layer.rounded if t in self.storage and t in self.roundings]
        for tensor in tensors:
            form, peak = self.roundings[tensor], self.storage[tensor].peak
            if peak > form.largest:
                words = f"reaches {number(peak)}; {form.name} ends at {number(form.largest)}"
                yield self._fault(name, tensor, "overflow", words)
        for tensor in tensors:
            found = self.storage[tensor]
            is_lost = found.snr_db < POOR_DB and found.peak <= self.roundings[tensor].largest
            if is_lost or (any_zero and found.zeroed):
                yield self._fault(name, tensor, "underflow", self._loss(tensor))

    def first_faults(self, exempt: Iterable[str]) -> list[Fault]:
        """Where the other layers leave the range. One that only takes over a fault is left out."""
        found, seen, kept = [], set[str](), set(exempt)
        for name, layer in self.wiring.layers.items():
            if name not in kept and (faults := [*self.faults(name)]):
                if seen.isdisjoint(layer.rounded):
                    found.append(faults[0])
                seen.update(fault.tensor for fault in faults)
        return found

    def _fault(self, name: str, tensor: str, kind: str, words: str) -> Fault:
        layer, prefix, subject = self.wiring.layers[name], "", f"Its input {tensor}"
        if tensor in self.graph.weights:
            noun = "constant" if self.storage[tensor].size == 1 else "weight"
            prefix, subject = "weight_", f"The {noun} {tensor}"
        elif tensor not in self.wiring.writers:
            prefix, subject = "input_", f"The input {tensor}"
        elif tensor in layer.writes:
            subject = f"The {_RESULTS.get(layer.op, 'output')}"
        return Fault(name, layer.op, prefix + kind, tensor, f"{subject} {words}.")

    def _loss(self, tensor: str) -> str:
        storage, form = self.storage[tensor], self.roundings[tensor]
        least = f"{form.name} has nothing between 0 and "
        least += number(float(ml_dtypes.finfo(form.dtype).smallest_subnormal))
        if not storage.zeroed:
            return f"is at most {number(storage.peak)}, and loses most of its digits; {least}"
        if storage.size == 1:
            return f"is {number(storage.peak)}, which is flushed to zero; {least}"
        return f"has {storage.zeroed:,} of {storage.size:,} values flushed to zero; {least}"


_known = weakref.WeakKeyDictionary[Plan, dict[object, tuple[Fault, ...]]]()


def weight_faults(plan: Plan, numerics: Numerics) -> tuple[Fault, ...]:
    """The weights and constants that overflow or vanish. A profile's rows do not show these."""
    if not numerics.default.outputs:
        return ()
    key = numerics.default, *numerics.layers.items()
    if key not in (known := _known.setdefault(plan, {})):
        wiring = PlanWiring(plan)
        roundings = roundings_of(wiring, numerics)
        ranges = Ranges(
            plan.graph, wiring, roundings, storage_errors(plan.graph.weights, roundings)
        )
        known[key] = tuple(ranges.first_faults(numerics.kept))
    return known[key]


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e9 else f"{value:.3g}"
