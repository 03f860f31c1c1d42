"""Renders a page. The templates escape all text."""

import jinja2
from bokeh.embed import components
from bokeh.resources import Resources
from markupsafe import Markup

from tensortap.workflows.output.html.page import Page
from tensortap.workflows.text import printable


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
