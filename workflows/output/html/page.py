"""What a report says. Every string here is plain text, which the templates escape."""

from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
from bokeh.embed import components
from bokeh.models import Plot
from bokeh.resources import Resources
from markupsafe import Markup

from tensortap.workflows.output.html.histograms import Histogram
from tensortap.workflows.output.html.table import Table
from tensortap.workflows.profile.overview import Headline
from tensortap.workflows.text import printable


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
    plots: Sequence[Plot] = ()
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


def page_html(page: Page) -> str:
    plots = [plot for section in page.sections for plot in section.plots]
    script, places = components(plots) if plots else ("", [])
    library = Resources(mode="inline", components=["bokeh"], log_level="warn")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        page=page,
        places={plot.id: Markup(place) for plot, place in zip(plots, places, strict=True)},
        scripts=Markup(library.render_js() + script if plots else ""),
    )
