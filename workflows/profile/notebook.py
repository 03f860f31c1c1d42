"""A profile in a notebook: its verdict, the ends of its table and its first flagged rows."""

import html
from collections.abc import Iterable

from tensortap.pipeline.analysis.profile.summary import Summary
from tensortap.pipeline.errors import dims
from tensortap.workflows.profile.overview import flag_of, profile_headline, setup_line, size_line
from tensortap.workflows.text import five_digits, printable

_ROWS_AT_EACH_END = 5
_FLAGGED_ROWS = 10
_HEADER = ("#", "Tensor", "Op", "Shape", "Mean", "Std", "Min", "Max", "Flag")


def notebook_html(summary: Summary) -> str:
    flags = [flag_of(row, summary.precision) for row in summary.tensors]
    every, flagged = range(len(flags)), [at for at, flag in enumerate(flags) if flag]
    shown = {*every[:_ROWS_AT_EACH_END], *every[-_ROWS_AT_EACH_END:], *flagged[:_FLAGGED_ROWS]}
    lines, previous = [f"<tr>{_elements('th', _HEADER)}</tr>"], -1
    for at in sorted(shown):
        if hidden := at - previous - 1:
            lines.append(f'<tr><td colspan="{len(_HEADER)}">{hidden} more</td></tr>')
        row, previous = summary.tensors[at], at
        statistics = (
            "" if x is None else five_digits(x) for x in (row.mean, row.std, row.min, row.max)
        )
        cells = [str(row.live[0]), row.name, row.op, dims(row.shape), *statistics, flags[at] or ""]
        style = ' style="color: #d9443f"' if flags[at] else ""
        lines.append(f"<tr{style}>{_elements('td', cells)}</tr>")
    # The classes keep Jupyter from typesetting a name that has dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"{_elements('b', [profile_headline(summary).sentence])}"
        f"{_elements('p', [setup_line(summary), size_line(summary)])}"
        f"<table>{''.join(lines)}</table></div>"
    )


def _elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(printable(text))}</{tag}>" for text in texts)
