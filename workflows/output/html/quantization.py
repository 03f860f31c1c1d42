"""The page of a quantized model."""

from collections.abc import Iterator

from bokeh.models import NumeralTickFormatter

from tensortap.pipeline.analysis.quantization.summary import QuantizationSummary
from tensortap.pipeline.store.strict_json import fields_of
from tensortap.workflows.output.html.accuracy import error_section
from tensortap.workflows.output.html.failures import failure_section, with_failures
from tensortap.workflows.output.html.page import Card, Page, Section
from tensortap.workflows.output.html.plots import AMBER, BLUE, RED, Track, add_tooltip, new_plot
from tensortap.workflows.output.html.table import FLAG, OP, SNR, STEP, Entry, Field, Table
from tensortap.workflows.output.text.quantization import (
    advice,
    file_sentences,
    setup_of,
    verdict_sentence,
)
from tensortap.workflows.output.text.verdict import output_state, worst_first, worst_snr
from tensortap.workflows.profile.overview import Headline, Tone
from tensortap.workflows.text import decibels, size, whole

_HEIGHT, _EXPLAINED = 180, 3
_NOISE = Field("Noise", "noise_share", "{:.1%}".format)
_CLIPPED = Field("Clipped", "clipped", "{:.3%}".format)
_SHARE = Field("Quantized", "share", "{:.1%}".format)
_LAYERS = (STEP, Field("Layer", "name"), OP, Field("Format", "format"), _NOISE)
_LAYERS_TOO = (Field("MACs", "macs", whole), SNR, _CLIPPED, Field("Why", "explanation"))
_STEPS = (Field("Step", "name"), Field("Mean SNR", "snr_db", decibels), Field("Result", "result"))


def quantization_page(summary: QuantizationSummary) -> Page:
    worst = worst_first(summary.outputs)[0]
    has_doubts = summary.warnings or summary.is_under_share
    tone: Tone = "bad" if summary.verdict != "ok" else "warn" if has_doubts else "good"
    return Page(
        "Quantization",
        f"{summary.model} with {setup_of(summary)}",
        with_failures(Headline(tone, verdict_sentence(summary)), summary.failed),
        {
            "Worst output": decibels(worst_snr(worst)),
            "Quantized work": f"{summary.quantized_share:.1%}",
            "Layers in float32": whole(sum(layer.format == "fp32" for layer in summary.layers)),
            "File": size(summary.bytes),
        },
        list(_sections(summary)),
        [f"Output {worst.name}: {output_state(worst)}", *file_sentences(summary), *advice(summary)],
        summary.warnings,
    )


def quantization_entries(summary: QuantizationSummary) -> list[Entry]:
    """The worst first."""
    return [
        fields_of(x) | {"layer": x.name, "flag": "float32" if x.format == "fp32" else None}
        for x in summary.layers
    ]


def _sections(summary: QuantizationSummary) -> Iterator[Section]:
    entries, worst = quantization_entries(summary), dict(enumerate(summary.layers[:_EXPLAINED], 1))
    cards = [
        Card(f"{x.noise_share:.0%} of the noise, in {x.format}", x.name, [x.explanation], number=n)
        for n, x in worst.items()
    ]
    cards += [Card("Not rounded", x.name, [f"{x.reason}."]) for x in summary.spared[:_EXPLAINED]]
    yield Section("The layers that hurt", cards=cards)
    yield from failure_section(summary.failed)
    track = Track(sorted(entries, key=lambda x: x["step"]), {n: x.step for n, x in worst.items()})
    yield from error_section(track, None, "Each product's result in the written model.")
    caption = "Each layer's share of the outputs' noise, measured with that layer alone quantized."
    yield from _bars(track, "Noise by layer", caption, _NOISE, BLUE)
    caption = "The share of each product's input that lies outside its grid."
    yield from _bars(track, "Clipping along the model", caption, _CLIPPED, AMBER)
    yield _trade_offs(summary)
    steps = [{"name": "minima and maxima", "snr_db": summary.plain_snr_db}]
    steps += [fields_of(x) | {"result": "kept" if x.kept else "dropped"} for x in summary.steps]
    yield Section("Steps", "On samples that no step was fitted to.", table=Table(_STEPS, steps))
    yield Section("Ranking", table=Table(_LAYERS + _LAYERS_TOO, entries))


def _bars(track: Track, title: str, caption: str, field: Field, colour: str) -> Iterator[Section]:
    heights = track.column(field.key)
    if (known := heights >= 0).any():
        plot = track.plot(_HEIGHT, field.title, (0, max(heights[known].max(), 1e-4) * 1.2))
        plot.yaxis.formatter = NumeralTickFormatter(format="0.[000]%")
        plot.vbar(x=track.steps[known], top=heights[known], width=0.8, color=colour)
        track.describe(plot, field, FLAG)
        yield Section(title, caption, [plot])


def _trade_offs(summary: QuantizationSummary) -> Section:
    levels = [x.snr_db for x in summary.trade_offs]
    least = min(summary.min_int8, *(x.share for x in summary.trade_offs))
    ends = {"x_range": (least - 0.01, 1.01), "y_range": (min(levels) - 2, max(levels) + 2)}
    plot = new_plot(_HEIGHT, x_axis_label="Quantized work", y_axis_label="Mean SNR, dB", **ends)
    plot.xaxis.formatter = NumeralTickFormatter(format="0.[0]%")
    for ok, label, colour in ((True, "ok", BLUE), (False, "degraded", RED)):
        if points := [x for x in summary.trade_offs if x.ok == ok]:
            places = [x.share for x in points], [x.snr_db for x in points]
            dots = plot.scatter(*places, size=8, color=colour, legend_label=label)
            add_tooltip(plot, dots, [_SHARE, SNR], list(map(fields_of, points)))
    caption = "Each point is an experiment of the search, on the samples that were not held out."
    return Section("Accuracy against int8 share", caption, [plot])
