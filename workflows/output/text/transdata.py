"""The TransData summary. The lines that people grep for are the vendor's, and never wrap."""

import math
from collections.abc import Iterator

from tensortap.pipeline.analysis.transdata.changes import ConversionChanges
from tensortap.pipeline.analysis.transdata.classifier import Category, Reason
from tensortap.pipeline.analysis.transdata.summary import (
    ConversionRow,
    Culprit,
    Runs,
    TransDataSummary,
    added,
    grouped,
    runs_in,
)
from tensortap.pipeline.errors import dims, listing
from tensortap.workflows.output.text.table import wrapped
from tensortap.workflows.text import counted, decibels, printable, size

_MAX_ROWS_APART = 200  # beyond this, the runs of one conversion share a row
_MAX_RANKED = 10
_CAUSES: dict[str, str] = {
    Reason.UNSUPPORTED: "{} cannot take the format",
    Reason.RESHAPE: "{} rearranges the tensor",
    Reason.BETWEEN: "{} needs the other heavy format",
    Reason.ROUND_TRIP: "{} takes the tensor straight back",
    Reason.IMAGE: "{} reads an input image",
    Reason.WEIGHTS: "{} has its weights converted",
    Reason.ENTRY: "{} needs the format",
    Reason.OUTPUT: "{} leads to an output",
    Reason.REORDER: "{} needs another order",
}
HOST_TIMES = (
    "These are this host's times, not a device's. The bytes and the causes do not depend on them."
)
AIPP_TITLE = (
    "For AIPP, give this to atc as --insert_op_conf. It takes 8-bit RGB, and follows --scale, "
    "--mean, --std and --channel-order:"
)
GUESSES = (
    "A profile does not say which task reads which, so causes are guesses from the shapes. With "
    "--model, they come from the model's graph."
)
NO_FORMATS = (
    "This profile has no formats, so its conversions cannot be classified. Give op_summary or "
    "kernel_details, collected at level 1: msprof --task-time=l1, or "
    "profiler_level=ProfilerLevel.Level1 in torch_npu."
)


def transdata_text(summary: TransDataSummary, width: int) -> str:
    lines = [*_lines(summary, width)]
    if summary.aipp_config:
        lines += ["", wrapped(AIPP_TITLE, width), summary.aipp_config]
    lines += ["", *(wrapped(x, width) for x in said)] if (said := [*fix_lines(summary)]) else []
    return "".join(f"{line}\n" for line in lines)


def fix_lines(summary: TransDataSummary) -> Iterator[str]:
    if (fix := summary.fix) is None:
        if names := list(dict.fromkeys(row.name for row in summary.conversions if row.removed_by)):
            count = counted(len(names), "conversion")
            yield f"--fix OUT.onnx is predicted to remove {count}: {listing(names)}."
        return
    agreement = "exactly" if fix.snr_db == math.inf else f"to {decibels(fix.snr_db)}"
    yield f"Wrote {fix.path}. Loaded and run, it agrees with the original {agreement}."
    yield (
        f"Predicted: from {counted(fix.count_before, 'conversion')} to {fix.count_after:,}, and "
        f"from {size(fix.bytes_before)} converted to {size(fix.bytes_after)}, for "
        f"{fix.work_after / max(fix.work_before, 1) - 1:+.1%} work."
    )
    if not fix.rewrites:
        yield "No rewrite is predicted to pay, so the model is as it was."
    for number, rewrite in enumerate(fix.rewrites, 1):
        saved = f"{counted(rewrite.conversions, 'conversion')} and {size(rewrite.bytes)} fewer"
        name = rewrite.name[0].upper() + rewrite.name[1:]
        yield f"{number}. {name}, for {listing(rewrite.layers)}: {saved}."
    for row in fix.remaining[:_MAX_RANKED]:
        yield f"Remains: {row.name}. {row.advice or ''}"
    if (hidden := len(fix.remaining) - _MAX_RANKED) > 0:
        yield f"--json lists {hidden} more."


def changes_text(changes: ConversionChanges, width: int) -> str:
    lines = [changes_headline(changes), *changes_details(changes)]
    for title, differences in (("Gone:", changes.removed), ("New:", changes.added)):
        lines += ["", title] if differences else []
        for found in differences:
            shape = "" if found.shape is None else f" {dims(found.shape)}"
            causes = f", for {listing(found.causes)}" if found.causes else ""
            lines.append(
                f"{found.count:,} x {found.input_format} to {found.output_format}{shape}, "
                f"{found.duration_us:.1f} us{causes}"
            )
    return "".join(f"{wrapped(line, width)}\n" for line in lines)


def changes_headline(changes: ConversionChanges) -> str:
    return (
        f"Conversions: {changes.count_before:,} to {changes.count_after:,}, and "
        f"{changes.percent_before:.2f}% to {changes.percent_after:.2f}% of the time."
    )


