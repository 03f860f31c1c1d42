"""Keeps names from a user's model as text, in a terminal and in a spreadsheet."""

import json
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: str) -> str:
    """With control characters spelled out, so that none can move the cursor or start a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def spreadsheet_text(text: str) -> str:
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def as_json(result: dict[str, Any]) -> str:
    return json.dumps(result, allow_nan=False) + "\n"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"
