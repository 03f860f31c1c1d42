"""A table whose cells are formatted here, and are sorted and filtered in the browser."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tensortap.pipeline.store.strict_json import to_json
from tensortap.workflows.output.text.table import open_dims
from tensortap.workflows.text import five_digits, printable, six_places, tenths, whole

Entry = Mapping[str, Any]


class Field(NamedTuple):
    """A column of the values under `key`. With `number` they sort by size, not as text."""

    title: str
    key: str
    number: Callable[[float], str] | None = None

    def value(self, entry: Entry) -> float:
        """NaN where there is none."""
        return math.nan if (value := entry.get(self.key)) is None else float(value)

    def text(self, entry: Entry) -> str:
        if (value := entry.get(self.key)) is None:
            return ""
        if self.number:
            return self.number(value)
        if isinstance(value, tuple):
            return open_dims(value)
        return printable(value)


class Table:
    """Empty columns are left out. An entry with a `flag`, which is a word or two, is marked.

    The first column of text names the rows, so it is `pinned` in view when the table is scrolled.
    """

    def __init__(self, fields: Sequence[Field], entries: Sequence[Entry]) -> None:
        self.fields = [field for field in fields if any(map(field.text, entries))]
        self.pinned = next((field for field in self.fields if not field.number), None)
        self.entries = entries
        self.flagged = [at for at, entry in enumerate(entries) if entry.get("flag")]

    def to_dict(self) -> dict[str, Any]:
        """What the page's script reads."""
        return {
            "cells": [[field.text(entry) for field in self.fields] for entry in self.entries],
            "numbers": [self._numbers(field) if field.number else None for field in self.fields],
            "flagged": self.flagged,
        }

    def _numbers(self, field: Field) -> list[float | str]:
        return [to_json(field.value(entry)) for entry in self.entries]


def if_any(count: float) -> str:
    return whole(count) if count else ""


def duration(microseconds: float) -> str:
    for unit, length in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= length:
            return f"{microseconds / length:,.2f} {unit}"
    return f"{microseconds:.1f} µs"


def numbered(entries: Sequence[Entry]) -> list[Entry]:
    """With each tensor's `step`, which is the place of its layer in the model."""
    steps: dict[str, int] = {}
    return [{**entry, "step": steps.setdefault(entry["layer"], len(steps))} for entry in entries]


STEP, FLAG = Field("#", "step", whole), Field("Flag", "flag")
NAME, OP, SHAPE = Field("Tensor", "name"), Field("Op", "op"), Field("Shape", "shape")
PEAK, SNR = Field("Peak", "peak", five_digits), Field("SNR dB", "snr_db", tenths)
LOCAL_SNR = Field("Local SNR dB", "local_snr_db", tenths)
ERRORS = (Field("Cosine", "cosine", six_places), Field("Max error", "max_abs_error", five_digits))
STATISTICS = tuple(Field(key.title(), key, five_digits) for key in ("mean", "std", "min", "max"))
