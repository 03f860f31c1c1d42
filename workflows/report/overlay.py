"""Custom node data for Google's Model Explorer, which colours a model's graph with it."""

import math
from collections.abc import Sequence
from typing import Any

from tensortap.pipeline.strict_json import decode_number
from tensortap.workflows.report.plots import PALE_BLUE, RED
from tensortap.workflows.report.table import Entry, Field

_SCALE = ("#ffffff", PALE_BLUE)


def overlay(entries: Sequence[Entry], field: Field, higher_is_worse: bool) -> dict[str, Any]:
    """The form for a single graph. Nodes are found by the names of their output tensors."""
    results: dict[str, dict[str, Any]] = {}
    for entry in entries:
        value = decode_number(entry.get(field.key))
        if entry["flag"]:
            shown = value if math.isfinite(value) else entry["flag"]
            results[entry["name"]] = {"value": shown, "bgColor": RED, "textColor": "#ffffff"}
        elif math.isfinite(value):
            results[entry["name"]] = {"value": value}
    colours = _SCALE if higher_is_worse else _SCALE[::-1]
    gradient = [{"stop": stop, "bgColor": colour} for stop, colour in enumerate(colours)]
    return {"name": field.heading, "results": results, "gradient": gradient}
