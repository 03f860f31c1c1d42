"""Says what goes wrong in the layers that the search has shown to be needed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import ml_dtypes

from tensortap.ops.tensors import is_float
from tensortap.pipeline.analysis.diagnosis.error_profile import (
    INCOMPARABLE,
    ErrorProfile,
    worst_snr,
)
from tensortap.pipeline.analysis.diagnosis.summary import ROUNDING, Cause, Fault
from tensortap.pipeline.analysis.diagnosis.suspects import POOR_DB, local_snr
from tensortap.pipeline.store.strict_json import fields_of

# Most large tensors have a few values that are flushed to zero. Those are blamed only in a layer
# that alone costs the outputs this much.
_DECISIVE_DB = 10.0
_RESULTS = {"Add": "sum", "ReduceSum": "sum", "Sum": "sum", "CumSum": "sum", "ReduceMean": "mean"}
_RESULTS |= {"Mul": "product", "MatMul": "product", "Pow": "power", "Div": "quotient"}


def find_causes(profile: ErrorProfile, kept: list[str], needed: Iterable[str]) -> list[Cause]:
    """Faults in execution order, then plain rounding in the order of `kept`."""
    wiring, chosen = profile.wiring, frozenset(kept)
    restored = worst_snr(profile.outputs_keeping(chosen).values())
    ordered = [name for name in wiring.layers if name in chosen]
    without = {
        name: worst_snr(profile.outputs_keeping(chosen - {name}).values()) for name in needed
    }
    decisive = {name for name, snr in without.items() if snr < restored - _DECISIVE_DB}
    # Each kept layer's fault: its own, or that of the layer for whose sake it is kept.
    blamed: dict[str, Fault] = {}
    for name in ordered:
        faults = list(_faults(profile, name, name in decisive))
        # A layer may have a harmless overflow, and be kept only for its share of the rounding.
        guilty = name in decisive or (
            name in without and local_snr(profile, wiring.layers[name]) < POOR_DB
        )
        fault = faults[0] if guilty else faults[-1]
        blamed[name] = blamed.get(wiring.writers.get(fault.tensor, name), fault)
    # A layer that matters much, with no fault of its own, hands exact values to one that has.
    for name in reversed(ordered):
        readers = (r for tensor in wiring.layers[name].writes for r in wiring.readers[tensor])
        served = [blamed[r] for r in readers if r in blamed and blamed[r].kind != ROUNDING]
        if served and name in decisive and blamed[name].kind == ROUNDING:
            blamed[name] = served[0]
    kept_for = defaultdict[str, list[str]](list)
    for name in ordered:
        kept_for[blamed[name].layer].append(name)
    faulty = [name for name in ordered if blamed[name].kind != ROUNDING]
    return [
        Cause(
            **fields_of(_with_trail(profile, blamed[name])),
            kept_with=[other for other in kept_for[name] if other != name],
            local_snr_db=local_snr(profile, wiring.layers[name]),
            snr_without_db=without.get(name),
        )
        for name in dict.fromkeys(faulty + kept)
        if blamed[name].layer == name
    ]


def find_hazards(profile: ErrorProfile, kept: Iterable[str]) -> list[Fault]:
    """Where the other layers first leave the format's range, at no cost on these inputs."""
    wiring, hazards = profile.wiring, []
    exempt = {*kept, *profile.numerics.kept}
    seen = set[str]()
    for name, layer in wiring.layers.items():
        faults = list(_range_faults(profile, name, decisive=False))
        if faults and name not in exempt and seen.isdisjoint(layer.rounded):
            hazards.append(faults[0])
        seen.update(fault.tensor for fault in faults)
    return hazards


def _with_trail(profile: ErrorProfile, fault: Fault) -> Fault:
    trail = _infinity_trail(profile, fault) if fault.kind.endswith("overflow") else ""
    return replace(fault, explanation=f"{fault.explanation} {trail}".strip())


