"""The samples that could not be run, on any page over a dataset."""

from collections.abc import Iterator, Sequence

from tensortap.pipeline.analysis.verdict.records import Failure
from tensortap.workflows.output.html.page import Section
from tensortap.workflows.output.html.table import Field, Table
from tensortap.workflows.profile.overview import Headline
from tensortap.workflows.text import counted

_FIELDS = (Field("Sample", "sample"), Field("Error", "error"))


def with_failures(headline: Headline, failed: Sequence[Failure]) -> Headline:
    """A verdict on only some of the samples is never plainly good."""
    if not failed:
        return headline
    sentence = f"{headline.sentence} {counted(len(failed), 'sample')} could not be judged."
    return Headline("bad" if headline.tone == "bad" else "warn", sentence)


def failure_section(failed: Sequence[Failure]) -> Iterator[Section]:
    if rows := [{"sample": f.sample, "error": f.error.replace("\n", " ")} for f in failed]:
        yield Section("Failed samples", table=Table(_FIELDS, rows))
