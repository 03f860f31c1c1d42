"""Renders a page, and the short form of a profile for a notebook. The templates escape all text."""

import functools

import jinja2
from bokeh.embed import components
from bokeh.resources import Resources
from markupsafe import Markup

from tensortap.pipeline.analysis.profile.summary import Summary
from tensortap.workflows.output.html.page import Page
from tensortap.workflows.output.html.profile import profile_entries, profile_verdict
from tensortap.workflows.output.html.table import FLAG, NAME, OP, SHAPE, STATISTICS, STEP, Table
from tensortap.workflows.output.text.table import setup_line, totals
from tensortap.workflows.output.text.text import printable

_ROWS_AT_EACH_END = 5
_FLAGGED_ROWS = 10


def page_html(page: Page) -> str:
    plots = [plot for section in page.sections for plot in section.plots]
    script, places = components(plots) if plots else ("", [])
    library = Resources(mode="inline", components=["bokeh"], log_level="warn")
    return _template("page.html").render(
        page=page,
        places={plot.id: Markup(place) for plot, place in zip(plots, places, strict=True)},
        scripts=Markup(library.render_js() + script if plots else ""),
    )


def notebook_html(summary: Summary) -> str:
    """The verdict, the ends of the table and its first flagged rows. It needs no script."""
    entries = profile_entries(summary)
    table, every = (
        Table.of((STEP, NAME, OP, SHAPE, *STATISTICS, FLAG), entries),
        range(len(entries)),
    )
    shown = {
        *every[:_ROWS_AT_EACH_END],
        *every[-_ROWS_AT_EACH_END:],
        *table.flagged[:_FLAGGED_ROWS],
    }
    return _template("notebook.html").render(
        verdict=profile_verdict(summary, entries),
        lines=[setup_line(summary), totals(summary)[0]],
        table=table,
        shown=sorted(shown),
    )


@functools.cache
def _template(name: str) -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template(name)