def _infinity_trail(profile: ErrorProfile, fault: Fault) -> str:
    """Follows an overflow's infinity to where it turns finite, or to the outputs."""
    wiring, errors, tensor = profile.wiring, profile.errors, fault.tensor
    if profile.failure or not profile.storage.get(tensor, INCOMPARABLE).inf:
        return ""
    tainted, ends = {tensor}, []
    for name, layer in wiring.layers.items():
        if tainted.intersection(layer.rounded, layer.reads):
            written = [output for output in layer.writes if output in errors]
            non_finite = [output for output in written if errors[output].accumulated.non_finite]
            tainted.update(non_finite)
            if written and not non_finite:
                ends.append(name)
    if reached := [profile.outputs[name] for name in profile.outputs if name in tainted]:
        return f"It reaches the outputs as {'NaN' if any(d.nan for d in reached) else 'infinity'}."
    if not ends:
        return ""
    place = "this layer" if ends[0] == fault.layer else f"{ends[0]} ({wiring.layers[ends[0]].op})"
    return f"The infinity turns finite in {place}, so the outputs are wrong but look plausible."


def _faults(profile: ErrorProfile, name: str, decisive: bool) -> Iterator[Fault]:
    """What is wrong in a layer, the likeliest cause first. The last always applies."""
    yield from _range_faults(profile, name, decisive)
    layer = profile.wiring.layers[name]
    written = {
        tensor: profile.errors[tensor] for tensor in layer.writes if tensor in profile.errors
    }
    for tensor, errors in written.items():
        discrete = not is_float(profile.wiring.dtypes[tensor])
        if discrete and errors.accumulated.noise:
            words = "Rounding its inputs changes what it decides: they are tied, or nearly so."
            yield Fault(name, layer.op, "decision", tensor, words)
    tensor = min(written, key=lambda output: written[output].local.snr_db, default=layer.writes[0])
    snr = local_snr(profile, layer)
    if snr < POOR_DB:
        words = f"It magnifies the rounding of its inputs: alone it leaves an SNR of {snr:.1f} dB."
        yield Fault(name, layer.op, "amplification", tensor, words)
    yield Fault(
        name,
        layer.op,
        ROUNDING,
        tensor,
        "Its ordinary rounding errors are too much for what follows.",
    )


def _range_faults(profile: ErrorProfile, name: str, decisive: bool) -> Iterator[Fault]:
    """Reads come before writes, so that a fault is laid to the tensor where it starts."""
    layer = profile.wiring.layers[name]
    tensors = [tensor for tensor in layer.rounded if tensor in profile.storage]
    tensors = [tensor for tensor in tensors if tensor in profile.roundings]
    for tensor in filter(profile.overflows, tensors):
        prefix, subject = _subject(profile, name, tensor)
        form, peak = profile.roundings[tensor], profile.storage[tensor].peak
        words = f"{subject} reaches {_number(peak)}; {form.name} ends at {_number(form.largest)}."
        yield Fault(name, layer.op, f"{prefix}overflow", tensor, words)
    for tensor in tensors:
        storage = profile.storage[tensor]
        if storage.snr_db < POOR_DB or (decisive and storage.zeroed):
            prefix, subject = _subject(profile, name, tensor)
            yield Fault(
                name, layer.op, f"{prefix}underflow", tensor, f"{subject} {_loss(profile, tensor)}."
            )


def _subject(profile: ErrorProfile, name: str, tensor: str) -> tuple[str, str]:
    """The start of the fault's kind, and of its sentence."""
    layer = profile.wiring.layers[name]
    if tensor in profile.plan.graph.weights:
        noun = "constant" if profile.storage[tensor].size == 1 else "weight"
        return "weight_", f"The {noun} {tensor}"
    if tensor not in profile.wiring.writers:
        return "input_", f"The input {tensor}"
    if tensor in layer.writes:
        return "", f"The {_RESULTS.get(layer.op, 'output')}"
    return "", f"Its input {tensor}"


def _loss(profile: ErrorProfile, tensor: str) -> str:
    storage, form = profile.storage[tensor], profile.roundings[tensor]
    least = f"{form.name} has nothing between 0 and "
    least += _number(float(ml_dtypes.finfo(form.dtype).smallest_subnormal))
    if not storage.zeroed:
        return f"is at most {_number(storage.peak)}, and loses most of its digits; {least}"
    if storage.size == 1:
        return f"is {_number(storage.peak)}, which is flushed to zero; {least}"
    return f"has {storage.zeroed:,} of {storage.size:,} values flushed to zero; {least}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e9 else f"{value:.3g}"
