"""The page of a diagnosis."""

from collections.abc import Iterator, Sequence

from tensortap.pipeline.analysis.diagnosis.summary import DiagnosisSummary
from tensortap.pipeline.analysis.verdict.records import OutputVerdict
from tensortap.pipeline.store.strict_json import fields_of
from tensortap.workflows.output.html.accuracy import error_section, own_reference, range_section
from tensortap.workflows.output.html.failures import failure_section, with_failures
from tensortap.workflows.output.html.page import Card, Page, Section
from tensortap.workflows.output.html.plots import Track
from tensortap.workflows.output.html.table import (
    ERRORS,
    FLAG,
    LOCAL_SNR,
    NAME,
    OP,
    PEAK,
    SNR,
    STEP,
    Entry,
    Field,
    Table,
    numbered,
)
from tensortap.workflows.output.text.diagnosis import (
    cause_sentences,
    change_line,
    fix_sentences,
    fix_title,
    keep_flags,
    keep_title,
    kind_of,
    more_layers_sentences,
    samples_sentence,
    setup_of,
)
from tensortap.workflows.output.text.verdict import (
    output_state,
    storage_only_lines,
    worst_first,
    worst_snr,
)
from tensortap.workflows.profile.overview import Headline, Tone, format_of
from tensortap.workflows.text import counted, decibels, short_name, whole

_FIELDS = (STEP, NAME, OP, PEAK, SNR, LOCAL_SNR, *ERRORS, FLAG)
_OUTPUTS = (Field("Output", "name"), Field("As it is", "before"), Field("Fixed", "after"))
_HAZARDS = (Field("Layer", "layer"), OP, Field("What happens", "explanation"))
_ERROR_CAPTION = (
    "Higher is better. Accumulated has every layer in {}; local has one layer alone, on exact "
    "inputs."
)


def diagnosis_page(summary: DiagnosisSummary) -> Page:
    key_numbers = {"Worst output": _worst(summary.outputs)}
    if summary.dataset:
        key_numbers["Degraded samples"] = f"{summary.degraded_samples:,} of {summary.samples:,}"
    if summary.is_fixable:
        key_numbers["Once fixed"] = _worst(summary.outputs_after)
        key_numbers["Layers to keep in float32"] = whole(len(summary.keep_fp32))
    key_numbers["Tensors"] = whole(len(summary.tensors))
    setup = f"{summary.model} in {setup_of(summary)}"
    worst = worst_first(summary.outputs)[0]
    notes = [samples_sentence(summary)] * bool(summary.dataset)
    notes.append(f"Output {worst.name}: {output_state(worst)}")
    notes += storage_only_lines(summary.target, summary.precision)
    sections = list(_sections(summary))
    return Page(
        "Diagnosis",
        setup,
        with_failures(_headline(summary), summary.failed),
        key_numbers,
        sections,
        notes,
        warnings=summary.warnings,
    )


def diagnosis_entries(summary: DiagnosisSummary) -> list[Entry]:
    flags = {hazard.layer: "out of range" for hazard in summary.hazards}
    flags |= dict.fromkeys(summary.keep_fp32, "keep")
    flags |= {cause.layer: f"cause {n}" for n, cause in enumerate(summary.main_causes, 1)}
    return numbered([fields_of(row) | {"flag": flags.get(row.layer)} for row in summary.tensors])


def _worst(outputs: Sequence[OutputVerdict]) -> str:
    return decibels(min(map(worst_snr, outputs)))


def _headline(summary: DiagnosisSummary) -> Headline:
    model, precision = short_name(summary.model), summary.precision
    if summary.verdict == "ok":
        limit = f"every output has an SNR of {summary.min_snr_db:g} dB or more"
        if any(
            output.metric not in (None, "snr") or output.limit not in (None, summary.min_snr_db)
            for output in summary.outputs
        ):
            limit = "every output passes its metric"
        tone: Tone = "warn" if summary.warnings else "good"
        return Headline(tone, f"{model} is ok in {precision}: on these inputs, {limit}.")
    degraded = f"{model} is degraded in {precision}"
    if kinds := " and ".join(dict.fromkeys(map(kind_of, summary.causes))):
        degraded += f" by {kinds}"
    if not summary.is_fixable:
        return Headline("bad", f"{degraded}, and no layers kept in float32 fix it.")
    kept = counted(len(summary.keep_fp32), "layer")
    return Headline("bad", f"{degraded}, and keeping {kept} in float32 fixes it.")


def _sections(summary: DiagnosisSummary) -> Iterator[Section]:
    entries, precision = diagnosis_entries(summary), summary.precision
    steps = {entry["layer"]: entry["step"] for entry in entries}
    faults = enumerate(summary.main_causes, 1)
    track = Track(entries, {n: steps[c.layer] for n, c in faults if c.layer in steps})
    if summary.causes or summary.fix:
        yield Section("Causes and fix", cards=list(_cards(summary)))
    yield from failure_section(summary.failed)
    caption = _ERROR_CAPTION.format(precision) + own_reference(summary.reference)
    caption += " Over the few samples that were searched." * bool(summary.dataset)
    yield from error_section(track, summary.min_snr_db, caption)
    caption = "The largest magnitude that each rounded tensor reaches in float32."
    yield from range_section(track, format_of(precision), caption)
    if hazards := list(map(fields_of, summary.hazards)):
        caption = "On these inputs it costs the outputs little. On others it may cost more."
        yield Section("Out of range", caption, table=Table(_HAZARDS, hazards))
    yield Section("Outputs", table=_outputs(summary))
    yield Section("Tensors", table=Table(_FIELDS, entries))


def _cards(summary: DiagnosisSummary) -> Iterator[Card]:
    faults = summary.main_causes
    for number, cause in enumerate(faults, 1):
        title = f"{kind_of(cause).capitalize()} in {cause.op}"
        yield Card(title, cause.layer, list(cause_sentences(cause)), number=number)
    if spread := len(summary.causes) - len(faults):
        advice = "No one of them is to blame. Sort the tensors by local SNR to see which lose most."
        yield Card(f"Rounding, spread over {counted(spread, 'layer')}", lines=[advice])
    if summary.is_fixable:
        more = list(more_layers_sentences(summary))
        yield Card(keep_title(summary), lines=more, code=keep_flags(summary.keep_flags))
    if fix := summary.fix:
        lines = [f"{fix_title(fix)}.", *fix_sentences(fix, summary)]
        yield Card("The fixed model", lines=lines, code=list(map(change_line, fix.changes)))


def _outputs(summary: DiagnosisSummary) -> Table:
    fixed = summary.outputs_after if summary.is_fixable else ()
    after = {output.name: output_state(output) for output in fixed}
    rows = [
        {"name": o.name, "before": output_state(o), "after": after.get(o.name)}
        for o in summary.outputs
    ]
    return Table(_OUTPUTS, rows)
