"""What a report says, apart from how it looks. Every string here is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensortap.workflows.output.html.histograms import Histogram
from tensortap.workflows.output.html.table import Table
from tensortap.workflows.profile.overview import Headline

if TYPE_CHECKING:
    from bokeh.models import Plot


@dataclass(frozen=True, slots=True)
class Card:
    """`number` is that of its marker on the plots. `subject` is a name; `code` is to be copied."""

    title: str
    subject: str = ""
    lines: Sequence[str] = ()
    code: Sequence[str] = ()
    number: int | None = None


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    caption: str = ""
    plots: Sequence["Plot"] = ()
    cards: Sequence[Card] = ()
    histograms: Sequence[Histogram] = ()
    table: Table | None = None


@dataclass(frozen=True, slots=True)
class Page:
    """`key_numbers` stand under the headline, each with its label."""

    kind: str
    setup: str
    headline: Headline
    key_numbers: dict[str, str]
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
