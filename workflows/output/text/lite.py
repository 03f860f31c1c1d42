"""The precision summary in the form of Paddle-Lite's own table."""

from collections.abc import Iterable

from tensortap.pipeline.analysis.profile.summary import Row, Summary
from tensortap.pipeline.errors import dims
from tensortap.workflows.text import printable

TITLE = "Detailed Precision Profiler Summary"
NOTES = (
    "1. `ave_grow_rate`: the mean relative step between neighbouring values, in row-major order. "
    "It tells apart tensors with equal mean and std_deviation, but is ill-conditioned near zero.",
    "2. To write each output tensor to a Zarr store, pass `--dump` or "
    "`export PADDLELITE_PRECISION_WRITE_TO_FILE=1`.",
)
_WIDTHS = (45, 70, 15, 15, 15, 15)
_TITLES = (
    "operator:(kernel_info)",
    "output_tensor_name:(tensor_info)",
    "dims",
    "mean",
    "std_deviation",
    "ave_grow_rate*",
)


def lite_table(summary: Summary) -> str:
    banner = f"{'=' * 41} {TITLE} {'=' * 41}"
    rows = (_line(_cells(row)) for row in summary.tensors)
    return "\n".join(["", "", banner, _line(_TITLES), *rows, "[note]", *NOTES, ""])


def _cells(row: Row) -> list[str]:
    statistics = (
        "unused" if x is None else f"{x:f}" for x in (row.mean, row.std, row.ave_grow_rate)
    )
    return [row.kernel, f"{row.alias or row.name}:{row.place}", dims(row.shape), *statistics]


def _line(cells: Iterable[str]) -> str:
    return " ".join(
        printable(cell).ljust(width) for cell, width in zip(cells, _WIDTHS, strict=True)
    )
