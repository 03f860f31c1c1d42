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
    DiagnosisSummary,
    Fault,
    FixedModel,
    OutputError,
)
from tensortap.pipeline.errors import listing
from tensortap.workflows.output.text.columns import Column, lay_out
from tensortap.workflows.text import counted, decibels, printable

T = TypeVar("T")

_MAX_OUTPUTS = 4
_MAX_CAUSES = 5
_MAX_HAZARDS = 3
_MAX_KEPT = 8
_RANKING = (Column("layer", folds=True), Column("op"), Column("local SNR", right=True))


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
        if len(entries) > limit:
            self.say(f"and {len(entries) - limit} more, which --json lists.", "dim", 2)


def diagnosis_text(summary: DiagnosisSummary, width: int, every_kept: bool = False) -> Text:
    screen, healthy = _Screen(width), summary.verdict == "ok"
    setup = f"{summary.precision} (target {summary.target}, overflow {summary.overflow})"
    verdict = f"{summary.verdict}: {summary.model} in {setup}"
    screen.say(verdict, "bold green" if healthy else "bold red")
    _outputs(screen, summary.outputs, summary.min_snr_db)
    faults = summary.main_causes
    for number, cause in enumerate(screen.first_of(faults, _MAX_CAUSES), 1):
        _cause(screen, number, cause)
    if spread := summary.causes[len(faults) :]:
        _spread(screen, spread, alone=not faults)
    if summary.hazards:
        _hazards(screen, summary.hazards)
    if summary.causes:
        _keep_list(screen, summary, len(summary.keep_fp32) if every_kept else _MAX_KEPT)
    if summary.fix:
        _fix(screen, summary.fix, summary)
    elif summary.causes:
        screen.say("")
        screen.say("With that, the outputs are:")
        _outputs(screen, summary.outputs_after, summary.min_snr_db)
    screen.text.rstrip()
    return screen.text


def _outputs(screen: _Screen, outputs: Sequence[OutputError], min_snr: float) -> None:
    worst_first = sorted(outputs, key=lambda output: output.snr_db)
    for output in screen.first_of(worst_first, _MAX_OUTPUTS):
        screen.say(f"{output.name}: {output_state(output, min_snr)}", indent=2)


def output_state(output: OutputError, min_snr: float) -> str:
    snr = output.snr_db
    if output.nan or output.inf:
        return f"{output.nan:,} NaN and {output.inf:,} infinite values"
    if math.isinf(snr):
        return "the same as in float32" if snr > 0 else "nothing like the float32 result"
    limit = f" (under {min_snr:g})" if snr < min_snr else ""
    return f"SNR {decibels(snr)}{limit}, cosine {output.cosine:.6f}"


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
    if count := len(cause.kept_with):
        yield f"It takes {counted(count, 'layer')} beside it in float32 too."
    if (snr := cause.snr_without_db) is not None:
        effect = f"fall to {decibels(snr)}" if math.isfinite(snr) else "contain NaN or are unusable"
        yield f"Proof: with all else fixed but this layer, the outputs {effect}."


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
    screen.say("Out of range, though on these inputs the outputs are not affected:", "bold")
    for first, *others in screen.first_of(list(alike.values()), _MAX_HAZARDS):
        more = f", and {len(others)} like it" if others else ""
        screen.say(f"{first.layer} ({first.op}){more}. {first.explanation}", indent=2)


def keep_title(summary: DiagnosisSummary) -> str:
    keep, experiments = summary.keep_fp32, summary.experiments
    proof = "none can be dropped" if summary.minimal else "the limit, so fewer may do"
    tried = counted(experiments, "experiment")
    return f"Keep {counted(len(keep), 'layer')} in float32 ({tried}; {proof})"


def keep_flags(summary: DiagnosisSummary) -> list[str]:
    return [f"--keep-fp32 {shlex.quote(printable(name))}" for name in summary.keep_fp32]


def _keep_list(screen: _Screen, summary: DiagnosisSummary, limit: int) -> None:
    screen.say("")
    screen.say(f"{keep_title(summary)}:", "bold")
    for flag in screen.first_of(keep_flags(summary), limit):
        screen.verbatim(flag, indent=2)


def _fix(screen: _Screen, fix: FixedModel, summary: DiagnosisSummary) -> None:
    screen.say("")
    screen.say(
        f"Wrote {fix.path}, with {counted(len(fix.keep_fp32), 'layer')} kept in float32. "
        f"Loaded and run, it is {fix.verdict}:",
        "bold" if fix.verdict == "ok" else "bold red",
    )
    _outputs(screen, summary.outputs_after, summary.min_snr_db)
    if fix.keep_fp32 != summary.keep_fp32:
        screen.say(f"No layers are fused in the file, so it keeps {listing(fix.keep_fp32)}.")
