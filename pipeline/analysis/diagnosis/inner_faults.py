"""Says what goes wrong inside a layer's kernel, where no tensor shows it."""

from collections.abc import Iterable, Iterator

from tensortap.ops.formats.floats import FloatFormat
from tensortap.pipeline.analysis.diagnosis.error_profile import ErrorProfile
from tensortap.pipeline.analysis.diagnosis.ranges import number
from tensortap.pipeline.analysis.diagnosis.summary import Fault
from tensortap.pipeline.analysis.diagnosis.suspects import local_snr

_HALF_POWER_DB = 3.0
_NOTABLE_LOSS_DB = 10.0
_ROUNDED_ONCE_DB = 74.0  # of values that fp16 does not happen to hold exactly


def inner_overflows(profile: ErrorProfile, name: str) -> Iterator[Fault]:
    """What would pass the format's range, whether or not this target holds it in that format."""
    layer, seen = profile.wiring.layers[name], profile.inside.get(name)
    form = profile.numerics.of(name).outputs or profile.roundings.get(layer.writes[0])
    if seen is None or not isinstance(form, FloatFormat):
        return
    for kind, subject, peak in (
        ("winograd_overflow", "Winograd's transform", seen.peaks.transform),
        ("square_overflow", "A square inside it", seen.peaks.square),
        ("sum_overflow", "The running sum", seen.peaks.total),
    ):
        if peak > form.largest:
            words = f"{subject} reaches {number(peak)}; {form.name} ends at {number(form.largest)}."
            if not seen.error.non_finite:
                words += f" A kernel that holds it in {form.name} overflows."
            yield Fault(name, layer.op, kind, layer.writes[0], words)


def arithmetic_faults(profile: ErrorProfile, name: str) -> Iterator[Fault]:
    """Only where the device's arithmetic makes most of the layer's own error."""
    layer, seen = profile.wiring.layers[name], profile.inside.get(name)
    if seen is None or seen.error.snr_db > local_snr(profile, layer) + _HALF_POWER_DB:
        return
    if seen.error.non_finite:
        yield from inner_overflows(profile, name)
    elif (stored := profile.storage.get(layer.writes[0])) and seen.error.noise:
        loss = min(stored.snr_db, _ROUNDED_ONCE_DB) - seen.error.snr_db
        if loss >= _NOTABLE_LOSS_DB:
            how = "by Winograd's method " * bool(seen.peaks.transform)
            words = f"Summing {seen.peaks.terms:,} terms {how}in fp16 loses {loss:.0f} dB."
            yield Fault(name, layer.op, "accumulation", layer.writes[0], words)


def hazards(profile: ErrorProfile, kept: Iterable[str]) -> list[Fault]:
    """In the other layers: tensors that leave the range, or else values inside a kernel."""
    exempt = set(kept)
    found = {fault.layer: fault for fault in profile.ranges.first_faults(exempt)}
    for name in profile.inside.keys() & profile.wiring.layers.keys() - exempt - found.keys():
        if not any(profile.ranges.faults(name)) and (faults := [*inner_overflows(profile, name)]):
            found[name] = faults[0]
    return [found[name] for name in profile.wiring.layers if name in found]
