"""The page of a diagnosis."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from tensortap.pipeline.analysis.diagnosis.causes import ROUNDING
from tensortap.pipeline.store.strict_json import decode_number
from tensortap.workflows.output.html.accuracy import error_section, range_section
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
from tensortap.workflows.output.text.diagnosis import cause_sentences, keep_heading, output_state
from tensortap.workflows.profile.overview import Headline, Tone, format_of
from tensortap.workflows.text import counted, printable, short_name, tenths, whole

_FIELDS = (STEP, NAME, OP, PEAK, SNR, LOCAL_SNR, *ERRORS, FLAG)
_OUTPUTS = (Field("Output", "name"), Field("As it is", "before"), Field("Mended", "after"))
_HAZARDS = (Field("Layer", "layer"), OP, Field("What happens", "explanation"))
_ERROR_CAPTION = (
    "Higher is better. Accumulated has every layer in {}; local has one layer alone, on exact "
    "inputs."
)


def diagnosis_page(summary: dict[str, Any]) -> Page:
    figures = {"Worst output": _worst(summary["outputs"])}
    if summary["causes"]:
        figures["Once mended"] = _worst(summary["outputs_after"])
        figures["Layers to keep in float32"] = whole(len(summary["keep_fp32"]))
    figures["Tensors"] = whole(len(summary["tensors"]))
    setup = "{model}, target {target}, {precision}, overflow {overflow}".format_map(summary)
    sections, warnings = list(_sections(summary)), summary["warnings"]
    return Page("Diagnosis", setup, _headline(summary), figures, sections, warnings=warnings)


def diagnosis_entries(summary: Entry) -> list[Entry]:
    flags = {hazard["layer"]: "out of range" for hazard in summary["hazards"]}
    flags |= dict.fromkeys(summary["keep_fp32"], "keep")
    flags |= {cause["layer"]: f"cause {n}" for n, cause in enumerate(_faults(summary), 1)}
    return numbered([row | {"flag": flags.get(row["layer"])} for row in summary["tensors"]])


def _faults(summary: Entry) -> list[Entry]:
    """The causes, without the many layers that merely share a loss."""
    return [c for c in summary["causes"] if not (summary["spread"] and c["kind"] == ROUNDING)]


def _kind(cause: Entry) -> str:
    return str(cause["kind"]).replace("_", " ")


def _worst(outputs: Sequence[Entry]) -> str:
    return f"{tenths(min(decode_number(output['snr_db']) for output in outputs))} dB"


def _headline(summary: Entry) -> Headline:
    model, precision = short_name(summary["model"]), summary["precision"]
    if summary["verdict"] == "ok":
        limit = f"every output has an SNR of {summary['min_snr_db']:g} dB or more"
        tone: Tone = "warn" if summary["warnings"] else "good"
        return Headline(tone, f"{model} is ok in {precision}: on these inputs, {limit}.")
    degraded = f"{model} is degraded in {precision}"
    if not summary["causes"]:
        return Headline("bad", f"{degraded}, and no layers kept in float32 mend it.")
    kinds = " and ".join(dict.fromkeys(map(_kind, summary["causes"])))
    kept = counted(len(summary["keep_fp32"]), "layer")
    return Headline("bad", f"{degraded} by {kinds}, and keeping {kept} in float32 mends it.")


def _sections(summary: Entry) -> Iterator[Section]:
    entries, precision = diagnosis_entries(summary), summary["precision"]
    steps = {entry["layer"]: entry["step"] for entry in entries}
    faults = enumerate(_faults(summary), 1)
    track = Track(entries, {n: steps[c["layer"]] for n, c in faults if c["layer"] in steps})
    if summary["causes"]:
        yield Section("Causes and mend", cards=list(_cards(summary)))
    yield from error_section(track, summary["min_snr_db"], _ERROR_CAPTION.format(precision))
    caption = "The largest magnitude that each rounded tensor reaches in float32."
    yield from range_section(track, format_of(precision), caption)
    if summary["hazards"]:
        caption = "On these inputs the outputs bear it. On others they may not."
        yield Section("Out of range", caption, table=Table.of(_HAZARDS, summary["hazards"]))
    yield Section("Outputs", table=_outputs(summary))
    yield Section("Tensors", table=Table.of(_FIELDS, entries))


def _cards(summary: Entry) -> Iterator[Card]:
    faults = _faults(summary)
    for number, cause in enumerate(faults, 1):
        title = f"{_kind(cause).capitalize()} in {cause['op']}"
        yield Card(title, cause["layer"], list(cause_sentences(cause)), number=number)
    if spread := len(summary["causes"]) - len(faults):
        advice = "No one of them is to blame. Sort the tensors by local SNR to see which lose most."
        yield Card(f"Rounding, spread over {counted(spread, 'layer')}", lines=[advice])
    flags = (f"--keep-fp32 {shlex.quote(printable(name))}" for name in summary["keep_fp32"])
    fix = summary["fix"]
    written = [f"{fix['path']} was written. Loaded and run, it is {fix['verdict']}."] if fix else []
    yield Card(keep_heading(summary), lines=written, code=list(flags))


def _outputs(summary: Entry) -> Table:
    limit = summary["min_snr_db"]
    mended = summary["outputs_after"] if summary["causes"] else ()
    after = {output["name"]: output_state(output, limit) for output in mended}
    rows = [
        {"name": o["name"], "before": output_state(o, limit), "after": after.get(o["name"])}
        for o in summary["outputs"]
    ]
    return Table.of(_OUTPUTS, rows)
