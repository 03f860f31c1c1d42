"""The look that all plots share, and the axis along the model.

Bokeh typesets `$$...$$` in titles, labels, ticks and legends. So a user's names go only into the
columns that a tooltip reads, which it shows as text.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from bokeh import models, plotting
from bokeh.models.annotations.geometry import Span
from bokeh.models.annotations.labels import Label, LabelSet
from bokeh.models.annotations.legends import Legend

from tensortap.ops.tensors import Array
from tensortap.workflows.output.html.table import NAME, OP, STEP, Entry, Field, Table

INK, MUTED, RULE, FAINT = "#1c2430", "#5d6878", "#c9cfd8", "#eef0f4"
BLUE, PALE_BLUE, AMBER, RED = "#2763b8", "#b5cbea", "#c47d0e", "#c4302b"
_FONT = "system-ui, sans-serif"
_LEFT_MARGIN = 76  # the same for all, so that a layer lies at the same place in each plot
_CROWDED = 600
_MAX_TOOLTIP_ENTRIES = 3  # a layer may have more outputs than the window has room for
# In Bokeh's own layout, the titles would wrap along with a long name.
_TOOLTIP = '<div style="display: grid; grid-template-columns: max-content 1fr; gap: 0 8px">{}</div>'
_TOOLTIP_LINE = f'<span style="color: {MUTED}">{{}}</span><span data-value>@{{}}</span>'


def new_plot(height: int, **options: Any) -> Any:
    plot: Any = plotting.figure(
        frame_height=height,
        sizing_mode="stretch_width",
        min_border_left=_LEFT_MARGIN,
        outline_line_color=None,
        tools=[models.BoxZoomTool(dimensions="width"), models.ResetTool()],
        **options,
    )
    plot.toolbar.update(logo=None, autohide=True)
    plot.xgrid.visible = False
    plot.ygrid.grid_line_color = FAINT
    legend = Legend(orientation="horizontal", location="top_left", click_policy="hide")
    legend.update(border_line_color=None, margin=0, padding=4, spacing=18, **_type("label"))
    plot.add_layout(legend, "above")
    for axis in plot.axis:
        axis.update(**_type("major_label"), **_type("axis_label"), minor_tick_line_color=None)
        axis.update(axis_line_color=RULE, major_tick_line_color=RULE, major_tick_in=0)
    plot.yaxis.axis_line_color = plot.yaxis.major_tick_line_color = None
    return plot


def _type(part: str) -> dict[str, str]:
    style = {"font": _FONT, "font_size": "12px", "font_style": "normal", "color": MUTED}
    return {f"{part}_text_{key}": value for key, value in style.items()}


def add_tooltip(plot: Any, glyphs: Any, fields: Sequence[Field], entries: Sequence[Entry]) -> None:
    """`glyphs` has one glyph for each entry."""
    fields = Table(fields, entries).fields
    for field in fields:
        glyphs.data_source.data[field.key] = list(map(field.text, entries))
    lines = "".join(_TOOLTIP_LINE.format(field.title, field.key) for field in fields)
    hover = models.HoverTool(renderers=[glyphs], tooltips=_TOOLTIP.format(lines))
    hover.update(point_policy="follow_mouse", limit=_MAX_TOOLTIP_ENTRIES, visible=False)
    plot.add_tools(hover)


def add_level(plot: Any, height: float, label: str, colour: str = MUTED) -> None:
    """A dashed line across the plot, with its label at the left end."""
    plot.add_layout(Span(location=height, line_color=colour, line_dash=[4, 4]))
    text: Any = Label(x=6, x_units="screen", y=height, y_offset=3, text=label)
    text.update(text_font=_FONT, text_font_size="11px", text_color=colour)
    text.update(background_fill_color="white", background_fill_alpha=0.8)
    plot.add_layout(text)


class Track:
    """Tensors in execution order. Its plots zoom together, and each shows the `markers`.

    Those are the steps of the causes, by their numbers.
    """

    def __init__(self, entries: Sequence[Entry], markers: Mapping[int, int] | None = None) -> None:
        self.entries, self._markers = entries, markers or {}
        self.steps = self.column("step")
        self.dot_size = 5 if len(entries) < _CROWDED else 3
        last = float(self.steps.max(initial=0))
        margin = 0.6 + last / 100
        self._range = models.Range1d(start=-margin, end=last + margin, bounds="auto")

    def column(self, key: str) -> Array:
        """With NaN where an entry has no value."""
        return np.array([entry.get(key) for entry in self.entries], np.float64)

    def plot(self, height: int, label: str, ends: tuple[float, float], log: bool = False) -> Any:
        scale = "log" if log else "linear"
        plot = new_plot(height, x_range=self._range, y_range=ends, y_axis_type=scale)
        plot.xaxis.ticker = models.BasicTicker(min_interval=1, desired_num_ticks=10)
        plot.xaxis.axis_label, plot.yaxis.axis_label = "Layer", label
        if self._markers:
            self._add_markers(plot, height)
        return plot

    def describe(self, plot: Any, *fields: Field) -> None:
        """Give each layer a tooltip, over the whole height of the plot."""
        ends = {"bottom": plot.y_range.start, "top": plot.y_range.end}
        look = {"fill_alpha": 0, "line_color": None, "hover_fill_alpha": 0.08, "fill_color": INK}
        strips = plot.vbar(x=self.steps, width=1, **ends, **look)
        add_tooltip(plot, strips, [STEP, NAME, OP, *fields], self.entries)

    def _add_markers(self, plot: Any, height: int) -> None:
        steps, numbers = list(self._markers.values()), list(map(str, self._markers))
        plot.vspan(x=steps, line_color=RED, line_alpha=0.45, level="underlay")
        badges: Any = LabelSet(x="x", y=height - 9, y_units="screen", text="number")
        badges.source = models.ColumnDataSource(data={"x": steps, "number": numbers})
        badges.update(text_font={"value": _FONT}, text_font_size="12px", text_font_style="bold")
        badges.update(text_color="white", text_align="center", text_baseline="middle")
        badges.update(background_fill_color=RED, border_line_color=RED, border_line_width=7)
        badges.border_line_join = "round"
        plot.add_layout(badges)
