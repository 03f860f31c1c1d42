"""The result of `quantize`, for people at a terminal."""

from collections.abc import Iterator

from rich.text import Text

from tensortap.pipeline.analysis.quantization.summary import LayerResult, QuantizationSummary
from tensortap.workflows.output.text.columns import Column, styled_table
from tensortap.workflows.output.text.table import wrapped
from tensortap.workflows.output.text.verdict import output_state, worst_first
from tensortap.workflows.text import counted, decibels, size

_WORST_SHOWN, _MAX_SHOWN, _MAX_EXPLAINED, _MAX_OUTPUTS = 5, 12, 3, 6
_STEPS = (Column("step", yields=True), Column("mean SNR", right=True), Column(""))
_LAYERS = (
    Column("layer", yields=True),
    Column("op", spare=True),
    Column("format"),
    Column("noise", right=True),
    Column("work", right=True),
)


def quantization_text(summary: QuantizationSummary, width: int) -> Text:
    text = Text()

    def add(*lines: str, style: str | None = None) -> None:
        text.append("".join(f"{wrapped(line, width)}\n" for line in lines), style)

    add(verdict_sentence(summary), style="bold green" if summary.verdict == "ok" else "bold red")
    outputs = worst_first(summary.outputs)[:_MAX_OUTPUTS]
    add(*(f"  {output.name}: {output_state(output)}" for output in outputs))
    add(*file_sentences(summary), "")
    steps = [("minima and maxima", decibels(summary.plain_snr_db), "")]
    steps += [(x.name, decibels(x.snr_db), "kept" if x.kept else "dropped") for x in summary.steps]
    text.append(styled_table(_STEPS, [(cells, None) for cells in steps], width))
    add("")
    shown, work = worst_layers(summary), max(sum(x.macs for x in summary.layers), 1)
    rows = ((x.name, x.op, x.format, f"{x.noise_share:.1%}", f"{x.macs / work:.1%}") for x in shown)
    text.append(styled_table(_LAYERS, [(cells, None) for cells in rows], width))
    if rest := len(summary.layers) - len(shown):
        add(f"--json lists the other {rest:,}.", style="dim")
    add("", *(f"{x.name}: {x.explanation}" for x in shown[:_MAX_EXPLAINED]))
    add(*(f"{x.name} stays in float32: {x.reason}." for x in summary.spared[:_MAX_EXPLAINED]))
    add(*advice(summary))
    text.rstrip()
    return text


def verdict_sentence(summary: QuantizationSummary) -> str:
    samples = counted(len(summary.held_out), "held-out sample")
    return f"{summary.path} is {summary.verdict} on {samples}."


def setup_of(summary: QuantizationSummary) -> str:
    return f"{summary.weights} weights" if summary.weights else f"the scheme {summary.scheme}"


def file_sentences(summary: QuantizationSummary) -> Iterator[str]:
    raised = sum(layer.format == "fp32" for layer in summary.layers)
    yield (
        f"With {setup_of(summary)}, {summary.quantized_share:.1%} of the multiply-accumulates are "
        f"quantized, and {raised:,} of {counted(len(summary.layers), 'layer')} in float32. "
        f"The file has {size(summary.bytes)}."
    )


def worst_layers(summary: QuantizationSummary) -> list[LayerResult]:
    ranked = enumerate(summary.layers)
    return [x for at, x in ranked if at < _WORST_SHOWN or x.format == "fp32"][:_MAX_SHOWN]


def advice(summary: QuantizationSummary) -> Iterator[str]:
    if summary.verdict == "ok":
        return
    yield f"To allow more layers in float32, lower --min-int8 from {summary.min_int8:g}."
    if all(output.metric == "snr" for output in summary.outputs):
        yield "The SNR is of the worst sample. To judge as the task does, give --metric."
