"""The plots of memory and of time along the model."""

from collections import defaultdict
from typing import Any

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.profile.summary import Memory
from tensortap.workflows.output.html.page import Section
from tensortap.workflows.output.html.plots import BLUE, PALE_BLUE, Track, add_level, add_tooltip
from tensortap.workflows.output.html.table import NAME, OP, Field, duration
from tensortap.workflows.text import counted, size

BYTES, TIME = Field("Size", "bytes", size), Field("Time", "time_us", duration)
_LIFETIME = (NAME, OP, Field("Buffer", "buffer"), BYTES)
_OPS_NAMED = 4
_FLATTENING = 3  # a plan this many times the curve's top is left off its axis


def memory_section(track: Track, memory: Memory) -> Section:
    live, planned = live_bytes(track), memory.planned_bytes
    top = max(planned if planned < _FLATTENING * live.max() else live.max(), 1)
    unit, scale = ("MB", 1e6) if top >= 1e6 else ("kB", 1e3)
    curve = track.plot(130, f"Live, {unit}", (0, top * 1.2 / scale))
    curve.yaxis.ticker.desired_num_ticks = 4
    curve.xaxis.visible = False
    edges, heights = np.arange(live.size + 1).repeat(2)[1:-1] - 0.5, live.repeat(2) / scale
    curve.varea(edges, 0, heights, color=PALE_BLUE, alpha=0.5)
    curve.line(edges, heights, color=BLUE, line_width=1.5)
    add_level(curve, planned / scale, f"planned {size(planned)}")
    caption = (
        f"At most {size(live.max())} is live, at layer {live.argmax():,}. The plan takes "
        f"{size(planned)} in {counted(memory.buffers, 'buffer')}, against "
        f"{size(memory.unshared_bytes)} unshared. Below, a bar is one tensor's lifetime in its "
        "buffer, and darker is larger."
    )
    return Section("Memory", caption, [curve, _lifetimes(track)])


def live_bytes(track: Track) -> Array:
    """At each step."""
    changes = np.zeros(len(track.entries) + 1)  # every layer has a row, and some have several
    for entry in track.entries:
        first, last = entry["live"]
        changes[first] += entry["bytes"]
        changes[last + 1] -= entry["bytes"]
    return changes.cumsum()[: int(track.steps.max()) + 1]


def _lifetimes(track: Track) -> Any:
    buffers: dict[str, int] = {}
    rows = np.array([buffers.setdefault(entry["buffer"], len(buffers)) for entry in track.entries])
    first, last = np.array([entry["live"] for entry in track.entries]).T
    sizes = track.column("bytes")
    height = min(max(16 * len(buffers), 64), 280)
    plot = track.plot(height, "Buffer", (len(buffers) - 0.5, -0.5))
    plot.ygrid.visible = False
    plot.yaxis.ticker.min_interval = 1
    shade = 0.2 + 0.8 * np.sqrt(sizes / max(sizes.max(), 1))
    ends = {"left": first - 0.42, "right": last + 0.42}
    bars = plot.hbar(y=rows, **ends, height=0.7, color=BLUE, alpha=shade, line_width=0.3)
    add_tooltip(plot, bars, _LIFETIME, track.entries)
    return plot


def time_section(track: Track) -> Section:
    layers = {entry["step"]: entry for entry in track.entries}  # each output has its layer's time
    by_op = defaultdict[str, float](float)
    for entry in layers.values():
        by_op[entry["op"]] += entry["time_us"]
    total = sum(by_op.values())
    slowest = sorted(by_op, key=by_op.__getitem__, reverse=True)[:_OPS_NAMED]
    shares = ", ".join(f"{op} {by_op[op] / (total or 1):.0%}" for op in slowest)
    times = track.column("time_us") / 1000
    plot = track.plot(150, "Milliseconds", (0, times.max() * 1.15 or 1))
    plot.yaxis.ticker.desired_num_ticks = 4
    plot.vbar(x=track.steps, top=times, width=0.7, color=BLUE, line_width=0.6)
    track.describe(plot, TIME)
    caption = (
        f"The kernels took {duration(total)} on the host, not on a device: {shares}. "
        "A process's first run includes loading them."
    )
    return Section("Time per layer", caption, [plot])
