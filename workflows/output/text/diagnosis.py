"""A diagnosis on one screen: the verdict, the causes in plain words, and the fix."""

import math
import shlex
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.text import Text

from tensortap.pipeline.analysis.diagnosis.summary import (
    Cause,
    Change,
    DiagnosisSummary,
    Fault,
    FixedModel,
)
from tensortap.pipeline.analysis.verdict.records import OutputVerdict
from tensortap.pipeline.errors import listing
from tensortap.workflows.output.text.columns import Column, lay_out
from tensortap.workflows.output.text.verdict import (
    output_state,
    samples_line,
    storage_only_lines,
    worst_first,
)
from tensortap.workflows.text import counted, decibels, pasteable, printable

T = TypeVar("T")

_MAX_OUTPUTS = 4
_MAX_CAUSES = 5
_MAX_HAZARDS = 3
_MAX_KEPT, _MAX_PATTERNS = 8, 16
_MAX_CHANGES = 5
_RANKING = (Column("layer", yields=True), Column("op"), Column("local SNR", right=True))


class _Screen:
    def __init__(self, width: int) -> None:
        self.text, self.width = Text(), width

    def say(self, line: str, style: str | None = None, indent: int = 0) -> None:
        """A long name is never broken, so that it can be copied."""
        lines = textwrap.wrap(
            printable(line), self.width - indent, break_long_words=False, break_on_hyphens=False
        )
        self.verbatim("\n".join(lines), style, indent)

    def verbatim(self, lines: str, style: str | None = None, indent: int = 0) -> None:
        self.text.append(textwrap.indent(lines, " " * indent) + "\n", style)

    def first_of(self, entries: Sequence[T], limit: int) -> Iterator[T]:
        """The first few, followed on the screen by the count of the rest."""
        yield from entries[:limit]
        self.rest(len(entries) - limit)

    def rest(self, count: int) -> None:
        if count > 0:
            self.say(f"and {count} more, which --json lists.", "dim", 2)


def diagnosis_text(summary: DiagnosisSummary, width: int, every_kept: bool = False) -> Text:
    screen, healthy = _Screen(width), summary.verdict == "ok"
    verdict = f"{summary.verdict}: {summary.model} in {setup_of(summary)}"
    screen.say(verdict, "bold green" if healthy else "bold red")
    if summary.dataset:
        screen.say(samples_sentence(summary))
    _outputs(screen, summary.outputs)
    for line in storage_only_lines(summary.target, summary.precision):
        screen.say(line, "dim")
    faults = summary.main_causes
    for number, cause in enumerate(screen.first_of(faults, _MAX_CAUSES), 1):
        _cause(screen, number, cause)
    if spread := summary.causes[len(faults) :]:
        _spread(screen, spread, alone=not faults)
    if summary.hazards:
        _hazards(screen, summary.hazards)
    if summary.is_fixable:
        has_patterns = len(summary.keep_flags) < len(summary.keep_fp32)
        limit = _MAX_PATTERNS if has_patterns else _MAX_KEPT
        _keep_list(screen, summary, len(summary.keep_fp32) if every_kept else limit)
    if summary.fix:
        _fix(screen, summary.fix, summary)
    elif summary.is_fixable:
        screen.say("")
        screen.say("With that, the outputs are:")
        _outputs(screen, summary.outputs_after)
    for sentence in more_layers_sentences(summary):
        screen.say(sentence)
    screen.text.rstrip()
    return screen.text


def setup_of(summary: DiagnosisSummary) -> str:
    parts = ["as it declares"] * summary.as_declared
    parts += [f"target {summary.target}", f"overflow {summary.overflow}"]
    parts += [f"against {summary.reference}"] * bool(summary.reference)
    return f"{summary.precision} ({', '.join(parts)})"


def samples_sentence(summary: DiagnosisSummary) -> str:
    return samples_line(summary.degraded_samples or 0, summary.samples, summary.worst_sample)


def more_layers_sentences(summary: DiagnosisSummary) -> Iterator[str]:
    for more in summary.more_layers:
        layers = counted(len(more.keep_fp32), "more layer")
        yield f"{layers} would give {decibels(more.snr_db)}: {listing(more.keep_fp32)}."


def _outputs(screen: _Screen, outputs: Sequence[OutputVerdict]) -> None:
    for output in screen.first_of(worst_first(outputs), _MAX_OUTPUTS):
        screen.say(f"{output.name}: {output_state(output)}", indent=2)


def _cause(screen: _Screen, number: int, cause: Cause) -> None:
    screen.say("")
    screen.say(f"Cause {number}, {kind_of(cause)}:", "bold")
    screen.say(f"{cause.layer} ({cause.op})", "bold", 2)
    for sentence in cause_sentences(cause):
        screen.say(sentence, indent=2)


def kind_of(cause: Cause) -> str:
    return cause.kind.replace("_", " ")


def cause_sentences(cause: Cause) -> Iterator[str]:
    yield cause.explanation
    if cause.repeats:
        yield f"The same goes for {cause.repeats}, which were tried as one."
    if count := len(cause.kept_with):
        yield f"It takes {counted(count, 'layer')} beside it in float32 too."
    if cause.samples is not None:
        yield f"It degrades {counted(cause.samples, 'sample')}."
    if (snr := cause.snr_without_db) is not None:
        subject = "these layers" if cause.repeats else "this layer"
        effect = f"fall to {decibels(snr)}" if math.isfinite(snr) else "contain NaN or are unusable"
        yield f"Proof: with all else fixed but {subject}, the outputs {effect}."


