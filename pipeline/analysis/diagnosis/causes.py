"""Says what goes wrong in the layers that the search has shown to be needed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tensortap.ops.tensors import is_float
from tensortap.pipeline.analysis.diagnosis.error_profile import ErrorProfile
from tensortap.pipeline.analysis.diagnosis.inner_faults import arithmetic_faults
from tensortap.pipeline.analysis.diagnosis.keep_list import KeepList
from tensortap.pipeline.analysis.diagnosis.ranges import POOR_DB, number
from tensortap.pipeline.analysis.diagnosis.summary import CONVERSION, ROUNDING, Cause, Fault
from tensortap.pipeline.analysis.diagnosis.suspects import local_snr
from tensortap.pipeline.analysis.diagnosis.weights import changed_weights
from tensortap.pipeline.ir.sources import Source
from tensortap.pipeline.passes.rescaling.homogeneity import squares
from tensortap.pipeline.stats.deviation import INCOMPARABLE
from tensortap.pipeline.store.strict_json import fields_of

# Most large tensors have a few values that are flushed to zero. Those are blamed only in a layer
# that alone costs the outputs this much.
_DECISIVE_DB = 10.0


def find_causes(keep_list: KeepList) -> list[Cause]:
    """Faults in execution order, then plain rounding in the order in which they were kept."""
    profile, groups = keep_list.profile, keep_list.groups
    kept, needed = keep_list.found or ([], [])
    wiring, chosen = profile.wiring, frozenset(kept)
    restored = profile.outputs_keeping(chosen).snr_db
    ordered = [name for name in wiring.layers if name in chosen]
    units = dict.fromkeys(groups[name] for name in needed)
    levels = {unit: profile.outputs_keeping(chosen.difference(unit)).snr_db for unit in units}
    without = {name: snr for unit, snr in levels.items() for name in unit}
    decisive = {name for name, snr in without.items() if snr < restored - _DECISIVE_DB}
    # Each kept layer's fault: its own, or that of the layer for whose sake it is kept.
    blamed: dict[str, Fault] = {}
    for name in ordered:
        faults = list(_faults(profile, name, name in decisive))
        # A layer may have a harmless overflow, and be kept only for its share of the rounding.
        guilty = name in decisive or (
            (name in without or keep_list.stopped)
            and local_snr(profile, wiring.layers[name]) < POOR_DB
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
    alike = defaultdict[tuple[object, ...], list[str]](list)
    for name in dict.fromkeys(faulty + kept):
        if blamed[name].layer == name:
            alike[groups[name][0], blamed[name].op, blamed[name].kind].append(name)
    return [
        Cause(
            **fields_of(_with_trail(profile, blamed[name])),
            kept_with=[x for each in (name, *others) for x in kept_for[each] if x != each],
            local_snr_db=local_snr(profile, wiring.layers[name]),
            snr_without_db=without.get(name),
            repeated_in=others,
            repeats=_repeats(profile, name, len(others) + 1) if others else None,
        )
        for name, *others in alike.values()
    ]


def _repeats(profile: ErrorProfile, name: str, count: int) -> str:
    layer, wiring = next(x for x in profile.graph.layers if x.name == name), profile.wiring
    readers = {wiring.layers[x].op for tensor in layer.outputs for x in wiring.readers[tensor]}
    is_norm = "Normalization" in layer.op or readers & {"ReduceMean", "ReduceSum"}
    if is_norm and squares(layer.nodes[-1], profile.graph.weights):
        return f"the squares in {count:,} norms"
    return f"{count:,} {layer.op} layers"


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
    if reached := [x.deviation for name, x in profile.outputs.counted.items() if name in tainted]:
        return f"It reaches the outputs as {'NaN' if any(d.nan for d in reached) else 'infinity'}."
    if not ends:
        return ""
    place = "this layer" if ends[0] == fault.layer else f"{ends[0]} ({wiring.layers[ends[0]].op})"
    return f"The infinity turns finite in {place}, so the outputs are wrong but look plausible."


def _faults(profile: ErrorProfile, name: str, decisive: bool) -> Iterator[Fault]:
    """What is wrong in a layer, the likeliest cause first. The last always applies."""
    yield from profile.ranges.faults(name)
    yield from arithmetic_faults(profile, name)
    yield from profile.ranges.faults(name, any_zero=decisive)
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


def conversion_causes(profile: ErrorProfile, reference: Mapping[str, Source]) -> list[Cause]:
    """The weights that a converter has changed by more than rounding, the largest change first."""
    changed, wiring = changed_weights(reference, profile.graph.weights), profile.wiring
    harmed = [
        name for name, found in changed.items() if found.snr_db < POOR_DB and wiring.readers[name]
    ]
    causes = []
    for name in sorted(harmed, key=lambda name: -changed[name].max_abs_error):
        layer, found = wiring.readers[name][0], changed[name]
        words = (
            f"The weight {name} reaches {number(found.peak)} in the reference, and the conversion "
            f"has changed it by up to {number(found.max_abs_error)}."
        )
        fault = Fault(layer, wiring.layers[layer].op, CONVERSION, name, words)
        causes.append(Cause(**fields_of(fault), kept_with=[], local_snr_db=found.snr_db))
    return causes
