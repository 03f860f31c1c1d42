"""The plots of range and of error along the model."""

import math
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from bokeh.models import FixedTicker

from tensortap.ops.formats.floats import FloatFormat
from tensortap.ops.tensors import Array
from tensortap.workflows.output.html.page import Section
from tensortap.workflows.output.html.plots import AMBER, BLUE, PALE_BLUE, RED, Track, add_level
from tensortap.workflows.output.html.table import FLAG, LOCAL_SNR, PEAK, SNR
from tensortap.workflows.text import five_digits, short_name

_HEIGHT = 220
_NEAR = 1e12  # a limit further than this from every tensor is left off the axis
_LARGEST_DRAWN = 1e39
_SNR_DRAWN = (-40, 160)
_DB_A_TICK = 20
_WHOLE = "Of whole tensors, so an output above the limit can still fail by a part or a metric."


def range_section(track: Track, form: FloatFormat, caption: str) -> Iterator[Section]:
    """Of entries with a `peak`, and perhaps an `rms` and counts of `nan` and `inf`."""
    peaks = track.column("peak")
    drawn, non_finite = peaks > 0, (track.column("nan") > 0) | (track.column("inf") > 0)
    if not (drawn.any() or non_finite.any()):
        return
    limits = ml_dtypes.finfo(form.dtype)
    normal, least = float(limits.smallest_normal), float(limits.smallest_subnormal)
    peaks = peaks.clip(least / 4, _LARGEST_DRAWN)
    typical = track.column("rms").clip(least / 4)
    low = np.fmin(peaks, typical).min(initial=1, where=drawn)
    high = peaks.max(initial=1, where=drawn)
    low = min(low, normal) if normal * _NEAR > low else low
    high = max(high, form.largest) if form.largest < high * _NEAR else high
    room = max(high / low, 100) ** 0.08
    plot = track.plot(_HEIGHT, "Magnitude", (low / room, high * room**2.5), log=True)
    ending = f"{form.name} ends at {five_digits(form.largest)}"
    add_level(plot, form.largest, ending, RED)
    if high < form.largest:
        caption += f" {ending}, far above them."
    add_level(plot, normal, f"{form.name} loses digits under {normal:.2g}")
    if (known := drawn & np.isfinite(typical)).any():
        steps, look = track.steps[known], {"color": PALE_BLUE, "legend_label": "RMS to peak"}
        plot.segment(steps, typical[known], steps, peaks[known], line_width=1.5, **look)
    over = peaks >= form.largest
    _dots(plot, track, peaks, drawn & ~over, "Peak", BLUE)
    _dots(plot, track, peaks, over, "At or past the limit", RED, size=8)
    _dots(plot, track, np.full_like(peaks, high * room), non_finite, "NaN or infinity", RED, "x", 7)
    track.describe(plot, PEAK, FLAG)
    yield Section(f"Range against {form.name}", caption, [plot])


def error_section(track: Track, min_snr: float | None, caption: str) -> Iterator[Section]:
    """Of entries with an `snr_db`, and perhaps a `local_snr_db`."""
    accumulated, local = track.column("snr_db"), track.column("local_snr_db")
    every = np.concatenate([accumulated, local])
    if np.isnan(every).all():
        return
    finite = np.append(every[np.isfinite(every)], min_snr or _DB_A_TICK).clip(*_SNR_DRAWN)
    low = min(math.floor(finite.min() / _DB_A_TICK), 0) * _DB_A_TICK
    high = math.ceil(finite.max() / _DB_A_TICK) * _DB_A_TICK
    ticks = list(range(low, high + 1, _DB_A_TICK))
    # An infinite SNR has no place on the axis, so each sign gets a row beyond its end.
    gap = max(high - low, _DB_A_TICK) // 6
    unusable, exact = low - gap, high + gap
    ends = (unusable - gap / 2 if np.isneginf(every).any() else low - gap / 2, exact + gap * 1.5)
    plot = track.plot(_HEIGHT, "SNR, dB", ends)
    plot.yaxis.ticker = plot.ygrid.ticker = FixedTicker(ticks=[unusable, *ticks, exact])
    plot.yaxis.major_label_overrides = {unusable: "unusable", exact: "exact"}
    if min_snr is not None:
        add_level(plot, min_snr, f"limit {min_snr:g} dB")
        caption = f"{_WHOLE} {caption}"

    def placed(snr: Array) -> Array:
        return np.select(
            [np.isposinf(snr), np.isneginf(snr)], [exact, unusable], snr.clip(low, high)
        )

    has_local = not np.isnan(local).all()
    label = "Accumulated" if has_local else "SNR"
    if (inexact := accumulated < math.inf).any():
        line = track.steps[inexact], placed(accumulated)[inexact]
        plot.line(*line, color=BLUE, line_width=1.5, legend_label=label)
    _dots(plot, track, placed(accumulated), ~np.isnan(accumulated), label, BLUE)
    _dots(
        plot, track, placed(local), ~np.isnan(local), "Local", AMBER, "diamond", track.dot_size + 1
    )
    track.describe(plot, SNR, *[LOCAL_SNR] * has_local, FLAG)
    yield Section("Error along the model", caption, [plot])


def own_reference(reference: str | None) -> str:
    """Ends a caption over tensors, which can look healthy under a verdict against `reference`."""
    if reference is None:
        return ""
    return (
        f" Only the outputs are judged against {short_name(reference)}. Here and in the table, the "
        "model is held against itself in float32, which hides what a conversion did to its weights."
    )


def _dots(
    plot: Any,
    track: Track,
    heights: Array,
    chosen: Array,
    label: str,
    colour: str,
    marker: str = "circle",
    size: int | None = None,
) -> None:
    if chosen.any():
        look = {"color": colour, "marker": marker, "size": size or track.dot_size}
        plot.scatter(track.steps[chosen], heights[chosen], legend_label=label, **look)