def _spread(screen: _Screen, causes: Sequence[Cause], alone: bool) -> None:
    screen.say("")
    subject = "The loss" if alone else "The rest of the loss"
    screen.say(
        f"{subject} is spread over {counted(len(causes), 'layer')}, with no one to blame.", "bold"
    )
    worst = sorted(causes, key=lambda cause: cause.local_snr_db)[:_MAX_CAUSES]
    rows = [[c.layer, c.op, decibels(c.local_snr_db)] for c in worst]
    screen.say("Those that lose most, each alone on exact inputs:", indent=2)
    screen.verbatim("\n".join(lay_out(_RANKING, rows, screen.width - 2)), indent=2)


def _hazards(screen: _Screen, hazards: Sequence[Fault]) -> None:
    alike = defaultdict[tuple[str, str], list[Fault]](list)
    for hazard in hazards:
        alike[hazard.kind, hazard.op].append(hazard)
    screen.say("")
    screen.say("Out of range, though on these inputs it costs the outputs little:", "bold")
    for first, *others in screen.first_of(list(alike.values()), _MAX_HAZARDS):
        more = f", and {len(others)} like it" if others else ""
        screen.say(f"{first.layer} ({first.op}){more}. {first.explanation}", indent=2)


def keep_title(summary: DiagnosisSummary) -> str:
    keep, experiments = summary.keep_fp32, summary.experiments
    proof = "stopped early" if summary.stopped else "the limit, so fewer may do"
    if summary.minimal:
        is_grouped = any(cause.repeats for cause in summary.causes)
        proof = f"{'no group' if is_grouped else 'none'} can be dropped"
    tried = counted(experiments, "experiment")
    return f"Keep {counted(len(keep), 'layer')} in float32 ({tried}; {proof})"


def keep_flags(names: Sequence[str]) -> list[str]:
    """Lines that a shell reads as one."""
    flags = [f"--keep-fp32 {pasteable(shlex.quote(name))}" for name in names]
    return [f"{flag} \\" for flag in flags[:-1]] + flags[-1:]


def _keep_list(screen: _Screen, summary: DiagnosisSummary, limit: int) -> None:
    screen.say("")
    screen.say(f"{keep_title(summary)}:", "bold")
    screen.verbatim("\n".join(keep_flags(summary.keep_flags[:limit])), indent=2)
    screen.rest(len(summary.keep_flags) - limit)


def fix_title(fix: FixedModel) -> str:
    kept = f"with {counted(len(fix.keep_fp32), 'layer')} kept in float32"
    how = {"keep": kept, "both": f"rescaled, {kept}"}.get(fix.method, "rescaled, in float32")
    if fix.method != "rescale":
        return f"Wrote {fix.path}, {how}. Loaded and run, it is {fix.verdict}"
    exception = f", {kept}" if fix.keep_fp32 else ""
    return f"Wrote {fix.path}, {how}. Run in low precision{exception}, it is {fix.verdict}"


def _floored(share: float) -> str:
    """So that 100% is all of it."""
    return f"{math.floor(share * 1000) / 1000:.1%}"


def fix_sentences(fix: FixedModel, summary: DiagnosisSummary) -> Iterator[str]:
    shares = {"the work": fix.low_work_share, "the weights' bytes": fix.low_bytes_share}
    if known := [
        f"{_floored(share)} of {what}" for what, share in shares.items() if share is not None
    ]:
        yield f"In low precision: {' and '.join(known)}."
    if fix.method == "keep" and list(fix.keep_fp32) != list(summary.keep_fp32):
        yield f"No layers are fused in the file, so it keeps {listing(fix.keep_fp32)}."
    if fix.method == "both" and fix.keep_fp32:
        yield f"Rescaling is not enough for {listing(fix.keep_fp32)}."
    if fix.unfixed:
        yield (
            f"Rescaling cannot fix it: {listing(fix.unfixed)} would still have to be in float32. "
            "Use --fix-by both."
        )
    if fix.keep_dtype_path:
        yield f"For ATC, the keep list is in {fix.keep_dtype_path}. Give it as --keep_dtype."
    if (snr := fix.float32_snr_db) is not None:
        agreement = "exactly" if snr == math.inf else f"to {decibels(snr)}"
        yield (
            f"With {counted(len(fix.changes), 'change')}, it agrees with the original in float32 "
            f"{agreement}."
        )


def change_line(change: Change) -> str:
    if change.factor is None:
        return f"{change.name}: clamped to a magnitude of {change.limit:g}"
    subject = {"epsilon": "its epsilon ", "layer": "a new Mul, "}.get(change.kind, "")
    return f"{change.name}: {subject}times 2^{math.log2(change.factor):.0f}"


def _fix(screen: _Screen, fix: FixedModel, summary: DiagnosisSummary) -> None:
    screen.say("")
    screen.say(f"{fix_title(fix)}:", "bold" if fix.verdict == "ok" else "bold red")
    _outputs(screen, summary.outputs_after)
    for sentence in fix_sentences(fix, summary):
        screen.say(sentence)
    for change in screen.first_of(fix.changes, _MAX_CHANGES):
        screen.say(change_line(change), indent=2)