def changes_details(changes: ConversionChanges) -> Iterator[str]:
    yield (
        f"They take {abs(changes.saved_us):.1f} us {'more' if changes.saved_us < 0 else 'less'}: "
        f"{changes.transdata_us_before:.1f} to {changes.transdata_us_after:.1f} us. All tasks: "
        f"{changes.total_us_before:.1f} to {changes.total_us_after:.1f} us."
    )
    if changes.time_source == "host":
        yield "These are predicted conversions, with this host's times and not a device's."
    if not changes.has_formats:
        yield "A side has no formats, so which conversions went is unknown."


def recommendations(summary: TransDataSummary, category: Category, runs: list[Runs]) -> list[str]:
    """About the layers themselves, where a model tells them."""
    slowest = sorted(runs, key=lambda x: (bool(x.row.undoes), -added(x.durations_us)))
    own = list(dict.fromkeys(x.row.advice for x in slowest if x.row.advice))
    general = () if all(x.row.advice for x in runs) else summary.categories[category].advice
    hidden = [f"--json lists {len(own) - _MAX_RANKED} more."] * (len(own) > _MAX_RANKED)
    return [*own[:_MAX_RANKED], *general, *hidden]


def _lines(summary: TransDataSummary, width: int) -> Iterator[str]:
    yield "TransData Summary"
    yield (
        f"Total time of TransData task is {summary.transdata_us:f}(us), "
        f"accounted for {summary.percent:f}% of the total Tasks."
    )
    if summary.time_source == "host":
        yield wrapped(HOST_TIMES, width)
    if not summary.count:
        yield "There are no conversions to remove."
        return
    if not summary.categories:
        yield wrapped(NO_FORMATS, width)
        return
    if summary.guessed:
        yield wrapped(GUESSES, width)
    yield "Identifications of TransData operators: Classification of transdata operators"
    every = grouped(summary.conversions)
    for category in summary.categories:
        if own := runs_in(category, every):
            yield from _category(summary, category, own, width)
    if summary.ranking:
        yield from _ranking(summary, width)


def _category(
    summary: TransDataSummary, category: Category, own: list[Runs], width: int
) -> Iterator[str]:
    share = summary.categories[category].percent
    yield f"\nType of TransData[{category}] accounted for {share:f}% of the total time."
    lines = [(runs.row, runs.durations_us) for runs in own]
    if len(summary.conversions) <= _MAX_ROWS_APART:
        lines = [(row, [time]) for row, times in lines for time in times]
    for row, times in sorted(lines, key=lambda line: added(line[1]), reverse=True):
        yield printable(
            f"Op Name: {row.name}; Task Duration(us): {added(times):f}; "
            f"Input Formats: {row.input_format or 'N/A'}; "
            f"Output Formats: {row.output_format or 'N/A'};"
        )
        if details := ", ".join(_details(row, len(times))):
            yield wrapped(f"   {details}", width)
    yield f"Recommendations of {category}"
    for number, advice in enumerate(recommendations(summary, category, own), 1):
        yield wrapped(f"{number}. {advice}", width)


def _details(row: ConversionRow, runs: int) -> Iterator[str]:
    if runs > 1:
        yield f"{runs} runs"
    if row.shape is not None:
        yield dims(row.shape)
    if row.bytes is not None:
        yield f"{size(row.bytes)} moved"
    if why := why_converted(row):
        yield f"because {why}"


def _ranking(summary: TransDataSummary, width: int) -> Iterator[str]:
    yield "\nWorth removing, with the most that each would save:"
    for number, saving in enumerate(summary.ranking[:_MAX_RANKED], 1):
        conversions = counted(saving.count, "conversion")
        saved = f"{saving.duration_us:.1f} us ({saving.percent:.2f}%) in {conversions}"
        yield wrapped(f"{number}. {saved}: {cause_words(saving)}", width)
    if (hidden := len(summary.ranking) - _MAX_RANKED) > 0:
        yield f"--json lists {hidden} more."


def why_converted(row: ConversionRow) -> str | None:
    """It begins with the words of the ranking's entry that counts the row."""
    if row.culprit and row.undoes:
        return f"{cause_words(row.undoes)}; this converts back for {_subject(row.culprit)}"
    return cause_words(row.culprit) if row.culprit else None


def _subject(culprit: Culprit) -> str:
    name = culprit.cause or "a step with no row"
    return f"{name} ({culprit.cause_op})" if culprit.cause_op else name


def cause_words(culprit: Culprit) -> str:
    text = _CAUSES[culprit.reason].format(_subject(culprit))
    if not culprit.guessed:
        return text
    unread = ", or to a step with no row" if culprit.reason == Reason.OUTPUT else ""
    return f"{text}{unread} (a guess)"
