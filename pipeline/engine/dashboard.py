"""The tensortap page of Dask's dashboard: each job's progress, and the latest buffer plan."""

from collections import defaultdict
from typing import Any

import cachetools
import distributed
from tornado import template, web

from tensortap.pipeline.engine.lowering import BUFFERS, LIFETIMES
from tensortap.pipeline.engine.progress import Progress

PAGE = "tensortap"
_JOBS_KEPT = 32
_LIMITS = {"max_flags": 12, "max_buffers": 64, "max_tensors": 500}  # the last for each buffer

# The template escapes every value, and the policy forbids scripts besides.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_TEMPLATE = template.Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="refresh" content="2">
<title>tensortap</title>
<style>
  :root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
  body { max-width: 56rem; margin: 1.5rem auto; padding: 0 1rem }
  header { display: flex; gap: 1.2rem; align-items: baseline }
  h1 { margin: 0 auto 0 0; font-size: 1.5rem }
  h2 { margin: 1.6rem 0 0; font-size: 1.1rem; overflow-wrap: anywhere }
  p { margin: .2rem 0 }
  progress { width: 100%; height: 1.4rem }
  table { width: 100%; border-collapse: collapse; overflow-wrap: anywhere }
  th, td { padding: .15rem .5rem .15rem 0; text-align: left; border-bottom: 1px solid #8884 }
  tr > :last-child { text-align: right }
  svg { display: block; width: 100%; height: 1rem; fill: #3b7dd8 }
  rect:hover { fill: #e8833a }
</style>
<header>
  <h1>tensortap</h1>
  <a href="status">Status</a> <a href="groups">Groups</a> <a href="workers">Workers</a>
</header>
{% if not jobs %}<p>No job has reported yet.</p>{% end %}
{% for job in jobs %}
<section>
<h2>{{ job.job }}</h2>
<progress value="{{ job.done }}" max="{{ job.total }}"></progress>
<p>{{ format(job.done, ",") }} of {{ format(job.total, ",") }} samples done
  {% if job.failed %}&middot; {{ job.failed }} failed{% end %}
  {% if job.seconds_left %}
  &middot; {{ format(job.rate, ".1f") }} a second
  &middot; {{ datetime.timedelta(seconds=round(job.seconds_left)) }} left
  {% end %}
</p>
{% if job.flagged %}
<table>
  <tr><th>Flagged layer</th><th>Tensor</th><th>Samples non-finite or past the limit</th></tr>
  {% for flag in job.flagged[:max_flags] %}
  <tr><td>{{ flag.layer }}</td><td>{{ flag.tensor }}</td><td>{{ flag.samples }}</td></tr>
  {% end %}
</table>
{% if job.flagged[max_flags:] %}
<p>And {{ len(job.flagged) - max_flags }} later tensors.</p>{% end %}
{% else %}<p>No layer is flagged.</p>{% end %}
</section>
{% end %}
{% if buffers %}
<section id="buffers">
<h2>Buffer plan</h2>
<p>Of the latest graph: {{ sum(map(len, buffers.values())) }} tensors in {{ len(buffers) }} buffers.
  A bar is the layers through which one tensor lives; point at it for the name.</p>
<table>
  <tr><th>Buffer</th><th width="60%">Layers 0 to {{ layers - 1 }}</th><th>Tensors</th></tr>
  {% for buffer, tensors in list(buffers.items())[:max_buffers] %}
  <tr><td>{{ buffer }}</td>
    <td><svg viewBox="0 0 {{ layers }} 1" preserveAspectRatio="none">
    {% for (first, last), name in tensors[:max_tensors] %}
    <rect x="{{ first }}" width="{{ last - first + 0.7 }}" height="1">
      <title>{{ name }}</title></rect>
    {% end %}
    </svg></td><td>{{ len(tensors) }}</td></tr>
  {% end %}
</table>
{% if len(buffers) > max_buffers %}<p>And {{ len(buffers) - max_buffers }} more.</p>{% end %}
</section>
{% end %}
</html>""")


class _Board(distributed.SchedulerPlugin):
    def __init__(self) -> None:
        self.jobs = cachetools.FIFOCache[str, Progress](_JOBS_KEPT)
        self.buffers: dict[str, list[tuple[tuple[int, int], str]]] = {}

    def update_graph(self, *_: Any, annotations: dict[str, dict[Any, Any]], **__: Any) -> None:
        """Each block's task is annotated with its tensors' buffers and lifetimes."""
        if BUFFERS in annotations:
            members = defaultdict[str, set[tuple[tuple[int, int], str]]](set)
            for task, buffers in annotations[BUFFERS].items():
                for name, buffer in buffers.items():
                    members[buffer].add((annotations[LIFETIMES][task][name], name))
            self.buffers = {
                b: sorted(members[b]) for b in sorted(members, key=lambda b: min(members[b]))
            }


class _Page(web.RequestHandler):
    def initialize(self, board: _Board) -> None:
        self._board = board

    def get(self) -> None:
        jobs, buffers = list(self._board.jobs.values())[::-1], self._board.buffers
        layers = 1 + max((tensors[-1][0][1] for tensors in buffers.values()), default=0)
        self.set_header("Content-Security-Policy", _POLICY)
        self.write(_TEMPLATE.generate(jobs=jobs, buffers=buffers, layers=layers, **_LIMITS))


def post(progress: Progress | None, dask_scheduler: Any) -> None:
    """On the scheduler: add the page if it is not there yet, and put a job's progress on it."""
    if PAGE not in dask_scheduler.plugins:
        _add_page(dask_scheduler)
    if progress is not None:
        dask_scheduler.plugins[PAGE].jobs[progress.key] = progress


def _add_page(scheduler: Any) -> None:
    board = _Board()
    scheduler.add_plugin(board, name=PAGE)
    # The route matches under any --dashboard-prefix.
    scheduler.http_application.add_handlers(".*", [(f".*/{PAGE}", _Page, {"board": board})])
    if scheduler.http_application.applications:  # Bokeh's pages, whose bar gets a link to ours
        from distributed.dashboard.scheduler import template_variables

        template_variables(scheduler)["pages"].append(PAGE)
