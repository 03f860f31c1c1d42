"""How the time to write, open and sort a report grows with its rows."""

import functools
import itertools
import tempfile
from pathlib import Path

from tensortap import Profiler
from tensortap.workflows.output.html.publish import report
from tests.benchmarks.harness import interleaved, print_table
from tests.support.batches import eventually
from tests.support.models import build, node, normal, saved
from tests.support.services import browser

_SORT = "document.querySelector('th.name').click(), document.body.offsetHeight"


def chain(rows, folder):
    names = ["x", *(f"/encoder/block.{n}/output" for n in range(rows))]
    ops, feeds = itertools.cycle(["Tanh", "Exp", "Neg"]), {"x": normal(8, 64)}
    nodes = [node(next(ops), source, name) for source, name in itertools.pairwise(names)]
    return Profiler(saved(build(nodes, feeds), folder), precision="fp16").run(feeds)


def draw(tab, page):
    tab.value("window.stale = true")
    tab.call("Page.navigate", url=page.as_uri())
    eventually(lambda: tab.value("!window.stale && Bokeh.documents[0].is_idle"))


def main(sizes=(50, 5000)):
    rows = []
    with tempfile.TemporaryDirectory() as place, browser(Path(place, "browser")) as tab:
        for size in sizes:
            run, page = chain(size, Path(place)), Path(place, f"{size}.html")
            steps = {
                "write": functools.partial(report, run, page, overwrite=True),
                "draw": functools.partial(draw, tab, page),
                "sort": functools.partial(tab.value, _SORT),
            }
            seconds = (f"{x:.2f}" for x in interleaved(steps, rounds=3).values())
            rows.append([f"{size:,}", *seconds, f"{page.stat().st_size / 1e6:.1f}"])
    print_table(["Rows", "Write (s)", "Open and draw (s)", "Sort (s)", "File (MB)"], rows)
